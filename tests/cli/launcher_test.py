"""The launcher, with light stand-ins that run no TensorFlow op as its workers."""

import os
import signal
import time
from unittest import mock

from sestet.cli import launcher
from sestet.utils.processes import child
from tests.training import fakes


def wait_until(condition):
    deadline = time.monotonic() + fakes.PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class LauncherTest(fakes.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(child.forking(True))
        self.enterContext(mock.patch.object(launcher, "_SECONDS_OF_GRACE", 0.5))

    def count(self, pattern):
        return len(list(self.folder.glob(pattern)))

    def test_it_waits_for_all(self):
        def work(reducer):
            time.sleep(0.1 * reducer.index)
            (self.folder / f"{reducer.index} of {reducer.workers}").touch()

        self.assertEqual(launcher.launch(work, 3), 0)
        self.assertCountEqual(os.listdir(self.folder), ["0 of 3", "1 of 3", "2 of 3"])

    def test_a_killed_worker_is_named_and_none_is_left_behind(self):
        def work(reducer):
            (self.folder / str(os.getpid())).touch()
            wait_until(lambda: self.count("*") == 3 and reducer.index == 1)
            os.kill(os.getpid(), signal.SIGKILL)

        with mock.patch("builtins.print") as printed:
            self.assertEqual(launcher.launch(work, 3), 1)
        self.assertIn("worker 1 was killed by signal 9", printed.call_args.args[0])
        for pid in os.listdir(self.folder):
            self.assertRaises(ProcessLookupError, os.kill, int(pid), 0)

    def test_a_failure_is_passed_on(self):
        self.assertEqual(launcher.launch(lambda x: 3 * (x.index == 2), 3), 3)

    def test_too_many_workers_are_refused(self):
        outcome = fakes.sestet("train", "ppo", "CartPole-v1", "--workers=1e6")
        self.assertRefused(outcome, "at most 256")

    def test_workers_save_however_the_launcher_ends(self):
        def work(reducer):
            def leave(*_):
                (self.folder / f"saved{os.getpid()}").touch()
                os._exit(143)

            signal.signal(signal.SIGTERM, leave)
            (self.folder / f"ready{os.getpid()}").touch()
            wait_until(lambda: False)

        def launch(connection):
            return launcher.launch(work, 2)

        for count, number, status in (
            (2, signal.SIGTERM, 143),
            (4, signal.SIGKILL, -9),
        ):
            process = child.Child(launch, fork=True)
            self.addCleanup(process.kill)
            wait_until(lambda count=count: self.count("ready*") == count)
            os.kill(process.pid, number)
            self.assertEqual(process.wait(fakes.PATIENCE), status)
            wait_until(lambda count=count: self.count("saved*") == count)
