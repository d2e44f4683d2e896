"""A progress bar on standard error."""

import datetime
import math
import shutil
import sys
import time

_BAR = 20


class Progress:
    """Redraws one line on a terminal; elsewhere, prints a line every ten seconds."""

    def __init__(self, total: int, enabled: bool) -> None:
        self._total, self._enabled = total, enabled
        self._terminal = sys.stderr.isatty()
        self._shown_at = -math.inf
        self._text = self._shown = ""

    def say(self, message: str) -> None:
        if self._enabled:
            print(message, file=sys.stderr, flush=True)

    def update(
        self, step: int, rate: float | None, episode_return: float | None
    ) -> None:
        if not rate:
            return
        filled = min(step * _BAR // self._total, _BAR)
        left = datetime.timedelta(seconds=round(max(self._total - step, 0) / rate))
        score = "-" if episode_return is None else f"{episode_return:.1f}"
        self._text = (
            f"[{'#' * filled:.<{_BAR}}] {step:,}/{self._total:,}  {rate:,.0f} steps/s  "
            f"return {score}  {left} left"
        )
        if time.monotonic() - self._shown_at >= (0.1 if self._terminal else 10.0):
            self._show()

    def _show(self) -> None:
        self._shown_at, self._shown = time.monotonic(), self._text
        if not self._terminal:
            self.say(self._text)
        elif self._enabled:
            width = shutil.get_terminal_size().columns - 1
            # On a narrow terminal the bar gives way to the figures.
            print(
                f"\r{self._text[-width:]:<{width}}", end="", file=sys.stderr, flush=True
            )

    def close(self) -> None:
        if self._text != self._shown:
            self._show()
        if self._terminal and self._text:
            self.say("")
