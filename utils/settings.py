"""Types of settings, which refuse a bad value with a message that says what is wanted.

A dataclass annotates its fields with them and calls `check`. A function calls
`require`.
"""

import contextlib
import dataclasses
import inspect
import itertools
import math
import numbers
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import tensorflow as tf

from sestet.utils.errors import SestetError
from sestet.utils.variables.modules import is_network

__all__ = [
    "Chance",
    "Count",
    "Flag",
    "Fraction",
    "Limit",
    "Network",
    "NonNegative",
    "Number",
    "Positive",
    "Rows",
    "Schedule",
    "Size",
    "Sizes",
    "Whole",
    "check",
    "refuse",
    "require",
]


class _Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def _real(x: Any, least: float = -3.4e38, most: float = 3.4e38) -> bool:
    """Whether `x` is a real number in range; by default, a finite float32's range."""
    is_real = isinstance(x, numbers.Real) and not isinstance(x, bool)
    return is_real and least <= x <= most


def _whole(x: Any, least: int, most: int = 2**63 - 1) -> bool:
    return isinstance(x, numbers.Integral) and _real(x, least, most)


def _sizes(x: Any) -> bool:
    return isinstance(x, tuple | list) and all(_whole(n, 1, 2**14) for n in x)


def _chance(x: Any) -> bool:
    """Whether `x` is in [0, 1]. A schedule is checked at step 0 and at any `end`."""
    if not callable(x):
        return _real(x, 0, 1)
    with tf.init_scope():
        ends = tf.get_static_value(x(tf.constant(0.0))), getattr(x, "end", None)
    return all(end is None or 0 <= end <= 1 for end in ends)


_Scheduled = float | Callable[[tf.Tensor], tf.Tensor]

Count = Annotated[int, _Rule("a positive integer below 2**63", lambda x: _whole(x, 1))]
Whole = Annotated[
    int, _Rule("an integer, 0 or more and below 2**63", lambda x: _whole(x, 0))
]
Size = Annotated[
    int, _Rule("a positive integer, at most 16,384", lambda x: _whole(x, 1, 2**14))
]
Rows = Annotated[
    int, _Rule("a positive integer, at most 4,194,304", lambda x: _whole(x, 1, 2**22))
]
Sizes = Annotated[
    Sequence[int],
    _Rule("a sequence of positive integers up to 16,384, such as (64, 64)", _sizes),
]
Number = Annotated[float, _Rule("a finite number", _real)]
Positive = Annotated[
    float, _Rule("a number above 0, and finite", lambda x: _real(x) and x > 0)
]
Limit = Annotated[
    float, _Rule("a number above 0", lambda x: _real(x, 0, math.inf) and x > 0)
]
NonNegative = Annotated[
    float, _Rule("a number, 0 or more, and finite", lambda x: _real(x, 0))
]
Fraction = Annotated[float, _Rule("a number from 0 to 1", lambda x: _real(x, 0, 1))]
Flag = Annotated[bool, _Rule("True or False", lambda x: isinstance(x, bool))]
Schedule = Annotated[
    _Scheduled,
    _Rule(
        "a finite number, 0 or more, or a function of the step count",
        lambda x: callable(x) or _real(x, 0),
    ),
]
Chance = Annotated[
    _Scheduled, _Rule("a number from 0 to 1, or a schedule of such numbers", _chance)
]
Network = Annotated[
    Any, _Rule("an instance of a Sonnet module or a Keras layer", is_network)
]


def _error(owner: Any, name: str, wanted: str, value: Any) -> SestetError:
    if owner is not None:
        name = f"{owner if isinstance(owner, str) else type(owner).__name__}.{name}"
    return SestetError(f"{name} must be {wanted}; got {value!r}.")


def refuse(owner: Any, name: str, wanted: str) -> typing.NoReturn:
    """Raises the error that says what the setting `name` of `owner` must be."""
    raise _error(owner, name, wanted, getattr(owner, name))


def require(kind: Any, owner: Any = None, /, **values: Any) -> None:
    """Checks values by name, as in `require(Count | None, episodes=episodes)`.

    Args:
        kind: A type of this module or a class of Sestet's, perhaps `| None`. Any other
            type allows every value.
        owner: An object or a name, to put before the value's name in the message.
        **values: What to check.
    """
    choices = typing.get_args(kind)
    optional = len(choices) == 2 and choices[1] is type(None)
    kind = choices[0] if optional else kind
    rules = [x for x in getattr(kind, "__metadata__", ()) if isinstance(x, _Rule)]
    if isinstance(kind, type) and kind.__module__.startswith("sestet."):
        wanted = f"an instance of {kind.__name__}"
        rules.append(_Rule(wanted, lambda x: isinstance(x, kind)))
    for (wanted, holds), (name, value) in itertools.product(rules, values.items()):
        if not ((optional and value is None) or holds(value)):
            raise _error(owner, name, wanted + ", or None" * optional, value)


def count(value: Any, name: str) -> int:
    """Checks that `value` is a `Count`, and returns it as a Python integer."""
    require(Count, **{name: value})
    return int(value)


def check(owner: Any) -> None:
    """`require`, for each field of a dataclass, by the field's annotation."""
    types: dict[str, Any] = {}
    for base in reversed(type(owner).__mro__):
        with contextlib.suppress(NameError):  # A name that only a type checker sees.
            types |= inspect.get_annotations(base, eval_str=True)
    for name in (field.name for field in dataclasses.fields(owner)):
        require(types.get(name), owner, **{name: getattr(owner, name, None)})
