"""What is taken from `info`: its keys, and totals for the log."""

import math
import reprlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY

DISCOUNT_KEY = "sestet_discount"
LIVES_KEY = "lives"
_SUCCESS_KEY = "is_success"


def keys_read(names: Sequence[str]) -> list[str]:
    """The keys of `info` that Sestet reads, with these `log_keys` and signals."""
    outer = [key.partition("/")[0] for key in names]
    known = _SUCCESS_KEY, DISCOUNT_KEY, LIVES_KEY, MASK_KEY
    return list(dict.fromkeys([*known, *names, *outer]))


def info_row(info: Any, index: int) -> dict[str, Any]:
    """One environment's part of the `info` of a vector environment."""
    if isinstance(info, list):
        return info[index]
    row = {}
    for key, column in info.items():
        present = info.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[index]):
            continue
        if isinstance(column, Mapping):
            row[key] = info_row(column, index)
        elif isinstance(column, list | tuple) or np.ndim(column):
            row[key] = column[index]
    return row


def find(info: Any, key: str) -> Any:
    """`info[key]` or None; "a/b" may also stand for `info["a"]["b"]`."""
    if not isinstance(info, Mapping):
        return None
    if key in info or "/" not in key:
        return info.get(key)
    outer, _, rest = key.partition("/")
    return find(info.get(outer), rest)


def _number(value: Any) -> float | None:
    array = np.asarray(value)
    return (
        float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None
    )


class InfoTotals:
    """The sum and the count of each metric, since they were last taken."""

    def __init__(self, log_keys: Sequence[str]) -> None:
        self._log_keys = log_keys
        self._unseen = set(log_keys)
        self._ended = False
        self._totals: dict[str, tuple[float, float]] = {}

    def add(self, metric: str, amount: float, count: float = 1.0) -> None:
        total, counted = self._totals.get(metric, (0.0, 0.0))
        self._totals[metric] = total + amount, counted + count

    def add_step(self, info: Mapping[str, Any]) -> None:
        """Adds up the `log_keys` in one environment's `info`."""
        for key in self._log_keys:
            if (value := find(info, key)) is None:
                continue
            self._unseen.discard(key)
            if (number := _number(value)) is None:
                raise SestetError(
                    f"log_keys: info[{key!r}] must be one number, got "
                    f"{reprlib.repr(value)}."
                )
            if math.isfinite(number):  # NaN often stands for "not known yet".
                self.add(f"info/{key}", number)

    def add_end(self, info: Any) -> float:
        """Counts the last step of an episode; returns its `is_success`, or NaN."""
        self._ended = True
        value = find(info, _SUCCESS_KEY)
        number = None if value is None else _number(value)
        if number is None or not math.isfinite(number):
            return math.nan
        self.add("success_rate", number)
        return number

    def take(self, name: str) -> dict[str, tuple[float, float]]:
        if self._unseen and self._ended:
            warnings.warn(
                f"{name}: log_keys names {', '.join(sorted(self._unseen))}, which no "
                "info has held so far, in a whole episode.",
                stacklevel=3,
            )
            self._unseen.clear()
        totals, self._totals = self._totals, {}
        return totals
