"""A progress bar on standard error."""

import contextlib
import sys
import threading
from typing import Any

import tqdm

_FORMAT = "|{bar}| {n:,}/{total:,}, {rate_noinv_fmt}{postfix}, {remaining} left"


class _Bar(tqdm.tqdm):
    """tqdm without the monitor thread and semaphore that it uses for parallel bars."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


class _Screen:
    """Standard error, with write errors ignored so that they cannot end a run.

    If it is not a terminal, each redraw of the bar is printed on a new line.
    """

    def __init__(self) -> None:
        self._stream, self.is_terminal = sys.stderr, False
        with contextlib.suppress(AttributeError, ValueError):  # It is None, or closed.
            self.is_terminal = self._stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        if not self.is_terminal:
            text = text.strip() and text.strip() + "\n"
        with contextlib.suppress(AttributeError, OSError, ValueError):
            self._stream.write(text)
            self._stream.flush()

    def flush(self) -> None:
        """Does nothing, since `write` flushes."""


class Progress:
    """Redraws one line on a terminal; elsewhere, prints a line every ten seconds."""

    def __init__(self, total: int, enabled: bool) -> None:
        self._total, self._enabled = total, enabled
        self._screen = _Screen()
        self._bar: _Bar | None = None

    def say(self, message: str) -> None:
        if self._enabled:
            self._screen.write(message + "\n")

    def update(self, step: int, episode_return: float | None) -> None:
        """The bar's clock starts at the first call, which follows compilation."""
        if not self._enabled:
            return
        if self._bar is None:
            terminal = self._screen.is_terminal
            self._bar = _Bar(
                total=self._total,
                initial=min(step, self._total),
                file=self._screen,
                bar_format=_FORMAT if terminal else _FORMAT.replace("bar", "bar:20"),
                unit=" steps",
                unit_scale=True,
                dynamic_ncols=terminal,
                mininterval=0.1 if terminal else 10.0,
                miniters=1,
                delay=1e-9,  # Nothing is drawn before there is a rate.
            )
        if episode_return is not None:
            self._bar.set_postfix_str(f"return {episode_return:.1f}", refresh=False)
        self._bar.update(min(step, self._total) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
