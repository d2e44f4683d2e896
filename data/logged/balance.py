"""A test of whether a column depends on the action more than the propensities allow.

Among rows with any given features, the mean of 1[action = a] / propensity is 1, or less
where `a` had probability 0. If that mean is clearly above 1 for some set of a column's
values, the action has affected the column. The evidence is an e-value: a product of
bets against a mean of 1. For a true feature it exceeds 1 / p with probability at most
p, even with tiny propensities, eligibility rules and episodes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sestet.data.logged import arrays
from sestet.data.logged.arrays import Feature, Logs

_BETS = 0.5 * 0.4 ** np.arange(7)[:, None]
_ROUNDING = 1.02  # Propensities are often logged to two or three digits.
_MOST_ACTIONS = 64


class Binned(NamedTuple):
    """The bin of each row [N], and the sets of bins to test, as flags [sets, bins]."""

    bins: np.ndarray
    sets: np.ndarray


def binned(feature: Feature, values: np.ndarray, count: int) -> Binned:
    """Bins a column. Labels are tested one at a time, and numbers by their tails."""
    if feature.labels is not None:
        common = arrays.most_common(values, count)
        sets = np.eye(len(common) + 1)
        return Binned(arrays.places_in(common, values), np.vstack([sets, 1 - sets]))
    present = values[~np.isnan(values)]
    levels = np.arange(1, count) / count
    edges = np.quantile(present, levels, method="lower") if len(present) else levels
    edges = np.unique(edges)
    # A value that many rows share, such as 0, is an edge, and gets a bin to itself.
    bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    bins[np.isnan(values)] = 2 * len(edges) + 1
    used = np.bincount(bins) > 0
    sets = np.tri(used.sum())
    return Binned(np.cumsum(used)[bins] - 1, np.vstack([sets, 1 - sets]))


def crossed(first: Binned, second: Binned) -> Binned:
    bins = first.bins * second.sets.shape[1] + second.bins
    return Binned(bins, np.kron(first.sets, second.sets))


class Grouping:
    """Actions in groups, with weights whose mean is at most 1 for each group.

    Args:
        group: The group of each row's action, [N].
        weight: The row's weight in its group; 0 if it is in none.
        counted: The rows that take part, as flags; by default all.
    """

    def __init__(
        self, group: np.ndarray, weight: np.ndarray, counted: np.ndarray | None = None
    ) -> None:
        self.group, self._groups = group, int(group.max()) + 1
        self._counted = np.ones(len(group)) if counted is None else counted * 1.0
        weight = weight * self._counted
        means = np.bincount(group, weight) / self._counted.sum()
        self._weight = weight
        self._gains = self._bet(weight / (_ROUNDING * np.maximum(means, 1)[group]))

    @staticmethod
    def _bet(weight: np.ndarray) -> np.ndarray:
        return np.log1p(_BETS * weight / (1 - _BETS))

    def evidence(self, column: Binned, gains: np.ndarray | None = None) -> float:
        """The log of the mean e-value over the sets, the groups and the bets."""
        size = column.sets.shape[1]
        cells = column.bins * self._groups + self.group
        won = [
            np.bincount(cells, x, size * self._groups).reshape(size, -1)
            for x in (self._gains if gains is None else gains)
        ]
        staked = np.log1p(-_BETS) * np.bincount(column.bins, self._counted, size)
        return _log_mean_exp(column.sets @ (np.stack(won) + staked[..., None]))

    def is_overweight(self) -> bool:
        """Whether the propensities are too small, whatever the features."""
        everything = Binned(np.zeros_like(self.group), np.ones([1, 1]))
        return self.evidence(everything, self._bet(self._weight / 1.1)) > math.log(1e3)


def _log_mean_exp(logs: np.ndarray | Sequence[float]) -> float:
    top = np.max(logs)
    return float(top + np.log(np.mean(np.exp(np.subtract(logs, top)))))


def _groups_of(logs: Logs) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields ways to group the actions.

    Each is a tuple of: each row's group; that group's fraction of the action space
    (infinite for rows that are in no group); and flags for the rows that take part.
    """
    choice, vector = logs.action
    everyone, choices = np.ones(len(choice), bool), np.unique(choice[choice >= 0])
    if len(choices) > 1:
        common = arrays.most_common(choice[choice >= 0], _MOST_ACTIONS)
        group = arrays.places_in(common, choice)
        yield group, np.where(group < len(common), 1 / len(choices), np.inf), everyone
    if len(choices) > 8:
        # Each action has few rows, so pool actions with similar mean rewards. A third
        # of the rows rank the actions, and the others are tested.
        ranking = (np.arange(len(choice)) % 3 == 0) & (choice >= 0)
        seen, place = np.unique(choice[ranking], return_inverse=True)
        means = np.bincount(place, logs.reward[ranking]) / np.bincount(place)
        thirds = np.argsort(np.argsort(means)) * 3 // len(seen)
        group = np.append(thirds, 3)[arrays.places_in(seen, choice)]
        sizes = np.append(np.bincount(thirds, minlength=3), np.inf)
        yield group, sizes[group] / len(choices), ~ranking
    for entry in vector.T[np.ptp(vector, axis=0) > 0][:8]:
        edges = np.unique(np.quantile(entry, [0, 1 / 3, 2 / 3, 1]))
        group = np.searchsorted(edges[1:-1], entry)
        # Clipping piles actions up at the ends, where they have no density.
        inside = (entry > edges[0]) & (entry < edges[-1])
        share = np.diff(edges)[group] / np.ptp(edges)
        yield group, np.where(inside, share, np.inf), everyone


def by_propensity(logs: Logs) -> list[Grouping]:
    """The groupings under the logged propensities; none if those are missing."""
    if not np.isfinite(logs.propensity).all():
        return []
    choice, widths = logs.action.choice, np.ptp(logs.action.vector, axis=0)
    size = len(np.unique(choice[choice >= 0])) * np.prod(widths[widths > 0])
    weight = (choice >= 0) / (logs.propensity * (size or 1))
    return [Grouping(x, weight / share, rows) for x, share, rows in _groups_of(logs)]


def by_frequency(logs: Logs) -> list[Grouping]:
    """The groupings as if each group's share of the rows were its propensity."""
    return [
        Grouping(x, rows.sum() / np.maximum(np.bincount(x, rows), 1)[x], rows)
        for x, _, rows in _groups_of(logs)
    ]


def has_small_propensities(logs: Logs) -> bool:
    """Whether some actions were logged clearly more often than the propensities say."""
    return any(x.is_overweight() for x in by_propensity(logs))


def evidence(column: Binned, groupings: Sequence[Grouping]) -> float:
    """The log e-value against the hypothesis that the column is a true feature."""
    return _log_mean_exp([x.evidence(column) for x in groupings] or [0.0])
