"""A child process that runs some of a batch's environments."""

import pickle
import select
import signal
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import cloudpickle

from sestet.envs.host import interrupts, process_server
from sestet.utils.errors import SestetError
from sestet.utils.processes.child import Child

_SECONDS_TO_CLOSE = 2.0
_MILLISECONDS_A_POLL = 100

cloudpickle.register_pickle_by_value(process_server)


class ProcessError(Exception):
    """Carries another process's traceback, as the cause of the error in this one."""


class EnvironmentProcess:
    """Sends requests to `process_server`, and waits for the answers.

    Attributes:
        rows: The indices of its environments in the batch.
        child: The process itself.
        abandoned: Another thread sets this to end a wait with `Interrupted`.
    """

    def __init__(self, name: str, rows: Sequence[int]) -> None:
        self._name, self.rows, self.abandoned = name, rows, False
        # The method and the environment indices of the request whose answer is still
        # unread.
        self._pending: tuple[str, list[int]] | None = None
        self.child = Child(process_server.serve)
        self._connection = self.child.connection
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)

    def send(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> None:
        """Requests a method call on some environments, with arguments by index."""
        if self._pending:  # An error elsewhere left the last answer unread.
            self._read()
        try:
            self._connection.send_bytes(pickle.dumps((method, arguments)))
        except ConnectionError:
            self._died()
        self._pending = method, list(arguments)

    def receive(self) -> list[Any]:
        """The results of the last request, in the order of its arguments."""
        assert self._pending
        results = []
        for index, answer in zip(self._pending[1], self._read(), strict=True):
            result, failure = pickle.loads(answer)
            if failure:
                method, cause, trace = failure
                raise SestetError(
                    f"{method} raised {cause} (in the process of environment {index})"
                ) from ProcessError(trace)
            results.append(result)
        return results

    def awaited(self) -> str | None:
        """The request that it has not answered yet, in words; None if there is none."""
        if not (pending := self._pending):
            return None
        return f"the {pending[0]} of {_in_words(pending[1])} (process {self.child.pid})"

    def is_silent(self) -> bool:
        """Whether it is dead, or is still busy with an earlier request."""
        busy = self._pending is not None and not self._poller.poll(0)
        return busy or self.child.wait(0) is not None

    def _read(self) -> list[bytes]:
        assert self._pending
        # Do not warn during "make", whose imports may be slow.
        quiet, began = self._pending[0] == "make", time.monotonic()
        while not self._poller.poll(_MILLISECONDS_A_POLL):
            # A dead process's own children may hold its end of the pipe open.
            if self.child.wait(0) is not None:
                self._died()
            if self.abandoned:
                raise interrupts.Interrupted
            waited = time.monotonic() - began
            if not quiet and waited > interrupts.SECONDS_BEFORE_WARNING:
                quiet = True
                interrupts.warn_of_wait(self._name, str(self.awaited()))
        self._pending = None
        try:
            return pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            self._died()

    def _died(self) -> NoReturn:
        code = self.child.wait(_SECONDS_TO_CLOSE)
        cause = f"exit status {code}"
        if code is not None and code < 0:
            cause = f"signal {-code}, {signal.strsignal(-code)}"
        raise SestetError(
            f"the process of {_in_words(self.rows)} died ({cause})."
        ) from None

    def disconnect(self) -> None:
        """Makes the process close its environments and exit."""
        self._connection.close()


def stop(processes: Sequence[EnvironmentProcess]) -> None:
    """Ends the processes, and kills those that do not end in time."""
    for process in processes:
        process.disconnect()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for process in processes:
        if process.child.wait(max(deadline - time.monotonic(), 0)) is None:
            process.child.kill()
            process.child.wait()


def _in_words(rows: Sequence[int]) -> str:
    if len(rows) == 1:
        return f"environment {rows[0]}"
    return f"environments {rows[0]} to {rows[-1]}"
