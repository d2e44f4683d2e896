"""How many iterations go into each compiled call, and how fast they run."""

_SECONDS_A_CALL = 0.25
_MOST_GROWTH = 4


class Pace:
    """Keeps compiled calls short, so that Ctrl-C and the progress bar respond.

    Attributes:
        count: The iterations that the next call should have.
        compiled: Whether the first call, which is not timed, is over.
    """

    def __init__(self) -> None:
        self.count, self.compiled = 1, False
        self._steps = self._seconds = 0.0

    def record(self, steps: int, seconds: float) -> None:
        """Notes a call that has ended."""
        if self.compiled:
            self._steps, self._seconds = self._steps + steps, self._seconds + seconds
        self.compiled = True

    def adapt(self, count: int, seconds: float) -> None:
        """Sizes the next call, given that `count` iterations took `seconds`."""
        fitting = int(count * _SECONDS_A_CALL / max(seconds, 1e-6))
        self.count = max(min(fitting, self.count * _MOST_GROWTH), 1)

    def take_rate(self) -> float | None:
        """Steps a second since this was last called."""
        rate = self._steps / self._seconds if self._seconds else None
        self._steps = self._seconds = 0.0
        return rate
