"""Finding columns that were measured after the decision, such as other outcomes.

Among rows with any given features, the mean of 1[action = a] / propensity is 1, or less
where `a` had no chance. So a set of a column's values in which that mean is clearly
above 1 was affected by the action. The evidence is an e-value: a product of bets
against a mean of 1. It stays valid with tiny propensities, eligibility rules and
episodes.

Without propensities, a column may go with the action because the logging policy looked
at it. It is then suspect only if it also gives the reward away.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sestet.data.logged import arrays, store
from sestet.data.logged.arrays import Feature, Logs
from sestet.data.logged.logged_data import Contents
from sestet.utils.errors import SestetError

_FALSE_ALARMS = 0.01  # A bound on the chance of any, for a whole table.
_BETS = 0.5 * 0.4 ** np.arange(7)[:, None]
_ROUNDING = 1.02  # Propensities are often logged to two or three digits.
_BINS, _MOST_ACTIONS, _MOST_PARTNERS = 16, 64, 32
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 100, 200_000, 2**22
_MOST_OF_THE_REWARD, _ALL_OF_THE_REWARD = 0.9, 0.995


class Leak(NamedTuple):
    """A column that seems to be an outcome.

    Attributes:
        column: Its name.
        reason: What was seen, as a clause that starts with "it".
        contradicts_propensities: Whether it cannot be a feature if those are right.
    """

    column: str
    reason: str
    contradicts_propensities: bool = False


class _Binned(NamedTuple):
    """The bin of each row [N], and the sets of bins to test, as flags [sets, bins]."""

    bins: np.ndarray
    sets: np.ndarray


class _Grouping:
    """Actions in groups, with weights whose mean is at most 1 for each group.

    Args:
        group: That of each row's action, [N].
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

    def evidence(self, column: _Binned, gains: np.ndarray | None = None) -> float:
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
        everything = _Binned(np.zeros_like(self.group), np.ones([1, 1]))
        return self.evidence(everything, self._bet(self._weight / 1.1)) > math.log(1e3)


def _log_mean_exp(logs: np.ndarray | Sequence[float]) -> float:
    top = np.max(logs)
    return float(top + np.log(np.mean(np.exp(np.subtract(logs, top)))))


def _groups_of(logs: Logs) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Ways to group actions: each row's group, the share of the space that the group
    has (infinite for rows that are in no group), and the rows that take part."""
    choice, vector = logs.action
    everyone, choices = np.ones(len(choice), bool), np.unique(choice[choice >= 0])
    if len(choices) > 1:
        common = arrays.most_common(choice[choice >= 0], _MOST_ACTIONS)
        group = arrays.places_in(common, choice)
        yield group, np.where(group < len(common), 1 / len(choices), np.inf), everyone
    if len(choices) > 8:
        # Each action has few rows, so pool those of like reward, as other rows show it.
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


def _by_propensity(logs: Logs) -> list[_Grouping]:
    """The groupings under the logged propensities; none if those are missing."""
    if not np.isfinite(logs.propensity).all():
        return []
    choice, widths = logs.action.choice, np.ptp(logs.action.vector, axis=0)
    size = len(np.unique(choice[choice >= 0])) * np.prod(widths[widths > 0])
    weight = (choice >= 0) / (logs.propensity * (size or 1))
    return [_Grouping(x, weight / share, rows) for x, share, rows in _groups_of(logs)]


def _by_frequency(logs: Logs) -> list[_Grouping]:
    """The groupings as if each group's share of the rows were its propensity."""
    return [
        _Grouping(x, rows.sum() / np.maximum(np.bincount(x, rows), 1)[x], rows)
        for x, _, rows in _groups_of(logs)
    ]


def has_small_propensities(logs: Logs) -> bool:
    """Whether some actions were logged clearly more often than the propensities say."""
    return any(x.is_overweight() for x in _by_propensity(logs))


def _binned(feature: Feature, values: np.ndarray, count: int = _BINS) -> _Binned:
    """Labels are tested one at a time, and numbers by their tails."""
    if feature.labels is not None:
        common = arrays.most_common(values, count)
        sets = np.eye(len(common) + 1)
        return _Binned(arrays.places_in(common, values), np.vstack([sets, 1 - sets]))
    present = values[~np.isnan(values)]
    levels = np.arange(1, count) / count
    edges = np.quantile(present, levels, method="lower") if len(present) else levels
    edges = np.unique(edges)
    # A value that many rows share, such as 0, is an edge, and gets a bin to itself.
    bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    bins[np.isnan(values)] = 2 * len(edges) + 1
    used = np.bincount(bins) > 0
    sets = np.tri(used.sum())
    return _Binned(np.cumsum(used)[bins] - 1, np.vstack([sets, 1 - sets]))


def _crossed(first: _Binned, second: _Binned) -> _Binned:
    bins = first.bins * second.sets.shape[1] + second.bins
    return _Binned(bins, np.kron(first.sets, second.sets))


def _unexplained(
    bins: np.ndarray, values: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The residuals of a straight line in each bin."""
    counts = np.maximum(np.bincount(bins), 1)
    x, y = (z - (np.bincount(bins, z) / counts)[bins] for z in (values, target))
    slopes = np.bincount(bins, x * y) / np.maximum(np.bincount(bins, x * x), 1e-30)
    return y - slopes[bins] * x


def _share_explained(
    feature: Feature, values: np.ndarray, column: _Binned, targets: Sequence[np.ndarray]
) -> tuple[float, np.ndarray]:
    """The adjusted R² and the residuals of the target that is explained best."""
    is_number = feature.labels is None
    values = np.nan_to_num(values) * is_number
    freedom = len(values) - (1 + is_number) * column.sets.shape[1]
    residuals = [_unexplained(column.bins, values, x) for x in targets]
    best = min(residuals, key=lambda x: x @ x)
    return 1 - best @ best / freedom, best


def _action_matters(
    residuals: np.ndarray, column: _Binned, groupings: Sequence[_Grouping]
) -> bool:
    """Whether the action explains some of the reward that the column does not."""
    for grouping in groupings:
        for cells in (grouping.group, grouping.group * (2 * _BINS + 1) + column.bins):
            counts, sums = np.bincount(cells), np.bincount(cells, residuals)
            freedom = np.count_nonzero(counts)
            squares = np.bincount(cells, residuals**2 + 1e-6)
            chi_square = np.sum(sums[counts > 0] ** 2 / squares[counts > 0])
            if chi_square > freedom + 5 * math.sqrt(2 * freedom):
                return True
    return False


def _settles_reward(column: _Binned, reward: np.ndarray) -> bool:
    """Whether the reward never varies with, or without, the column's usual value.

    For example, nothing is spent without a visit.
    """
    usual = column.bins == np.argmax(np.bincount(column.bins))
    for end in (reward.min(), reward.max()) if usual.mean() > 0.2 else ():
        differs = reward != end
        for rows in (usual, ~usual):
            expected = rows.sum() * differs.mean()
            if expected >= 20 and differs[rows].sum() <= 0.005 * expected:
                return True
    return False


def _standard_targets(reward: np.ndarray) -> list[np.ndarray]:
    """The reward, and its ranks, on which a few large rewards do not dominate."""
    _, place, counts = np.unique(reward, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[place]
    return [x / x.std() for x in (reward, ranks)]


def find(features: Sequence[Feature], logs: Logs, one_step: bool) -> list[Leak]:
    """The columns that seem to be outcomes.

    Args:
        features: Those of `logs.values`.
        logs: The rows to judge by.
        one_step: False for episodes, in which the state may well decide the reward.
    """
    if len(logs.reward) < _FEWEST_ROWS or not features:
        return []
    groupings = _by_propensity(logs)
    has_propensities = bool(groupings) and not any(x.is_overweight() for x in groupings)
    if not (has_propensities or one_step):
        return []
    groupings = groupings if has_propensities else _by_frequency(logs)

    def evidence(column: _Binned) -> float:
        return _log_mean_exp([x.evidence(column) for x in groupings] or [0.0])

    clear = math.log(len(features) / _FALSE_ALARMS)
    varies = one_step and np.ptp(logs.reward) > 0
    targets = _standard_targets(logs.reward) if varies else []
    leaks, explained = {}, np.zeros(len(features))
    for i, (feature, values) in enumerate(zip(features, logs.values.T, strict=True)):
        column = _binned(feature, values := np.ascontiguousarray(values))
        found, hint, is_copy = evidence(column), None, False
        if targets:
            explained[i], left = _share_explained(feature, values, column, targets)
            limit = _ALL_OF_THE_REWARD if has_propensities else _MOST_OF_THE_REWARD
            if explained[i] > _MOST_OF_THE_REWARD:
                hint = f"explains {explained[i]:.0%} of the reward"
                is_copy = explained[i] > limit
                is_copy = is_copy and not _action_matters(left, column, groupings)
            elif _settles_reward(column, logs.reward):
                hint = "has values that settle the reward"
        if has_propensities and found > clear:
            reason = "it depends on the action more than the propensities allow"
            leaks[i] = Leak(feature.column, reason, True)
        elif hint and found > -math.log(_FALSE_ALARMS):
            leaks[i] = Leak(feature.column, f"it {hint}, and goes with the action")
        elif is_copy:
            leaks[i] = Leak(feature.column, f"it alone {hint}")
    if has_propensities and targets:
        # An action may raise an outcome for some and lower it for others. So look again
        # at the columns that say most about the reward, beside each other column.
        ranked = [i for i in np.argsort(-explained) if i not in leaks][:_MOST_PARTNERS]
        coarse = [_binned(features[i], logs.values[:, i], 3) for i in ranked]
        for place, i in enumerate(ranked[:2]):
            partners = zip(ranked[place + 1 :], coarse[place + 1 :], strict=True)
            for j, partner in partners:
                crossed = _crossed(coarse[place], partner)
                if evidence(crossed) > clear + math.log(2):
                    reason = (
                        f"it depends on the action, for a given {features[j].name!r}, "
                        "more than the propensities allow"
                    )
                    leaks[i] = Leak(features[i].column, reason, True)
                    break
    return list({x.column: x for _, x in sorted(leaks.items())}.values())


def describe(leaks: Sequence[Leak]) -> str:
    """A sentence for each of the first few leaks."""
    return " ".join(
        f"The column {x.column!r} seems to have been measured after the decision: "
        f"{x.reason}."
        for x in leaks[:5]
    )


def require_none(contents: Contents) -> None:
    """Raises an error if a table has a leak that `Table.known_before` does not list."""
    reader, rows = arrays.Reader(contents.specs), contents.store
    if reader.schema is None:
        return
    most = min(_MOST_ROWS, _MOST_CELLS // max(len(reader.features), 1))
    stride = math.ceil(rows.rows / 64)
    size = min(stride, math.ceil(most / 64))
    starts = range(0, rows.rows, stride)
    logs = reader(store.concatenate(rows.read(x, x + size) for x in starts))
    leaks = find(reader.features, logs, rows.rows == rows.episodes)
    if leaks := [x for x in leaks if x.column not in reader.schema.known_before]:
        names = [x.column for x in leaks]
        raise SestetError(
            f"{contents.name}: {describe(leaks)} A policy cannot know an outcome when "
            f"it acts. To leave such columns out, set Table.ignore={names}. To keep "
            "one that was known before the decision, list it in Table.known_before."
        )
