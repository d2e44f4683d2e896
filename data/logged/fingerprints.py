"""Telling whether two tables share rows, from a small record of one of them.

Rows with few possible values are often equal by chance. Only two kinds of evidence
therefore count: rows that were unique in the earlier table and recur far more often
than its own repeats predict, and long sequences of rows that come in the same order.
Neither counts if the same features recur with other actions, as when the same customers
come every day.
"""

import base64
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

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
    """A hash of each run of `_WINDOW` consecutive rows."""
    for power in range(_WINDOW.bit_length() - 1):
        hashes = _mixed(_mixed(hashes[: -(2**power)]) ^ hashes[2**power :])
    return hashes


def _packed(hashes: np.ndarray) -> str:
    """Encodes the lowest sorted hashes: a random sample that two tables agree on."""
    return base64.b64encode(hashes[:_SAMPLE].astype("<u8").tobytes()).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<u8")


def _singles(distinct: np.ndarray, counts: np.ndarray) -> Record:
    """A sample of the hashes that occur once, and how often such a hash would recur.

    The rate, for a further table of the same size, is Good and Turing's estimate.
    """
    singles = distinct[counts == 1]
    rate = 2 * (int((counts == 2).sum()) + 1) / max(len(singles), 1)
    return {"sample": _packed(singles), "rate": rate}


def _share_beyond_chance(found: np.ndarray, rate: float) -> float:
    """The fraction of sampled unique hashes `found` again beyond chance, or 0."""
    chance = 1 - math.exp(-rate)
    expected = chance * len(found)
    if found.sum() <= 2 * expected + 5 * math.sqrt(expected) + 3:
        return 0.0
    return float(found.mean() - chance) / (1 - chance)


class _Hashes(NamedTuple):
    """Each row's hashes: of its features; with the action; and with the reward too."""

    contexts: np.ndarray
    decisions: np.ndarray
    rows: np.ndarray

    def sketch(self) -> Record:
        rows = self.rows
        distinct, codes, counts = np.unique(
            rows, return_inverse=True, return_counts=True
        )
        bits = -np.log2(counts[codes] / len(rows))
        # Consecutive repeats, as in a sorted table, add no information.
        bits[1:] *= codes[1:] != codes[:-1]
        totals = np.concatenate([[0], np.cumsum(bits)])
        is_rare = totals[_WINDOW:] - totals[:-_WINDOW] >= _FEWEST_BITS
        windows, repeats = np.unique(_windows(rows)[is_rare], return_counts=True)
        contexts, firsts, uses = np.unique(
            self.contexts, return_index=True, return_counts=True
        )
        return {
            "rows": _singles(distinct, counts),
            "windows": _packed(windows[repeats == 1]),
            "contexts": _singles(contexts, uses),
            "decisions": _packed(self.decisions[firsts[uses == 1]]),
        }

    def share_of(self, sketch: Record, size: int) -> float:
        """The fraction of a sketched table's `size` rows that this table also has."""
        growth = len(self.rows) / size
        are_back = np.isin(_unpacked(sketch["contexts"]["sample"]), self.contexts)
        are_new = ~np.isin(_unpacked(sketch["decisions"]), self.decisions)
        if _share_beyond_chance(
            are_back & are_new, sketch["contexts"]["rate"] * growth
        ):
            return 0.0
        found = np.isin(_unpacked(sketch["rows"]["sample"]), self.rows)
        in_order = np.isin(_unpacked(sketch["windows"]), _windows(self.rows))
        return max(
            _share_beyond_chance(found, sketch["rows"]["rate"] * growth),
            in_order.sum() / max(len(in_order), 1),
        )


class Fingerprint:
    """A hash of each row of a table.

    Args:
        features: Integers [N, ...] for each feature.
        actions: Likewise for each column of the action.
        rewards: Likewise for the reward, if there is one.
        stamps: Likewise for each column of times, by name.
    """

    def __init__(
        self,
        features: Iterable[np.ndarray],
        actions: Iterable[np.ndarray],
        rewards: Iterable[np.ndarray],
        stamps: Mapping[str, np.ndarray],
    ) -> None:
        contexts = _hashed(features, np.uint64(0))
        rows = _hashed(rewards, decisions := _hashed(actions, contexts))
        self._plain = _Hashes(np.broadcast_to(contexts, rows.shape), decisions, rows)
        self._stamps, self._times = list(stamps), _hashed(stamps.values(), np.uint64(0))

    def _stamped(self) -> _Hashes:
        return _Hashes(*(_mixed(x ^ self._times) for x in self._plain))

    @functools.cached_property
    def digest(self) -> str:
        """A hash of all rows. It ignores their order, if they are varied enough."""
        rows = self._plain.rows
        if len(np.unique(rows[:4096])) < _FEWEST_DISTINCT:
            rows = _mixed(self._stamped().rows + np.arange(len(rows), dtype=np.uint64))
        return f"{rows.sum():016x}"

    def record(self) -> Record:
        """What `shared_rows` needs to know of this table, in JSON's types."""
        record = {"digest": self.digest, "size": len(self._plain.rows)}
        record |= {"sketch": self._plain.sketch(), "stamps": self._stamps}
        return record | ({"stamped": self._stamped().sketch()} if self._stamps else {})

    def shared_rows(self, record: Record) -> int:
        """About how many rows of an earlier table this one has; 0 if none is proven."""
        size = record["size"]
        if record["digest"] == self.digest:
            return size
        if self._stamps and self._stamps == record["stamps"]:
            share = self._stamped().share_of(record["stamped"], size)
        else:
            share = self._plain.share_of(record["sketch"], size)
        return min(math.ceil(share * size), len(self._plain.rows))
