"""`MirroredStrategy`, in a process that has two logical CPUs."""

from tests.training import fakes


class MirroredTest(fakes.TestCase):
    def test_the_programs_tests_pass(self):
        with fakes.Process("-m", "tests.training.mirrored_program") as child:
            self.assertEqual(child.wait(fakes.PATIENCE), 0, child.output[-8000:])
            self.assertRegex(child.output, r"Ran \d\d+ tests")
