"""A forked program behaves as one that Python starts."""

import signal

from tests.training import fakes


class ForkedTest(fakes.TestCase):
    def test_arguments_variables_output_and_status(self):
        program = (
            "import atexit, os, sys; atexit.register(print, 'end'); "
            "print(sys.argv[1], os.environ['WORD'], 'tensorflow' in sys.modules); "
            "sys.exit(3)"
        )
        with fakes.Forked("-c", program, "one", WORD="two") as child:
            self.assertEqual(child.wait(fakes.PATIENCE), 3)
            self.assertEqual(child.output, "one two True\nend\n")

    def test_an_error_fails_and_a_signal_arrives(self):
        with fakes.Forked("-m", "json.tool", self.folder / "missing") as child:
            self.assertNotEqual(child.wait(fakes.PATIENCE), 0)
        (script := self.folder / "script.py").write_text(
            "import time, tensorflow as tf\n"
            "print(int(tf.add(1, 2)), flush=True)\n"
            "time.sleep(600)"
        )
        with fakes.Forked(script) as child:
            child.wait_until(lambda: child.output.endswith("3\n"))
            child.send_signal(signal.SIGINT)
            self.assertEqual(child.wait(fakes.PATIENCE), -signal.SIGINT)
            self.assertIn("KeyboardInterrupt", child.output)
