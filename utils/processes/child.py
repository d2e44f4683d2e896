"""The one way in which Sestet starts a process."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from sestet.utils.processes import child_main

_may_fork = False


@contextlib.contextmanager
def forking(allowed: bool) -> Iterator[None]:
    """Lets `Child` fork. Use it only before any TensorFlow op, which may hold locks."""
    global _may_fork
    before, _may_fork = _may_fork, allowed and sys.platform == "linux"
    try:
        yield
    finally:
        _may_fork = before


def usable_cores() -> int:
    """How many cores this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Child:
    """Runs `function(connection, *arguments)` in a process that ends with this one.

    The function's result is the exit status. Unlike multiprocessing's "spawn", this
    does not run the user's script again.

    Args:
        function: The function to run, which is sent with cloudpickle.
        *arguments: Its arguments, which are sent in the same way.
        fork: Whether to fork under `forking`, which saves the time of the imports.
        shares_signals: If true, the terminal's Ctrl-C and Ctrl-Z reach the child, and
            it gets SIGTERM instead of SIGKILL when this process is gone.

    Attributes:
        connection: This side of a private two-way pipe to the child.
        pid: The child's process id.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        fork: bool = False,
        shares_signals: bool = False,
    ) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        ties = os.getpid(), int(shares_signals)
        self._process: Any
        with theirs:
            if fork and _may_fork:
                self._process = multiprocessing.get_context("fork").Process(
                    target=child_main.run_fork,
                    args=(theirs, ties, function, *arguments),
                )
                self._process.start()
            else:
                payload = cloudpickle.dumps((function, arguments))
                numbers = map(str, (theirs.fileno(), *ties))
                self._process = subprocess.Popen(
                    # -P keeps files beside child_main.py from shadowing other modules.
                    [sys.executable, "-P", child_main.__file__, *numbers],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={"TF_CPP_MIN_LOG_LEVEL": "3"} | dict(os.environ),
                )
                self.connection.send((sys.path, payload))
        self.pid: int = self._process.pid

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit status, negative for a signal; None while the child runs."""
        if isinstance(self._process, subprocess.Popen):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
            return self._process.returncode
        self._process.join(timeout)
        return self._process.exitcode

    def terminate(self) -> None:
        """Sends SIGTERM, on which a trainer saves and ends."""
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
