"""Ridge regression on a flexible expansion of the features, for the NumPy models."""

from collections.abc import Sequence

import numpy as np

from sestet.data.logged import arrays
from sestet.data.logged.arrays import Feature

FOLDS = 3
"""Models are cross-fitted: each fold is predicted by a fit to the other folds."""

_MOST_NUMBERS, _MOST_LABELS, _MOST_HINGES, _RANDOM_UNITS = 512, 256, 96, 32
_PENALTIES = np.logspace(-2, 8, 31)[:, None]


class Basis:
    """Expands features [N, D] to regressors [N, F].

    They are, in order: standardised numbers, flags for missing numbers and for the
    commonest labels, hinges at the quartiles, and random rectified units, which let
    features interact.
    """

    def __init__(
        self, features: Sequence[Feature], values: np.ndarray, seed: int
    ) -> None:
        is_label = np.array([x.labels is not None for x in features], bool)
        self._numbers = np.flatnonzero(~is_label)[:_MOST_NUMBERS]
        numbers = np.ma.masked_invalid(values[:, self._numbers])
        self._centre = np.ma.filled(numbers.mean(0), 0.0)
        self._scale = np.ma.filled(numbers.std(0), 0.0)
        self._scale[self._scale <= 1e-12 * np.abs(self._centre)] = np.inf
        self._gappy = self._numbers[np.ma.getmaskarray(numbers).any(0)]
        each = max(_MOST_LABELS // max(is_label.sum(), 1), 4)
        self._labels = {
            i: arrays.most_common(values[:, i], each) for i in np.flatnonzero(is_label)
        }
        linear, rng = self._linear(values), np.random.default_rng(seed)
        self._bent = min(len(self._numbers), _MOST_HINGES // 3)
        self._knots = np.quantile(linear[:, : self._bent], [0.25, 0.5, 0.75], 0)
        mixing = rng.normal(size=[linear.shape[1], _RANDOM_UNITS * (len(features) > 1)])
        mixed = linear @ mixing
        spread = np.maximum(mixed.std(0), 1e-9)
        self._mixing = mixing / spread
        self._offsets = rng.uniform(-1, 1, len(spread)) - mixed.mean(0) / spread

    def _linear(self, values: np.ndarray) -> np.ndarray:
        numbers = (values[:, self._numbers] - self._centre) / self._scale
        flags = [values[:, i, None] == labels for i, labels in self._labels.items()]
        missing = np.isnan(values[:, self._gappy])
        return np.hstack([np.nan_to_num(numbers).clip(-5, 5), missing, *flags])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        linear = self._linear(values)
        bends = [linear[:, : self._bent] - knots for knots in self._knots]
        bends.append(linear @ self._mixing + self._offsets)
        return np.hstack([linear, 0.5 * np.maximum(np.hstack(bends), 0)])


def ridge(problems: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """The weights [F, T] for each pair of centred regressors [N, F] and targets [N, T].

    All share one penalty, which generalised cross-validation chooses.
    """
    solved, errors, freedom = [], 0.0, 0.0
    for x, y in problems:
        strengths, axes = np.linalg.eigh(x.T @ x)
        strengths, aligned = np.maximum(strengths, 0), axes.T @ (x.T @ y)
        inverse = 1 / (strengths + _PENALTIES)
        fitted = (inverse + _PENALTIES * inverse**2) @ np.square(aligned).sum(1)
        errors += np.square(y).sum() - fitted
        # Counting each effective degree of freedom as 1.4 keeps the chosen penalty from
        # overfitting.
        freedom += len(x) - 1 - 1.4 * inverse @ strengths
        solved.append((axes, inverse, aligned))
    best = np.argmin(np.maximum(errors, 0) / np.maximum(freedom, 1e-9) ** 2)
    return [axes @ (inverse[best, :, None] * z) for axes, inverse, z in solved]


class Regression:
    """A ridge regression of targets [N, T] on regressors [N, F], with intercepts."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        (self._weights,) = ridge([(x - x.mean(0), y - y.mean(0))])
        self._intercepts = y.mean(0) - x.mean(0) @ self._weights

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self._weights + self._intercepts
