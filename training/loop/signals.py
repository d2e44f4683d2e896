"""Deferring Ctrl-C, SIGTERM and SIGHUP until the run has been saved."""

import signal
import threading
import warnings
from types import FrameType
from typing import Any, Self

from sestet.envs.host import interrupts

# After a signal, an environment's step has this long to finish before it is abandoned.
_SECONDS_OF_GRACE = 0.5
_SECONDS_BETWEEN_TRIES = 0.05


class DeferredSignals:
    """Records a signal, and delivers it on leaving the `with` block.

    Delivery calls the program's own handler, if it has one. A signal that the program
    ignores stays ignored, and a second Ctrl-C is not deferred. If an environment keeps
    the run waiting after a signal, that wait raises `Interrupted`.

    Attributes:
        received: The first signal's number, or 0.
    """

    def __init__(self) -> None:
        self.received = 0
        self._held: dict[int, FrameType | None] = {}
        self._previous: dict[int, Any] = {}
        self._left = threading.Event()
        self._nudger: threading.Thread | None = None

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or number
        if number == signal.SIGINT and number in self._held:
            self._deliver(number, self._held.pop(number))
        self._held[number] = frame
        if self._nudger is None and hasattr(signal, "pthread_kill"):
            self._nudger = threading.Thread(target=self._nudge, daemon=True)
            # Only a signal wakes a thread that is blocked in a sleep or a read. SIGURG
            # is ignored by default, so a late one is harmless.
            self._hold(signal.SIGURG, lambda *_: interrupts.interrupt())
            self._nudger.start()

    def _nudge(self) -> None:
        seconds = _SECONDS_OF_GRACE
        while not self._left.wait(seconds) and signal.SIGURG in self._previous:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            seconds = _SECONDS_BETWEEN_TRIES

    def _hold(self, number: int, handler: Any) -> None:
        # None means a handler written in C, which could not be restored.
        if signal.getsignal(number) is not None:
            previous = signal.signal(number, interrupts.guarded(handler))
            self._previous.setdefault(number, previous)

    def _deliver(self, number: int, frame: FrameType | None) -> None:
        if callable(handler := self._previous.get(number)):
            handler(number, frame)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        else:
            raise SystemExit(128 + number)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
            # A closing terminal sends SIGHUP. Defer it, unless the program handles it.
            hangup = getattr(signal, "SIGHUP", None)
            if hangup and signal.getsignal(hangup) == signal.SIG_DFL:
                numbers.append(hangup)
            for number in numbers:
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._hold(number, self._note)
            for number in signal.valid_signals() - set(numbers):
                if callable(handler := signal.getsignal(number)):
                    self._hold(number, handler)  # Guarded, but not deferred.
        return self

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> bool:
        self._left.set()
        for number, handler in list(self._previous.items()):
            signal.signal(number, handler)
        interrupted = isinstance(error, interrupts.Interrupted)
        if interrupted and str(error):
            warnings.warn(str(error), stacklevel=3)
        ended_well = error is None or interrupted
        if self.received and not self._held and ended_well:
            self._held[self.received] = None  # Another worker received it.
        for number, frame in self._held.items():
            usual = signal.SIG_DFL, signal.default_int_handler, None
            if ended_well or self._previous.get(number) not in usual:
                self._deliver(number, frame)
        return interrupted
