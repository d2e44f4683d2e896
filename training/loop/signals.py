"""Holding Ctrl-C, SIGTERM and SIGHUP back until the run has been saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class DeferredSignals:
    """Notes a signal, and raises what it stands for on leaving the `with` block.

    A second Ctrl-C is not held back.

    Attributes:
        received: The signal's number, or 0.
    """

    def __init__(self) -> None:
        self.received = 0
        self._interrupted = False
        self._previous: dict[int, Any] = {}

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
        self.received = self.received or number

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            # A terminal that closes sends this; `nohup` has it ignored.
            hangup = getattr(signal, "SIGHUP", None)
            if hangup and signal.getsignal(hangup) == signal.SIG_DFL:
                numbers.append(hangup)
            for number in numbers:
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if kind is None and self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if kind is None and self.received:
            raise SystemExit(128 + self.received)
