"""The off-policy estimators, per decision, and their bootstrap intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sestet.experiments.intervals import Interval, from_resamples

_RESAMPLES = 1000
_MOST_GROUPS, _MOST_CELLS = 10_000, 2**24
_LARGEST_LOG_WEIGHT = 230.0  # Its square still fits a float64.


class Estimates(NamedTuple):
    """A policy's return in an episode. One that the logs cannot give is None.

    Attributes:
        ips: By inverse propensity scoring.
        snips: The same, with weights that are normalised to a mean of 1.
        dm: By the direct method: a model of the reward, or fitted Q evaluation.
        dr: Doubly robust: the direct method, corrected by its weighted errors.
        logged: The mean return in the logs themselves.
        effective_samples: How many episodes of the policy's own the weights are worth.
    """

    ips: Interval | None
    snips: Interval | None
    dm: Interval | None
    dr: Interval | None
    logged: float
    effective_samples: float | None


class Decisions(NamedTuple):
    """Arrays [N] over the rows of whole episodes, in order. NaN is for the unknown.

    Attributes:
        age: The steps of the episode that came before.
        reward: As logged.
        weight: The policy's chance of the logged action, over its propensity.
        taken: The model's value of the logged action.
        expected: Its value of the policy's actions.
    """

    age: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    taken: np.ndarray
    expected: np.ndarray


def products(weight: np.ndarray, age: np.ndarray) -> np.ndarray:
    """For each row, the product of its episode's weights so far."""

    def sums(values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(values)
        return totals - (totals - values)[np.arange(len(age)) - age]

    if not age.any():
        return weight
    logs = sums(np.log(np.where(weight > 0, weight, 1.0)))
    return np.exp(np.minimum(logs, _LARGEST_LOG_WEIGHT)) * (sums(weight == 0) == 0)


def estimates(rows: Decisions, discount: float, seed: int) -> Estimates:
    """Whole episodes are resampled; if they are very many, in random groups."""
    age, rng = rows.age, np.random.default_rng(seed)
    episode, horizon = np.cumsum(age == 0) - 1, int(age.max()) + 1
    episodes = int(episode[-1]) + 1
    groups = min(episodes, _MOST_GROUPS, max(_MOST_CELLS // horizon, 100))
    group = (rng.permutation(episodes) % groups)[episode]
    # How often each group counts: once in the data, and then in each resample.
    draws = rng.multinomial(groups, np.full(groups, 1 / groups), _RESAMPLES)
    counts, fading = np.vstack([np.ones(groups), draws]), discount**age

    def total(terms: np.ndarray) -> np.ndarray:
        return counts @ np.bincount(group, terms, groups)

    def mean(terms: np.ndarray) -> np.ndarray:
        return total(fading * terms) / total(age == 0)

    def by_age(terms: np.ndarray) -> np.ndarray:
        cells = np.bincount(group * horizon + age, terms, groups * horizon)
        return counts @ cells.reshape(groups, horizon)

    logged = float(mean(rows.reward)[0])
    dm = _interval(mean(rows.expected * (age == 0)))
    if np.isnan(rows.weight).any():
        return Estimates(None, None, dm, None, logged, None)
    weight, is_last = products(rows.weight, age), np.append(age[1:] == 0, True)
    before = np.where(age == 0, 1.0, np.roll(weight, 1))
    final = weight[is_last]
    return Estimates(
        _interval(mean(weight * rows.reward)),
        _interval(_normalised(by_age, weight, fading * rows.reward, is_last)),
        dm,
        _interval(mean(weight * (rows.reward - rows.taken) + before * rows.expected)),
        logged,
        float(final.sum() ** 2 / np.square(final).sum()) if final.any() else 0.0,
    )


def _normalised(
    by_age: Callable[[np.ndarray], np.ndarray],
    weight: np.ndarray,
    reward: np.ndarray,
    is_last: np.ndarray,
) -> np.ndarray:
    """The sum of each step's weighted mean, in which ended episodes count with 0."""
    weights = by_age(weight)
    weights[:, 1:] += np.cumsum(by_age(weight * is_last), 1)[:, :-1]
    means = by_age(weight * reward) / np.where(weights > 0, weights, 1.0)
    return np.where(weights[:, 0] > 0, means.sum(1), np.nan)


def _interval(values: np.ndarray) -> Interval | None:
    """From the value in the data, followed by that in each resample."""
    return None if np.isnan(values[0]) else from_resamples(values[0], values[1:])
