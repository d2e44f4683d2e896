"""The per-decision off-policy estimators, paired lifts, and bootstrap intervals."""

import math
from typing import NamedTuple

import numpy as np

from sestet.experiments.intervals import Interval, from_resamples
from sestet.experiments.off_policy_evaluation.results import Estimates, Lift

_RESAMPLES = _MOST_GROUPS = 1000
_MOST_CELLS = 2**24
_LARGEST_LOG_WEIGHT = 230.0  # Its square still fits a float64.
_UNSEEN_EVENTS = 3.7  # The upper end of a 95% interval for a Poisson count of 0.


class Decisions(NamedTuple):
    """What the estimators need to judge one policy: arrays over the rows [N].

    The rows are those of whole episodes, in order.

    Attributes:
        age: The step number within the episode, from 0.
        reward: As logged.
        weight: The importance weight: the policy's probability of the logged action,
            divided by its propensity.
        taken: The model's value of the logged action; NaN if there is no model.
        expected: The model's expected value of the policy's actions, or NaN.
    """

    age: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    taken: np.ndarray
    expected: np.ndarray


class Terms(NamedTuple):
    """Arrays over the episodes [E]. The mean of each of the first four is an estimate.

    Attributes:
        logged: The return.
        ips: The weighted return.
        dm: The model's value of the first state.
        dr: The doubly robust return; without a model, the weighted one.
        weight: The product of the episode's weights.
        error: The return, less the model's value of the first logged action.
    """

    logged: np.ndarray
    ips: np.ndarray
    dm: np.ndarray
    dr: np.ndarray
    weight: np.ndarray
    error: np.ndarray


def products(weight: np.ndarray, age: np.ndarray) -> np.ndarray:
    """For each row, the product of its episode's weights so far."""

    def sums(values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(values)
        return totals - (totals - values)[np.arange(len(age)) - age]

    if not age.any():
        return weight
    logs = sums(np.log(np.where(weight > 0, weight, 1.0)))
    return np.exp(np.minimum(logs, _LARGEST_LOG_WEIGHT)) * (sums(weight == 0) == 0)


def effective_size(weight: np.ndarray) -> float:
    """The effective sample size of these importance weights."""
    return float(weight.sum() ** 2 / np.square(weight).sum()) if weight.any() else 0.0


def terms_of(rows: Decisions, discount: float) -> Terms:
    age, starts = rows.age, np.flatnonzero(rows.age == 0)
    weight, fading = products(rows.weight, age), discount**age
    before = np.where(age == 0, 1.0, np.roll(weight, 1))
    taken, expected = np.nan_to_num(rows.taken), np.nan_to_num(rows.expected)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(fading * values, starts)

    return Terms(
        logged=summed(rows.reward),
        ips=summed(weight * rows.reward),
        dm=rows.expected[starts],
        dr=summed(weight * (rows.reward - taken) + before * expected),
        weight=weight[np.append(age[1:] == 0, True)],
        error=summed(rows.reward) - taken[starts],
    )


class Bootstrap:
    """Resamples whole episodes; or random groups of episodes, if there are many.

    Args:
        age: Each row's step number within its episode.
        discount: The discount factor.
        seed: The seed of the resamples.
    """

    def __init__(self, age: np.ndarray, discount: float, seed: int) -> None:
        self._age, self._discount, rng = age, discount, np.random.default_rng(seed)
        episodes, self._horizon = int(np.sum(age == 0)), int(age.max()) + 1
        groups = min(episodes, _MOST_GROUPS, max(_MOST_CELLS // self._horizon, 100))
        self._group = rng.permutation(episodes) % groups
        draws = rng.integers(groups, size=[_RESAMPLES, groups])
        draws += groups * np.arange(_RESAMPLES)[:, None]
        draws = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        # How often each group counts: once in the data, and then in each resample.
        self._counts = np.vstack([np.ones(groups), draws])

    def estimates(self, rows: Decisions) -> Estimates:
        """The estimates, and the lift over the logs."""
        terms = terms_of(rows, self._discount)
        has_model = not np.isnan(terms.dm).any()
        ips, snips, dr = (
            _widened(x, terms.weight, terms.error)
            for x in (self._mean(terms.ips), self._snips(rows), self._mean(terms.dr))
        )
        logs = terms._replace(dr=terms.logged, weight=np.ones(len(terms.weight)))
        return Estimates(
            ips,
            None if math.isnan(snips.value) else snips,
            self._mean(terms.dm) if has_model else None,
            dr if has_model else None,
            float(terms.logged.mean()),
            effective_size(terms.weight),
            Lift(self.lift(terms, logs), None),
        )

    def lift(self, policy: Terms, other: Terms) -> Interval:
        """The mean of paired differences, in which noise common to both cancels."""
        differences = policy.dr - other.dr
        rounding = 1e-12 * (np.abs(policy.dm) + np.abs(policy.logged))
        differences[np.abs(differences) <= rounding] = 0
        weight = policy.weight - other.weight
        return _widened(self._mean(differences), weight, policy.error)

    def _mean(self, terms: np.ndarray) -> Interval:
        totals = self._counts @ np.bincount(self._group, terms)
        means = totals / (self._counts @ np.bincount(self._group))
        return from_resamples(means[0], means[1:])

    def _snips(self, rows: Decisions) -> Interval:
        """Per-step self-normalised IPS. Ended episodes count with a reward of 0."""
        age, groups = self._age, self._counts.shape[1]
        cells = self._group[np.cumsum(age == 0) - 1] * self._horizon + age

        def by_age(terms: np.ndarray) -> np.ndarray:
            sums = np.bincount(cells, terms, groups * self._horizon)
            return self._counts @ sums.reshape(groups, self._horizon)

        weight, is_last = products(rows.weight, age), np.append(age[1:] == 0, True)
        weights = by_age(weight)
        if not weights[0, 0]:
            return Interval(math.nan, math.nan, math.nan)
        weights[:, 1:] += np.cumsum(by_age(weight * is_last), 1)[:, :-1]
        rewards = by_age(weight * rows.reward * self._discount**age)
        returns = (rewards / np.where(weights > 0, weights, 1.0)).sum(1)
        return from_resamples(returns[0], returns[1:][weights[1:, 0] > 0])


def _widened(interval: Interval, weight: np.ndarray, error: np.ndarray) -> Interval:
    """Widens an interval for rare rewards, like clicks, that weighted rows missed.

    A bootstrap of rows with no click has zero width. So each end also allows for a few
    unseen errors, whose size follows from the errors' skew, on rows of typical weight.
    For symmetric errors or large samples, the interval barely changes.
    """
    error = error - error.mean()
    size = np.sum(error**3) / (np.sum(error**2) or 1.0) * _UNSEEN_EVENTS / len(error)
    jumps = [0.0]
    for part in (np.maximum(weight, 0), np.minimum(weight, 0)):
        jumps.append(size * np.sum(part**2) / (part.sum() or 1.0))
    value, low, high = interval
    return Interval(
        value,
        value - math.hypot(value - low, min(jumps)),
        value + math.hypot(high - value, max(jumps)),
    )
