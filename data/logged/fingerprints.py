"""Telling whether two tables share rows, from a small record of one of them.

Rows with few possible values are often equal by chance. So two kinds of evidence count:
rows that were unique in the earlier table and recur far more often than its own repeats
predict, and long sequences of rows that come in the same order.
"""

import base64
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Record = dict[str, Any]

_SAMPLE = 512
_WINDOW = 32
_FEWEST_BITS = 64
_FEWEST_DISTINCT = 8


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Stored records depend on it, so it must never change."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def _hashed(columns: Iterable[np.ndarray], hashes: Any) -> np.ndarray:
    for column in columns:
        for entry in column.reshape(len(column), -1).T:
            hashes = _mixed((hashes ^ entry.astype(np.uint64)) + np.uint64(1))
    return hashes


def _windows(hashes: np.ndarray) -> np.ndarray:
    """A hash of each `_WINDOW` consecutive rows."""
    for power in range(_WINDOW.bit_length() - 1):
        hashes = _mixed(_mixed(hashes[: -(2**power)]) ^ hashes[2**power :])
    return hashes


def _packed(hashes: np.ndarray) -> str:
    """Those that are lowest, which is a random sample that two tables agree on."""
    return base64.b64encode(hashes[:_SAMPLE].astype("<u8").tobytes()).decode()


def _sketch(hashes: np.ndarray) -> Record:
    distinct, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    bits = -np.log2(counts[codes] / len(hashes))
    bits[1:] *= codes[1:] != codes[:-1]  # In a sorted table, a repeat says nothing.
    totals = np.concatenate([[0], np.cumsum(bits)])
    is_rare = totals[_WINDOW:] - totals[:-_WINDOW] >= _FEWEST_BITS
    windows, repeats = np.unique(_windows(hashes)[is_rare], return_counts=True)
    singles = distinct[counts == 1]
    return {
        "singles": len(singles),
        "pairs": int((counts == 2).sum()),
        "rows": _packed(singles),
        "windows": _packed(windows[repeats == 1]),
    }


class Fingerprint:
    """A hash of each row of a table.

    Args:
        columns: Integers [N, ...] for the features, the action and the reward.
        stamps: Likewise for each column of times, by name.
    """

    def __init__(
        self, columns: Iterable[np.ndarray], stamps: Mapping[str, np.ndarray]
    ) -> None:
        self._hashes, self._stamps = _hashed(columns, np.uint64(0)), list(stamps)
        self._stamped = _hashed(stamps.values(), self._hashes)

    @functools.cached_property
    def digest(self) -> str:
        """The same for the same rows; in any order, if they are varied enough."""
        hashes = self._hashes
        if len(np.unique(hashes[:4096])) < _FEWEST_DISTINCT:
            hashes = _mixed(self._stamped + np.arange(len(hashes), dtype=np.uint64))
        return f"{hashes.sum():016x}"

    def record(self) -> Record:
        """What `shared_rows` needs to know of this table, in JSON's types."""
        record = {"digest": self.digest, "size": len(self._hashes)}
        record |= {"sketch": _sketch(self._hashes), "stamps": self._stamps}
        return record | ({"stamped": _sketch(self._stamped)} if self._stamps else {})

    def shared_rows(self, record: Record) -> int:
        """About how many rows of an earlier table this one has; 0 if none is proven."""
        if record["digest"] == self.digest:
            return record["size"]
        hashes, sketch = self._hashes, record["sketch"]
        if self._stamps and self._stamps == record["stamps"]:
            hashes, sketch = self._stamped, record["stamped"]
        rows, windows = (
            np.frombuffer(base64.b64decode(sketch[x]), "<u8")
            for x in ("rows", "windows")
        )
        share = np.isin(windows, _windows(hashes)).sum() / max(len(windows), 1)
        if len(rows):
            # Good and Turing's estimate of how often a row that was seen once recurs.
            rate = 2 * (sketch["pairs"] + 1) / sketch["singles"] / record["size"]
            chance = 1 - math.exp(-rate * len(hashes))
            found, expected = np.isin(rows, hashes).sum(), chance * len(rows)
            if found > 2 * expected + 5 * math.sqrt(expected) + 3:
                share = max(share, (found / len(rows) - chance) / (1 - chance))
        return min(math.ceil(share * record["size"]), len(hashes))
