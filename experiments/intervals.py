"""Bootstrap intervals, and the statistics over seeds of Agarwal et al. (2021)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 10_000


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% bootstrap interval."""

    value: float
    low: float
    high: float


def from_resamples(value: Any, resampled: np.ndarray) -> Interval:
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return Interval(float(value), float(low), float(high))


def bootstrap(statistic: Callable[..., Any], *strata: Sequence[float]) -> Interval:
    """A stratified bootstrap. `statistic` reduces the last axis of each stratum."""
    rng, arrays = np.random.default_rng(0), list(map(np.sort, strata))
    draws = [rng.choice(x, [_RESAMPLES, len(x)]) for x in arrays]
    return from_resamples(statistic(*arrays), statistic(*draws))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean, without the lowest and the highest quarter."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def improvement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The probability that a run of `first` beats one of `second`; ties count half."""
    signs = (np.sign(x[..., None] - second).mean(-1) for x in np.moveaxis(first, -1, 0))
    return (1 + sum(signs) / first.shape[-1]) / 2
