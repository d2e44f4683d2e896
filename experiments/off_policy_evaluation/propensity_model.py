"""Propensities for logs that have none, from a cross-fitted, calibrated model."""

import numpy as np

from sestet.data.logged import arrays
from sestet.data.logged.arrays import Actions
from sestet.experiments.off_policy_evaluation.regression import FOLDS, Basis, Regression
from sestet.experiments.off_policy_evaluation.replaying import Replayed

_MOST_CLASSES, _MOST_BINS, _ROWS_A_BIN = 128, 50, 25
_ALMOST_NO_CHANCE = 0.02  # As a fraction of the action's overall frequency.


class PropensityModel:
    """The chance, or density, that the logging policy gave to an action in a state.

    One regression scores each common choice, and predicts each continuous entry.
    Isotonic regression turns the held-out scores into probabilities, and a histogram of
    the held-out errors gives the density. A rare choice gets its share of all rows.

    Args:
        basis: Expands the features.
        rows: The rows to learn from.
    """

    def __init__(self, basis: Basis, rows: Replayed) -> None:
        self._basis, (choice, vector) = basis, rows.logs.action
        self._choices = arrays.most_common(choice, len(choice))
        place = arrays.places_in(self._choices, choice)
        self._shares = np.bincount(place, minlength=len(self._choices) + 1) / len(place)
        self._classes = min(len(self._choices), _MOST_CLASSES)
        self._widths = np.ptp(vector, axis=0)
        self._widths[self._widths == 0] = 1
        flags = place[:, None] == np.arange(self._classes)
        x, y = basis(rows.logs.values), np.hstack([flags, vector / self._widths])
        self._fits = [
            Regression(x[rows.fold != fold], y[rows.fold != fold])
            for fold in range(FOLDS)
        ]
        scores, means = self._predict(rows)
        self._curves = [_isotonic(*x) for x in zip(scores.T, flags.T, strict=True)]
        bins = int(np.clip(np.sqrt(len(place)) / 2, 4, _MOST_BINS))
        self._histograms = [
            np.histogram(errors, bins, _padded_range(errors), density=True)
            for errors in ((vector - means) / self._widths).T
        ]

    def _predict(self, rows: Replayed) -> tuple[np.ndarray, np.ndarray]:
        x = self._basis(rows.logs.values)
        y = np.zeros([len(x), self._classes + len(self._widths)])
        for fold, fit in enumerate(self._fits):
            y[rows.fold == fold] = fit(x[rows.fold == fold])
        return y[:, : self._classes], y[:, self._classes :] * self._widths

    def __call__(
        self, rows: Replayed, options: Actions
    ) -> tuple[np.ndarray, np.ndarray]:
        """The propensities [N, K] of actions [N, K], and which had almost no chance.

        The latter are raised to a floor, so that no weight is infinite.
        """
        scores, means = self._predict(rows)
        pairs = zip(scores.T, self._curves, strict=True)
        chances = np.stack([np.interp(x, *curve) for x, curve in pairs], 1) + 1e-12
        chances *= self._shares[: self._classes].sum() / chances.sum(1, keepdims=True)
        place = arrays.places_in(self._choices, options.choice)
        found = np.take_along_axis(chances, np.minimum(place, self._classes - 1), 1)
        found = np.where(place < self._classes, found, self._shares[place])
        errors = (options.vector - means[:, None]) / self._widths
        for i, (density, edges) in enumerate(self._histograms):
            found *= np.pad(density, 1)[np.searchsorted(edges, errors[..., i])]
        floor = _ALMOST_NO_CHANCE * self._shares[place]
        volume = np.prod(self._widths)
        return np.maximum(found, np.maximum(floor, 1e-12)) / volume, found <= floor


def _padded_range(values: np.ndarray) -> tuple[float, float]:
    return values.min() - 1e-9, values.max() + 1e-9


def _isotonic(scores: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Isotonic regression: points of a rising curve from scores to probabilities.

    Rows are binned by score, and neighbouring bins are pooled while the share falls.
    """
    rarer = min(flags.sum(), (~flags).sum())
    count = int(np.clip(rarer // _ROWS_A_BIN, 1, _MOST_BINS))
    edges = np.quantile(scores, np.arange(1, count) / count, method="lower")
    bins = np.searchsorted(edges, scores)
    sums = np.stack([np.bincount(bins, x) for x in (None, flags, scores)], 1)
    pooled: list[np.ndarray] = []
    for block in sums[sums[:, 0] > 0]:
        while pooled and pooled[-1][1] / pooled[-1][0] > block[1] / block[0]:
            block = block + pooled.pop()
        pooled.append(block)
    rows, hits, total = np.transpose(pooled)
    return total / rows, hits / rows
