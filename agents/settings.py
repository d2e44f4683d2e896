"""Schedules, and checks of settings."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from sestet.utils.errors import SestetError

Schedule = float | Callable[[tf.Tensor], tf.Tensor]
"""A number, or a function of the agent's count of environment steps."""


@gin.configurable
@dataclasses.dataclass(frozen=True)
class LinearSchedule:
    """Goes from `start` to `end` over `steps` environment steps, and stays there."""

    start: float
    end: float
    steps: float

    def __post_init__(self) -> None:
        require(self, "non-negative", "start", "end")
        require(self, "positive", "steps")

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        progress = tf.minimum(tf.cast(step, tf.float32) / self.steps, 1.0)
        return self.start * (1.0 - progress) + self.end * progress


def scheduled(schedule: Schedule, steps: Any) -> tf.Tensor:
    """The value of a schedule at an agent's step count, as a float32 scalar."""
    value = schedule(tf.cast(steps, tf.float32)) if callable(schedule) else schedule
    return tf.cast(value, tf.float32)


def _real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _whole(value: Any) -> bool:
    return _real(value) and isinstance(value, numbers.Integral)


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "count": ("an integer, 1 or more", lambda x: _whole(x) and x >= 1),
    "whole": ("an integer, 0 or more", lambda x: _whole(x) and x >= 0),
    "number": ("a number", _real),
    "positive": ("a number above 0", lambda x: _real(x) and x > 0),
    "non-negative": ("a number, 0 or more", lambda x: _real(x) and x >= 0),
    "fraction": ("a number from 0 to 1", lambda x: _real(x) and 0 <= x <= 1),
    "flag": ("True or False", lambda x: isinstance(x, bool)),
    "schedule": (
        "a number, 0 or more, or a function of the step count",
        lambda x: callable(x) or (_real(x) and x >= 0),
    ),
    "sizes": (
        "a sequence of positive integers, such as (64, 64)",
        lambda x: isinstance(x, tuple | list) and all(_whole(n) and n > 0 for n in x),
    ),
}


def require(owner: Any, rule: str, *names: str, optional: bool = False) -> None:
    """Raises an error that names the first of `owner`'s settings to break a rule."""
    wording, holds = _RULES[rule]
    for name in names:
        value = getattr(owner, name)
        if not (holds(value) or (optional and value is None)):
            raise SestetError(
                f"{type(owner).__name__}.{name} must be {wording}"
                f"{', or None' if optional else ''}; got {value!r}."
            )
