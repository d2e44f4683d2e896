"""Processes that each import TensorFlow once, and then do one job after another."""

import concurrent.futures
import contextlib
import gc
import multiprocessing
import multiprocessing.connection
import os
import queue
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from sestet.utils.checks import check
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError

# Unlike multiprocessing's spawn, this does not run the user's script again.
_PROGRAM = """
import multiprocessing.connection, sys
connection = multiprocessing.connection.Connection(int(sys.argv[1]))
sys.path[:], *arguments = connection.recv()
from sestet.experiments import pool
pool.serve(connection, *arguments)
"""
_MOST_GROWTH, _JOBS_TO_SETTLE = 1.25, 3

_forks = False


class NeedsNewProcessError(Exception):
    """Raised by a job that an earlier one has spoilt the process for."""


@contextlib.contextmanager
def forking(allowed: bool) -> Iterator[None]:
    """For a caller that has run no op: pools start as its forks, with no imports."""
    global _forks
    _forks = allowed and sys.platform == "linux"
    try:
        yield
    finally:
        _forks = False


def serve(connection: Any, index: int, parent: int) -> None:
    """The life of a process. It ends at once if its parent does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    def ask(question: Any) -> Any:
        connection.send(("question", question))
        return connection.recv()

    os.setsid()  # A terminal's Ctrl-C goes to the parent alone.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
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


class _Process:
    def __init__(self, index: int, fork: bool) -> None:
        self.index, self.peaks = index, list[int]()
        self.connection, theirs = multiprocessing.Pipe()
        self._child: Any
        with theirs:
            if fork:
                arguments = theirs, index, os.getpid()
                self._child = multiprocessing.get_context("fork").Process(
                    target=serve, args=arguments
                )
                self._child.start()
                return
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"TF_CPP_MIN_LOG_LEVEL": "3"} | dict(os.environ),
            )
        self.connection.send((sys.path, index, os.getpid()))

    def terminate(self) -> None:
        """A trainer saves first."""
        self._child.terminate()

    def wait(self) -> int:
        if isinstance(self._child, subprocess.Popen):
            return self._child.wait()
        self._child.join()
        return self._child.exitcode


class Pool:
    """Runs functions in up to `size` processes; by default, one for each core.

    A process that dies, or whose memory has grown by a quarter, is replaced.
    """

    def __init__(self, size: int | None, most: int) -> None:
        check("count", "jobs", size, optional=True)
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        self.size, self.is_closed = min(size or cores, most), False
        self._processes = {i: _Process(i, _forks) for i in range(self.size)}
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
        """The results of a function that uses `call`, on a thread a process."""
        return self._threads.map(function, items)

    def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        answer: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Its result in an idle process, where any failure becomes a `SestetError`.

        With `answer`, the function's last argument is a stand-in for that.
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

    def _retire(self, process: _Process) -> int:
        with self._lock:
            del self._processes[process.index]
        process.connection.close()
        return process.wait()
