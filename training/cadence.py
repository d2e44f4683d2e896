"""When a run stops between compiled calls: to log, to evaluate and to save."""

import time

_SECONDS_BETWEEN_CHECKPOINTS = 300.0


class Cadence:
    """The logging, evaluation and checkpoint schedule from step `start` to `steps`.

    The periods mean the same as `Trainer`'s arguments of those names.
    """

    def __init__(
        self,
        start: int,
        steps: int,
        log_every: int | None,
        eval_every: int | None,
        checkpoint_every: int | None,
    ) -> None:
        self._steps, self._checkpoint_every = steps, checkpoint_every
        self._log_every = log_every or max(steps // 100, 1)
        self._eval_every = max(steps // 10, 1) if eval_every is None else eval_every
        self.ever_evaluates = bool(self._eval_every)
        self.note_saved(start)

    def next_stop(self, step: int, warmup: int) -> int:
        """The first step after `step` that ends a period, the warm-up or the run."""
        periods = self._log_every, self._eval_every, self._checkpoint_every
        stops = [self._steps, *((step // p + 1) * p for p in periods if p)]
        return min([*stops, warmup] if step < warmup else stops)

    def evaluates(self, before: int, step: int) -> bool:
        """Whether to evaluate after a call that went from `before` to `step`."""
        is_due = step >= self._steps or _ends(self._eval_every, before, step)
        return self.ever_evaluates and is_due

    def logs(self, before: int, step: int) -> bool:
        is_due = step >= self._steps or _ends(self._log_every, before, step)
        return is_due or self.evaluates(before, step)

    def saves(self, before: int, step: int, seconds: float, is_over: bool) -> bool:
        """Whether to save after such a call, `seconds` after the last checkpoint."""
        late = not self._checkpoint_every and seconds > _SECONDS_BETWEEN_CHECKPOINTS
        is_due = is_over or late or _ends(self._checkpoint_every, before, step)
        return is_due and step > self._saved_step

    def note_saved(self, step: int) -> None:
        self._saved_step, self._saved_at = step, time.monotonic()

    def seconds_unsaved(self) -> float:
        return time.monotonic() - self._saved_at


def _ends(period: int | None, before: int, step: int) -> bool:
    return bool(period and step // period > before // period)
