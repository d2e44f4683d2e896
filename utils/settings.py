"""Types for the settings of a dataclass, by which `check` refuses a bad value."""

import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import tensorflow as tf

from sestet.utils import checks
from sestet.utils.errors import SestetError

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
]


class _Rule(NamedTuple):
    name: str


Count = Annotated[int, _Rule("count")]
Whole = Annotated[int, _Rule("whole")]
Size = Annotated[int, _Rule("size")]
Rows = Annotated[int, _Rule("rows")]
Sizes = Annotated[Sequence[int], _Rule("sizes")]
Number = Annotated[float, _Rule("number")]
Positive = Annotated[float, _Rule("positive")]
Limit = Annotated[float, _Rule("limit")]
NonNegative = Annotated[float, _Rule("non-negative")]
Fraction = Annotated[float, _Rule("fraction")]
Flag = Annotated[bool, _Rule("flag")]
Schedule = Annotated[float | Callable[[tf.Tensor], tf.Tensor], _Rule("schedule")]
Chance = Annotated[float | Callable[[tf.Tensor], tf.Tensor], _Rule("chance")]
Network = Annotated[Any, _Rule("network")]


def refuse(owner: Any, name: str, wanted: str) -> typing.NoReturn:
    """Raises the error that says what the setting `name` of `owner` must be."""
    raise SestetError(
        f"{type(owner).__name__}.{name} must be {wanted}; got {getattr(owner, name)!r}."
    )


def check(owner: Any) -> None:
    """Checks each field whose type is one of these or a value of Sestet's, or None."""
    types: dict[str, Any] = {}
    for base in reversed(type(owner).__mro__):
        with contextlib.suppress(NameError):  # A name that only a type checker sees.
            types |= inspect.get_annotations(base, eval_str=True)
    for name in (field.name for field in dataclasses.fields(owner)):
        kind, value = types.get(name), getattr(owner, name, None)
        optional = type(None) in typing.get_args(kind)
        if optional and len(typing.get_args(kind)) == 2:
            kind = typing.get_args(kind)[0]
        for rule in getattr(kind, "__metadata__", ()):
            if isinstance(rule, _Rule):
                label = f"{type(owner).__name__}.{name}"
                checks.check(rule.name, label, value, optional)
        if not (isinstance(kind, type) and kind.__module__.startswith("sestet.")):
            continue
        if not (isinstance(value, kind) or (optional and value is None)):
            refuse(owner, name, f"an instance of {kind.__name__}")
