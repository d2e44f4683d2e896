"""The error for mistakes that a user can fix, and helpers for its messages."""

import difflib
import importlib
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf

from sestet.utils.terminal import printable


class SestetError(ValueError):
    """An error that the user can fix. The command prints it without a traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote a label or a file's name.


def raise_first(faults: Mapping[str, Any], prefix: str = "") -> None:
    """Raises the first message whose flag, a bool or an eager tensor, is true."""
    for complaint, found in faults.items():
        if found:
            raise SestetError(f"{prefix}{complaint}.")


def assert_none(faults: Mapping[str, tf.Tensor]) -> None:
    """`raise_first` as assertions in a graph. XLA drops them."""
    for complaint, found in faults.items():
        tf.debugging.Assert(~found, [complaint])


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean 'X'?" for the nearest known name, or ""."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def missing_extra(feature: str, extra: str) -> SestetError:
    """The error for a `feature` whose optional dependencies are not installed."""
    return SestetError(
        f"{feature} needs the {extra!r} extra. In Sestet's source folder, run: "
        f'pip install ".[{extra}]"'
    )


def import_extra(module: str, feature: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(feature, extra) from error
