"""Holding Ctrl-C, SIGTERM and SIGHUP back until the run has been saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class DeferredSignals:
    """Notes a signal, and on leaving the `with` block does what it would have done.

    That is to call the program's own handler, if it has one. A signal that the program
    ignores stays ignored, and a second Ctrl-C is not held back.

    Attributes:
        received: The first signal's number, or 0.
    """

    def __init__(self) -> None:
        self.received = 0
        self._held: dict[int, FrameType | None] = {}
        self._previous: dict[int, Any] = {}

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or number
        if number == signal.SIGINT and number in self._held:
            self._deliver(number, self._held.pop(number))
        self._held[number] = frame

    def _deliver(self, number: int, frame: FrameType | None) -> None:
        if callable(handler := self._previous.get(number)):
            handler(number, frame)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        else:
            raise SystemExit(128 + number)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            # A terminal that closes sends this. A handler gives it another meaning.
            hangup = getattr(signal, "SIGHUP", None)
            if hangup and signal.getsignal(hangup) == signal.SIG_DFL:
                numbers.append(hangup)
            for number in numbers:
                # None stands for a handler in C, which could not be put back.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.received and not self._held and kind is None:
            self._held[self.received] = None  # Another worker has got it.
        for number, frame in self._held.items():
            usual = signal.SIG_DFL, signal.default_int_handler, None
            if kind is None or self._previous.get(number) not in usual:
                self._deliver(number, frame)
