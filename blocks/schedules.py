"""Settings that change with the count of environment steps."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from sestet.utils import settings
from sestet.utils.errors import SestetError
from sestet.utils.tracing.runtime_constants import lifted

Schedule = float | Callable[[tf.Tensor], tf.Tensor]
"""A number, or a function of the agent's count of environment steps."""


@gin.configurable
@dataclasses.dataclass(frozen=True)
class LinearSchedule:
    """Goes from `start` to `end` over `steps` environment steps, and stays there.

    For `sestet train` and `experiments.prepare`, gin may bind a `share` of the run in
    place of `steps`.
    """

    start: settings.NonNegative
    end: settings.NonNegative
    steps: settings.Limit
    share: settings.Positive | None = dataclasses.field(
        default=None, kw_only=True, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        settings.check(self)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        start, end, steps = map(lifted, (self.start, self.end, self.steps))
        progress = tf.minimum(tf.cast(step, tf.float32) / steps, 1.0)
        return start * (1.0 - progress) + end * progress


def scheduled(schedule: Schedule, steps: Any) -> tf.Tensor:
    """The value of a schedule at an agent's step count, as a float32 scalar."""
    if not callable(schedule):
        return lifted(schedule)
    try:
        return tf.cast(schedule(tf.cast(steps, tf.float32)), tf.float32)
    except (TypeError, NotImplementedError) as error:
        raise SestetError(
            f"The schedule {schedule!r} gets the step count as a tensor. Write it in "
            "TensorFlow ops, such as tf.maximum and tf.where in place of max and if."
        ) from error
