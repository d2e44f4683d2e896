"""Calling the user's functions with each line of metrics."""

import contextlib
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils.errors import SestetError

Callback = Callable[..., bool | None]
"""A function of a line of metrics; or of that and the trainer."""


def require_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise SestetError(
            f"Trainer.callbacks must be a list of functions; got {callbacks!r}."
        )


def _takes_the_trainer(callback: Callback) -> bool:
    """Whether it cannot be called with the line alone."""
    with contextlib.suppress(ValueError):  # A built-in may have no signature.
        try:
            inspect.signature(callback).bind({})
        except TypeError:
            return True
    return False


def _is_a_number(value: Any) -> bool:
    if isinstance(value, tf.Tensor | tf.Variable | np.ndarray):
        value = np.asarray(value)[()]
    return isinstance(value, numbers.Real)


def call_all(
    callbacks: Sequence[Callback], line: dict[str, float], trainer: Any
) -> bool:
    """Whether any asks to end the run. `line` gains the numbers that they add."""
    answers = []
    for callback in callbacks:
        own = dict(line)
        answers.append(callback(own, *[trainer] * _takes_the_trainer(callback)))
        for name, value in own.items():
            if name not in line and isinstance(name, str) and _is_a_number(value):
                line[name] = float(value)
    # Only True: a logger may return a count of bytes or a handle.
    return any(isinstance(x, bool | np.bool_) and x for x in answers)
