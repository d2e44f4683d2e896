"""Starting local workers for `sestet train --workers N`. It imports no TensorFlow."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

_LAUNCHED = "SESTET_LAUNCHED"
_SECONDS_OF_GRACE = 5.0
_STOPS = (signal.SIGINT, signal.SIGTERM)


def loopback_configs(count: int) -> list[str]:
    """The TF_CONFIG of each of `count` workers on this machine, with free ports."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in sockets]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        for index in range(count)
    ]


def launch(words: Sequence[str], count: int) -> int:
    """Runs `sestet WORDS` as a cluster, and returns its exit status."""
    workers: list[subprocess.Popen] = []
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        # As SIGTERM, since a terminal's Ctrl-C has reached the workers already.
        for worker in workers:
            worker.kill() if signal.SIGINT in received else worker.terminate()
        received.append(number)

    share = {"TF_NUM_INTRAOP_THREADS": str(max((os.cpu_count() or 1) // count, 1))}
    with contextlib.ExitStack() as stack:
        for number in _STOPS:
            stack.callback(signal.signal, number, signal.signal(number, forward))
        for config in loopback_configs(count):
            worker = subprocess.Popen(
                # -P: files in the current folder must not shadow installed modules.
                [sys.executable, "-P", "-m", "sestet.cli", *words],
                env=share | os.environ | {"TF_CONFIG": config, _LAUNCHED: "1"},
                stdin=subprocess.PIPE,
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
            if received:
                worker.terminate()
        failed = _wait(workers)
    if received:
        return 128 + received[0]
    if failed is None:
        return 0
    if failed.returncode > 0:
        return failed.returncode
    print(
        f"sestet: worker {workers.index(failed)} was killed by signal "
        f"{-failed.returncode}. The same command goes on from the last checkpoint.",
        file=sys.stderr,
    )
    return 1


def _wait(workers: Sequence[subprocess.Popen]) -> subprocess.Popen | None:
    """Returns the first worker to fail, once the others have had time to end too."""
    failed, deadline = None, float("inf")
    while True:
        codes = [worker.poll() for worker in workers]
        if failed is None and any(codes):
            failed = min(
                (w for w in workers if w.returncode), key=lambda w: w.returncode
            )
            deadline = time.monotonic() + _SECONDS_OF_GRACE
        if None not in codes or time.monotonic() > deadline:
            return failed
        time.sleep(0.05)


def follow_launcher() -> None:
    """In a launched worker: saves and ends if the launcher is killed outright."""

    def watch() -> None:
        os.read(0, 1)  # The launcher writes nothing, so this returns when it is gone.
        signal.raise_signal(signal.SIGTERM)

    if os.environ.pop(_LAUNCHED, None):
        threading.Thread(target=watch, daemon=True).start()
