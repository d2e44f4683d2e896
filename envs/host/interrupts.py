"""Interrupting the wait for an environment that is slow or hung."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

SECONDS_BEFORE_WARNING = 10.0

_thread = threading.local()


class Interrupted(BaseException):
    """A wait for an environment was abandoned. Any message says what was awaited.

    It is not an `Exception`, so that an environment's own error handling lets it
    through.
    """


class allowed:  # A class, since a generator would add two microseconds to each step.
    """Wraps a wait that `interrupt` may end, since no learned state changes in it."""

    def __enter__(self) -> None:
        self._outer, _thread.allowed = getattr(_thread, "allowed", False), True

    def __exit__(self, *exception: object) -> None:
        _thread.allowed = self._outer


def interrupt() -> None:
    """For a signal handler: raises `Interrupted` if its thread is in `allowed`."""
    if getattr(_thread, "allowed", False):
        # The error may be raised before `__exit__` can reset this.
        _thread.allowed = False
        raise Interrupted


def shielded(function: Callable[[], Any]) -> None:
    """Calls C code that calls back into Python, where an error would crash it.

    The error of a `guarded` signal handler is raised only once the call has ended.
    """
    held: list[BaseException] = []
    _thread.held = held
    try:
        function()
    finally:
        _thread.held = None
    if held:
        raise held[0]


def guarded(handler: Callable[..., Any]) -> Callable[..., None]:
    """Wraps a signal handler, to defer its errors in `shielded`, unless `allowed`."""

    def handle(*arguments: Any) -> None:
        held = getattr(_thread, "held", None)
        at_once = held is None or getattr(_thread, "allowed", False)
        try:
            handler(*arguments)
        except BaseException as error:
            if at_once:
                raise
            _thread.held.append(error)

    return handle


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
