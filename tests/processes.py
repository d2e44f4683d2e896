"""Python programs in other processes, for tests of signals, crashes and workers."""

import contextlib
import functools
import json
import os
import pathlib
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time

import tensorflow as tf

ROOT = pathlib.Path(__file__).parents[1]
PATIENCE = 600  # Seconds, for a loaded machine; nothing waits that long if it works.

# Older releases write some lines from C++ whatever their log level is.
IS_OLD = tuple(map(int, tf.__version__.split(".")[:2])) < (2, 22)
_UNSTOPPABLE = r"(?m)^(WARNING: All log messages before absl|[IWE]0000 ).*\n"


def _environment():
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TF_", "GRPC_"))
    }
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    return inherited | {"PYTHONPATH": os.pathsep.join(paths)}


class _Logged:
    """A process whose standard output and error both go to `_log`."""

    @property
    def output(self):
        text = os.pread(self._log.fileno(), 2**20, 0).decode()
        return re.sub(_UNSTOPPABLE, "", text) if IS_OLD else text

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.02)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.wait()
        self._log.close()


class Process(_Logged, subprocess.Popen):
    """Python with these arguments, as a user starts it, killed on leaving `with`.

    Importing TensorFlow takes seconds. Use `Forked` unless start-up is the subject.
    """

    def __init__(self, *words, **variables):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        super().__init__(
            [sys.executable, *map(str, words)],
            env=_environment() | variables,
            stdout=self._log,
            stderr=self._log,
        )


class Forked(_Logged):
    """Like `Process`, but forked from a server that has already imported TensorFlow.

    The arguments begin with "-m", "-c" or a script. Environment variables that
    TensorFlow reads on import are those that the `sestet` command sets.
    """

    def __init__(self, *words, **variables):
        self.args, self.returncode = [*map(str, words)], None
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server()[1], [b"."], [self._log.fileno(), theirs.fileno()])
        request = {
            "words": self.args,
            "folder": os.getcwd(),
            "environment": _environment() | variables,
        }
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._next_number()

    def _next_number(self):
        return int(self._channel.recv(11, socket.MSG_WAITALL))

    def poll(self, timeout=0):
        if (
            self.returncode is None
            and select.select([self._channel], [], [], timeout)[0]
        ):
            self.returncode = self._next_number()
            self._channel.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server():
    """The fork server's process, and the socket that it reads requests from."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.fork_server", str(theirs.fileno())],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    return process, ours
