"""Ending the command on a second Ctrl-C, even while TensorFlow compiles."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator

_SECONDS_TO_END_IN_ORDER = 0.5

if hasattr(os, "register_at_fork"):
    # A forked environment gets the terminal's Ctrl-C too, which must not count again.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


@contextlib.contextmanager
def second_one_exits() -> Iterator[None]:
    """Exits on a second Ctrl-C, from a thread, as Python's handlers wait for C++."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (reader, writer), ended = socket.socketpair(), threading.Event()

    def watch() -> None:
        count = 0
        with reader:
            while numbers := reader.recv(64):
                count += numbers.count(signal.SIGINT)
                if count > 1 and not ended.wait(_SECONDS_TO_END_IN_ORDER):
                    os._exit(128 + signal.SIGINT)

    with writer:
        writer.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno())
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            signal.set_wakeup_fd(previous)
