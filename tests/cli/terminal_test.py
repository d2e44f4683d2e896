"""Closed outputs and Ctrl-C, in processes that need no TensorFlow."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from unittest import mock

from sestet.training.reports.progress import Progress
from tests.training import fakes

_PRINTS = """
import sys
from sestet.cli import streams

with streams.outliving_readers(), open(sys.argv[1], "w") as file:
    for _ in range(3):
        print("out" * 9999)
        print("error", file=sys.stderr)
    print(file.fileno(), file=file)
"""

_IS_BUSY_IN_C = """
import hashlib, os, signal, sys, threading
from sestet.cli import interrupts

def interrupt():
    for _ in range(int(sys.argv[1])):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.05)

signal.signal(signal.SIGINT, lambda *_: None)
with interrupts.second_one_exits():
    if not os.fork():
        signal.raise_signal(signal.SIGINT)
        os._exit(0)
    os.wait()
    threading.Timer(0.05, interrupt).start()
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(sys.argv[2]))
    threading.Event().wait(0.8)
"""


class TerminalTest(fakes.TestCase):
    def test_a_command_outlives_its_outputs(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        command = [sys.executable, "-c", _PRINTS, self.folder / "file"]
        for prefix in ([], ["sh", "-c", '"$@" >&- 2>&-', "sh"]):
            done = subprocess.run(prefix + command, stdout=writer, stderr=writer)
            self.assertEqual(done.returncode, 0)
            self.assertGreater(int((self.folder / "file").read_text()), 2)

    def test_only_a_second_ctrl_c_exits_while_python_cannot_run_handlers(self):
        for count, work, status in ((1, 1, 0), (2, 2**31 - 1, 128 + signal.SIGINT)):
            with fakes.Process("-c", _IS_BUSY_IN_C, count, work) as process:
                self.assertEqual(process.wait(60), status, process.output)

    def draw(self, stream):
        with contextlib.redirect_stderr(stream):
            bar = Progress(2_000, True)
            bar.say("Begun")
            for step in (500, 1_500, 2_048):
                bar.update(step, 12.34)
            bar.close()

    def test_the_bar_is_redrawn_on_a_terminal_and_is_lines_elsewhere(self):
        drawn = r"\|#+\| 2,000/2,000, [\d.]+\w? steps/s, return 12.3, 00:00 left *\n$"
        for is_terminal, start in ((False, "^Begun\n"), (True, "^Begun\n.*\r")):
            stream = io.StringIO()
            stream.isatty = mock.Mock(return_value=is_terminal)
            self.draw(stream)
            self.assertRegex(stream.getvalue(), start + drawn)

    def test_the_bar_outlives_its_stream(self):
        (closed := io.StringIO()).close()
        broken = mock.Mock(io.StringIO(), **{"write.side_effect": BrokenPipeError})
        broken.isatty.return_value = False
        for stream in (None, closed, broken):
            self.draw(stream)
        broken.write.assert_called()
