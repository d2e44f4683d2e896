"""Processes that each import TensorFlow once, and then do one job after another."""

import concurrent.futures
import contextlib
import gc
import queue
import resource
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from sestet.utils import settings
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError
from sestet.utils.processes.child import Child, usable_cores

_MOST_GROWTH, _JOBS_TO_SETTLE = 1.25, 3


class NeedsNewProcessError(Exception):
    """Raised by a job that cannot run in a process that an earlier job has used."""


def _serve(connection: Any, index: int) -> None:
    """Does the jobs that a pool sends, one after another."""

    def ask(question: Any) -> Any:
        connection.send(("question", question))
        return connection.recv()

    devices.share_gpus(index)
    while job := connection.recv():
        function, arguments, asks = job
        result = failure = None
        with warnings.catch_warnings(record=True) as caught:
            try:
                result = function(*arguments, *[ask] * asks)
            except NeedsNewProcessError as error:
                result = error
            except SestetError as error:
                failure = str(error).split("\n  In call to")[0]
            except Exception:
                failure = traceback.format_exc(-3).strip()
        said = [str(x.message) for x in caught if x.category is UserWarning]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        connection.send(("end", (result, failure, said, peak)))
        del result, caught
        gc.collect()


class _Process(Child):
    def __init__(self, index: int, fork: bool) -> None:
        super().__init__(_serve, index, fork=fork)
        self.index, self.peaks = index, list[int]()


class Pool:
    """Runs functions in up to `size` processes; by default, one for each core.

    A process that dies, or whose memory has grown by a quarter, is replaced.
    """

    def __init__(self, size: int | None, most: int) -> None:
        settings.require(settings.Count | None, jobs=size)
        self.size, self.is_closed = min(size or usable_cores(), most), False
        self._processes = {i: _Process(i, fork=True) for i in range(self.size)}
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()
        for index in range(self.size):
            self._idle.put(index)
        self._said: set[str] = set()
        self._lock = threading.Lock()
        self._threads = concurrent.futures.ThreadPoolExecutor(self.size)

    def __enter__(self) -> Self:
        self._stack = contextlib.ExitStack()
        if threading.current_thread() is threading.main_thread() and (
            signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        ):
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            self._stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            with self._lock:
                self.is_closed = True
                for process in self._processes.values():
                    process.terminate()
            self._threads.shutdown(cancel_futures=True)
            for process in self._processes.values():
                process.wait()
                process.connection.close()

    def map(
        self, function: Callable[[Any], Any], items: Iterable[Any]
    ) -> Iterator[Any]:
        """Maps a function that uses `call` over `items`, with a thread per process."""
        return self._threads.map(function, items)

    def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        answer: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Calls `function` in an idle process. Any failure becomes a `SestetError`.

        With `answer`, the function gets one more argument: a proxy that calls `answer`
        here.
        """
        index = self._idle.get()
        try:
            while True:
                with self._lock:
                    if self.is_closed:
                        raise SestetError("It was stopped.")
                    if index not in self._processes:
                        self._processes[index] = _Process(index, fork=False)
                job = function, arguments, answer is not None
                result = self._exchange(self._processes[index], job, answer)
                if not isinstance(result, NeedsNewProcessError):
                    return result
        finally:
            self._idle.put(index)

    def _exchange(self, process: _Process, job: Any, answer: Any) -> Any:
        message = job
        while True:
            try:
                process.connection.send(message)
                kind, content = process.connection.recv()
            except (EOFError, ConnectionError):
                status = self._retire(process)
                raise SestetError(f"Its process ended with status {status}.") from None
            if kind == "end":
                break
            message = answer(content)
        result, failure, said, peak = content
        for text in said:
            if text not in self._said:
                self._said.add(text)
                warnings.warn(text, stacklevel=2)
        process.peaks.append(peak)
        has_grown = peak > _MOST_GROWTH * process.peaks[:_JOBS_TO_SETTLE][-1]
        if has_grown or isinstance(result, NeedsNewProcessError):
            process.terminate()
            self._retire(process)
        if failure:
            raise SestetError(failure)
        return result

    def _retire(self, process: _Process) -> int | None:
        with self._lock:
            del self._processes[process.index]
        process.connection.close()
        return process.wait()
