"""Checks of settings and arguments, with errors that say what is wanted."""

import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.utils.errors import SestetError
from sestet.utils.variables.modules import is_network

_LARGEST_FLOAT = 3.4e38


def _real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _finite(value: Any) -> bool:
    return _real(value) and abs(value) <= _LARGEST_FLOAT


def _whole(value: Any, least: int, most: int = 2**63 - 1) -> bool:
    is_integer = isinstance(value, numbers.Integral)
    return is_integer and _real(value) and least <= value <= most


def _chance(value: Any) -> bool:
    """A schedule is tried at step 0, and at its `end` if it has one."""
    if not callable(value):
        return _real(value) and 0 <= value <= 1
    with tf.init_scope():
        ends = tf.get_static_value(value(tf.constant(0.0))), getattr(value, "end", None)
    return all(end is None or 0 <= end <= 1 for end in ends)


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "count": ("a positive integer below 2**63", lambda x: _whole(x, 1)),
    "whole": ("an integer, 0 or more and below 2**63", lambda x: _whole(x, 0)),
    "size": ("a positive integer, at most 16,384", lambda x: _whole(x, 1, 2**14)),
    "rows": ("a positive integer, at most 4,194,304", lambda x: _whole(x, 1, 2**22)),
    "number": ("a finite number", _finite),
    "positive": ("a number above 0, and finite", lambda x: _finite(x) and x > 0),
    "limit": ("a number above 0", lambda x: _real(x) and x > 0),
    "non-negative": (
        "a number, 0 or more, and finite",
        lambda x: _finite(x) and x >= 0,
    ),
    "fraction": ("a number from 0 to 1", lambda x: _real(x) and 0 <= x <= 1),
    "flag": ("True or False", lambda x: isinstance(x, bool)),
    "schedule": (
        "a finite number, 0 or more, or a function of the step count",
        lambda x: callable(x) or (_finite(x) and x >= 0),
    ),
    "chance": ("a number from 0 to 1, or a schedule of such numbers", _chance),
    "sizes": (
        "a sequence of positive integers up to 16,384, such as (64, 64)",
        lambda x: isinstance(x, tuple | list) and all(_whole(n, 1, 2**14) for n in x),
    ),
    "network": ("an instance of a Sonnet module or a Keras layer", is_network),
}


def check(rule: str, name: str, value: Any, optional: bool = False) -> None:
    """Raises an error that says what `name` must be, if `value` breaks a rule."""
    wording, holds = _RULES[rule]
    if not (holds(value) or (optional and value is None)):
        raise SestetError(
            f"{name} must be {wording}{', or None' if optional else ''}; got {value!r}."
        )


def require(owner: Any, rule: str, *names: str, optional: bool = False) -> None:
    """`check`, for each of the named settings of `owner`."""
    for name in names:
        check(rule, f"{type(owner).__name__}.{name}", getattr(owner, name), optional)


def positive_integer(value: Any, name: str) -> int:
    """`value` as a Python integer, once it is checked to be 1 or more."""
    check("count", name, value)
    return int(value)
