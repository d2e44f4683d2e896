"""Calling the user's callbacks with each log entry."""

import contextlib
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils.errors import SestetError

Callback = Callable[..., bool | None]
"""A function of a log entry, or of a log entry and the trainer."""


def require_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise SestetError(
            f"Trainer.callbacks must be a list of functions; got {callbacks!r}."
        )


def _takes_the_trainer(callback: Callback) -> bool:
    """Whether the callback needs a second argument, after the log entry."""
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
    """Whether any callback asks to end the run. Adds their new numbers to `line`."""
    answers = []
    for callback in callbacks:
        own = dict(line)
        answers.append(callback(own, *[trainer] * _takes_the_trainer(callback)))
        for name, value in own.items():
            if name not in line and isinstance(name, str) and _is_a_number(value):
                line[name] = float(value)
    # Only True ends the run, since a logger may return a byte count or a handle.
    return any(isinstance(x, bool | np.bool_) and x for x in answers)
