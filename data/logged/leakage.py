"""Finding columns that were measured after the decision, such as other outcomes.

With propensities, `balance` tests each column. Without them, a column may correlate
with the action merely because the logging policy used it, so it is suspect only if it
also reveals the reward.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sestet.data.logged import arrays, balance, store
from sestet.data.logged.arrays import Feature, Logs
from sestet.data.logged.balance import Binned, Grouping
from sestet.data.logged.logged_data import Contents
from sestet.utils.errors import SestetError

# The balance test's bound on the probability of any false alarm in a table.
_FALSE_ALARMS = 0.01
_BINS, _MOST_PARTNERS = 16, 32
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 100, 200_000, 2**22
_MOST_OF_THE_REWARD, _ALL_OF_THE_REWARD, _RARE = 0.9, 0.995, 0.3
_UNBALANCED = "it depends on the action more than the propensities allow"


class Leak(NamedTuple):
    """A column that seems to be an outcome.

    Attributes:
        column: Its name.
        reason: What was seen, as a clause.
        contradicts_propensities: Whether correct propensities rule it out as a feature.
    """

    column: str
    reason: str
    contradicts_propensities: bool = False


def find(features: Sequence[Feature], logs: Logs, one_step: bool) -> list[Leak]:
    """The columns that seem to be outcomes.

    Args:
        features: The features of `logs.values`.
        logs: The rows to judge by.
        one_step: False for episodes, in which the state may well decide the reward.
    """
    if len(logs.reward) < _FEWEST_ROWS or not features:
        return []
    groupings = balance.by_propensity(logs)
    has_propensities = bool(groupings) and not any(x.is_overweight() for x in groupings)
    if not (has_propensities or one_step):
        return []
    groupings = groupings if has_propensities else balance.by_frequency(logs)
    clear = math.log(len(features) / _FALSE_ALARMS)
    varies = one_step and np.ptp(logs.reward) > 0
    targets = _standard_targets(logs.reward) if varies else []

    def giveaway(column: Binned, share: float, left: np.ndarray) -> str | None:
        """How the column reveals the reward, or None if it does not."""
        explains = f"it explains {share:.0%} of the reward"
        if share > _ALL_OF_THE_REWARD and not _action_matters(left, column, groupings):
            return explains
        settled = _settled_reward(column, logs.reward)
        if share <= _MOST_OF_THE_REWARD and settled is None:
            return None
        if _decides_action(column, groupings):
            return None
        settles = f"some of its values always bring a reward of {settled or 0:g}"
        reason = explains if share > _MOST_OF_THE_REWARD else settles
        if balance.evidence(column, groupings) > -math.log(_FALSE_ALARMS):
            return f"{reason}, and it is correlated with the action"
        if share <= _MOST_OF_THE_REWARD:
            return reason if np.mean(logs.reward == settled) < _RARE else None
        is_cleared = has_propensities or _action_matters(left, column, groupings)
        return None if is_cleared else reason

    leaks, explained = {}, np.zeros(len(features))
    for i, (feature, values) in enumerate(zip(features, logs.values.T, strict=True)):
        column = balance.binned(feature, values, _BINS)
        if has_propensities and balance.evidence(column, groupings) > clear:
            leaks[i] = Leak(feature.column, _UNBALANCED, True)
        elif targets:
            explained[i], left = _share_explained(feature, values, column, targets)
            if reason := giveaway(column, explained[i], left):
                leaks[i] = Leak(feature.column, reason)
    if has_propensities and targets:
        ranked = [i for i in np.argsort(-explained) if i not in leaks][:_MOST_PARTNERS]
        leaks.update(_in_pairs(features, logs, ranked, groupings, clear + math.log(2)))
    return list({x.column: x for _, x in sorted(leaks.items())}.values())


def _in_pairs(
    features: Sequence[Feature],
    logs: Logs,
    ranked: Sequence[int],
    groupings: Sequence[Grouping],
    clear: float,
) -> Iterator[tuple[int, Leak]]:
    """Tests the two best predictors of the reward, each paired with other features.

    An action may raise an outcome for some rows and lower it for others, which no test
    of the column alone can see.
    """
    coarse = [balance.binned(features[i], logs.values[:, i], 3) for i in ranked]
    for place, i in enumerate(ranked[:2]):
        for j, partner in zip(ranked[place + 1 :], coarse[place + 1 :], strict=True):
            both = balance.crossed(coarse[place], partner)
            if balance.evidence(both, groupings) > clear:
                reason = f"for a given {features[j].name!r}, {_UNBALANCED}"
                yield i, Leak(features[i].column, reason, True)
                break


def _unexplained(
    bins: np.ndarray, values: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The residuals of a straight line in each bin."""
    counts = np.maximum(np.bincount(bins), 1)
    x, y = (z - (np.bincount(bins, z) / counts)[bins] for z in (values, target))
    slopes = np.bincount(bins, x * y) / np.maximum(np.bincount(bins, x * x), 1e-30)
    return y - slopes[bins] * x


def _share_explained(
    feature: Feature, values: np.ndarray, column: Binned, targets: Sequence[np.ndarray]
) -> tuple[float, np.ndarray]:
    """The adjusted R² and the residuals of the target that is explained best.

    Outcomes tend to rise or fall together, so a fit that is not monotonic is penalised.
    """
    is_number, present = feature.labels is None, ~np.isnan(values)
    values = np.nan_to_num(values) * is_number
    freedom = len(values) - (1 + is_number) * column.sets.shape[1]
    fits = [(_unexplained(column.bins, values, x), x) for x in targets]
    left, target = min(fits, key=lambda x: x[0] @ x[0])
    counts, turned = np.bincount(column.bins, present), 0.0
    if is_number:
        kept = counts >= 5
        means = np.bincount(column.bins, target)[kept] / counts[kept]
        falls = (np.maximum.accumulate(x) - x for x in (means, -means))
        turned = min(float(counts[kept] @ x**2) for x in falls)
    return 1 - (left @ left + turned) / freedom, left


def _decides_action(column: Binned, groupings: Sequence[Grouping]) -> bool:
    """Whether the column nearly determines the action, as a rule's input does."""
    for group in (x.group for x in groupings):
        table = np.zeros([column.sets.shape[1], group.max() + 1])
        np.add.at(table, (column.bins, group), 1)
        errors = len(group) - table.max(1).sum()
        if errors < 0.2 * (len(group) - table.sum(0).max()):
            return True
    return False


def _action_matters(
    residuals: np.ndarray, column: Binned, groupings: Sequence[Grouping]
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


def _settled_reward(column: Binned, reward: np.ndarray) -> float | None:
    """A reward that always comes with, or without, the column's usual value.

    For example, nothing is spent without a visit, and each buyer has visited.
    """
    usual = column.bins == np.argmax(np.bincount(column.bins))
    for end in (reward.max(), reward.min()) if usual.mean() > 0.2 else ():
        differs = reward != end
        for rows in (usual, ~usual):
            expected = rows.sum() * differs.mean()
            if expected >= 20 and differs[rows].sum() <= 0.005 * expected:
                return end
    return None


def _standard_targets(reward: np.ndarray) -> list[np.ndarray]:
    """The reward and its ranks (robust to outliers), each scaled to variance 1."""
    _, place, counts = np.unique(reward, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[place]
    return [x / x.std() for x in (reward, ranks)]


def describe(leaks: Sequence[Leak]) -> str:
    """A sentence for each of the first few leaks."""
    return " ".join(
        f"The column {x.column!r} seems to have been measured after the decision: "
        f"{x.reason}."
        for x in leaks[:5]
    )


def if_known_before(leaks: Sequence[Leak]) -> str:
    """Advice for the case that the reported columns are not outcomes after all."""
    advice = "If a column was known before the decision, list it in Table.known_before"
    if any(x.contradicts_propensities for x in leaks):
        advice += ", and check the propensities"
    return f"{advice}."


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
            f"it acts. To leave such columns out, set Table.ignore={names}. "
            f"{if_known_before(leaks)}"
        )
