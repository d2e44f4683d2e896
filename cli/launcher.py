"""Starting and stopping the local workers of `sestet train --workers N`."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from sestet.training.distribution import shared_memory
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.processes.child import Child, usable_cores

_MOST_WORKERS = 256
_SECONDS_OF_GRACE = 5.0


def launch(work: Callable[[Reducer], int], count: int) -> int:
    """Runs `work` in each of `count` processes, and returns their exit status."""
    if count > _MOST_WORKERS:
        raise SestetError(f"--workers must be at most {_MOST_WORKERS}; got {count}.")
    workers: list[Child] = []
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        # Forward SIGTERM, since a terminal's Ctrl-C has reached the workers already.
        # After a Ctrl-C, a further signal kills them.
        for worker in workers:
            worker.kill() if signal.SIGINT in received else worker.terminate()
        received.append(number)

    with contextlib.ExitStack() as stack:
        for index in range(count):
            arguments = _work, work, index, count
            workers.append(Child(*arguments, fork=True, shares_signals=True))
            stack.callback(workers[-1].wait)
            stack.callback(workers[-1].kill)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, forward))
        with contextlib.suppress(ConnectionError):  # A worker has ended already.
            shared_memory.connect(workers)
        statuses = _wait(workers)
    if received:
        return 128 + received[0]
    status = min(filter(None, statuses), default=0)
    if status >= 0:
        return status
    print(
        f"sestet: worker {statuses.index(status)} was killed by signal {-status}. The "
        "same command resumes from the last checkpoint.",
        file=sys.stderr,
    )
    return 1


def _work(
    connection: Any, work: Callable[[Reducer], int], index: int, count: int
) -> int:
    share = max(usable_cores() // count, 1)
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(share))
    return work(shared_memory.SharedMemoryReducer(connection, index, count))


def _wait(workers: Sequence[Child]) -> list[int | None]:
    """The workers' exit statuses, once all have ended or soon after one fails."""
    deadline = float("inf")
    while True:
        statuses = [worker.wait(0) for worker in workers]
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _SECONDS_OF_GRACE)
        if None not in statuses or time.monotonic() > deadline:
            return statuses
        time.sleep(0.05)
