"""Checks of settings and arguments, with errors that say what is wanted."""

import numbers
from collections.abc import Callable
from typing import Any

from sestet.utils.errors import SestetError


def _real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _whole(value: Any) -> bool:
    return _real(value) and isinstance(value, numbers.Integral)


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "count": ("a positive integer", lambda x: _whole(x) and x >= 1),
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
