"""Giving up the wait for an environment that is slow or hung."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

SECONDS_BEFORE_WARNING = 10.0

_thread = threading.local()


class Interrupted(BaseException):
    """A wait for an environment was given up. Any message says what was awaited.

    It is no `Exception`, so that an environment's own error handling lets it through.
    """


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """Wraps a wait that `interrupt` may end, since no learned state changes in it."""
    outer, _thread.allowed = getattr(_thread, "allowed", False), True
    try:
        yield
    finally:
        _thread.allowed = outer


def interrupt() -> None:
    """For a signal handler: raises `Interrupted` if its thread is in such a wait."""
    if getattr(_thread, "allowed", False):
        raise Interrupted


def gave_up(name: str, awaited: str) -> Interrupted:
    """An `Interrupted` that names the environment, and what was awaited."""
    return Interrupted(f"{name}: stopped waiting for {awaited}.")


def warn_of_wait(name: str, awaited: str) -> None:
    """Tells the user what has been awaited for `SECONDS_BEFORE_WARNING`."""
    warnings.warn(
        f"{name}: still waiting for {awaited}, after {SECONDS_BEFORE_WARNING:g} "
        "seconds. If it hangs, Ctrl-C or SIGTERM saves a training run and ends it.",
        stacklevel=2,
    )
