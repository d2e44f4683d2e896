"""The program of a `Child`.

A new interpreter runs this file by its path. It imports nothing of Sestet, so the child
imports TensorFlow only if its function needs it.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def follow(parent: int, shares_signals: bool) -> None:
    """Makes this process end when its parent does, even in the middle of a call."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGTERM if shares_signals else signal.SIGKILL)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not shares_signals:
        os.setsid()
    threading.Thread(target=watch, daemon=True).start()


def run_fork(
    connection: Any, ties: tuple[int, bool], function: Callable[..., Any], *rest: Any
) -> None:
    follow(*ties)
    sys.exit(function(connection, *rest))


def _run_new(descriptor: int, parent: int, shares_signals: int) -> None:
    follow(parent, bool(shares_signals))
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    sys.path[:], payload = connection.recv()
    # Unpickling imports the function's modules, which are never freed. Without this,
    # the garbage collector would scan all of TensorFlow repeatedly, during the import
    # and after it.
    gc.disable()
    function, arguments = pickle.loads(payload)
    gc.freeze()
    gc.enable()
    sys.exit(function(connection, *arguments))


if __name__ == "__main__":
    _run_new(*map(int, sys.argv[1:]))
