"""The launcher, with light stand-ins for the workers."""

import signal
import subprocess
import sys
import time
from unittest import mock

from sestet.cli import launcher
from tests.training import fakes

_WORKER = """
import json, os, pathlib, signal, sys, time
from sestet.cli import launcher

index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
"""

_LAUNCHER = """
import subprocess, sys
from sestet.cli import launcher

popen = subprocess.Popen
subprocess.Popen = lambda _, **k: popen([sys.executable, "-c", *sys.argv[1:]], **k)
sys.exit(launcher.launch([], 2))
"""

_WAITS_FOR_SIGTERM = """
def leave(*_):
    pathlib.Path(sys.argv[1], f"saved{index}").touch()
    os._exit(143)

signal.signal(signal.SIGTERM, leave)
launcher.follow_launcher()
pathlib.Path(sys.argv[1], f"ready{index}").touch()
for _ in range(6000):
    time.sleep(0.1)
"""


class LauncherTest(fakes.TestCase):
    def launch(self, program):
        popen, self.workers = subprocess.Popen, []

        def start(_, **options):
            command = [sys.executable, "-c", _WORKER + program]
            self.workers.append(popen(command, **options))
            return self.workers[-1]

        with (
            mock.patch("subprocess.Popen", start),
            mock.patch.object(launcher, "_SECONDS_OF_GRACE", 0.2),
        ):
            return fakes.sestet("train", "ppo", "CartPole-v1", "--workers=3")

    def test_it_waits_for_all(self):
        self.assertEqual(self.launch("time.sleep(0.4 * index)").status, 0)
        self.assertEqual([worker.returncode for worker in self.workers], [0, 0, 0])

    def test_a_killed_worker_is_named_and_none_is_left_behind(self):
        outcome = self.launch("time.sleep(600 * (index != 1)); os.kill(os.getpid(), 9)")
        self.assertRefused(outcome, "worker 1 was killed by signal 9")
        self.assertEqual([worker.returncode for worker in self.workers], [-9] * 3)

    def test_a_failure_is_passed_on(self):
        self.assertEqual(self.launch("sys.exit(3 * (index == 2))").status, 3)

    def test_workers_save_however_the_launcher_ends(self):
        for number, status in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
            (folder := self.folder / number.name).mkdir()

            def count(pattern, folder=folder):
                return len(list(folder.glob(pattern)))

            program = _WORKER + _WAITS_FOR_SIGTERM
            with fakes.Process("-c", _LAUNCHER, program, folder) as process:
                process.wait_until(lambda: count("ready*") == 2)
                process.send_signal(number)
                self.assertEqual(process.wait(fakes.PATIENCE), status)
            deadline = time.monotonic() + 60
            while count("saved*") < 2 and time.monotonic() < deadline:
                time.sleep(0.02)
            self.assertEqual(count("saved*"), 2)
