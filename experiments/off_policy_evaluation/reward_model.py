"""A cross-fitted model of the reward of one decision, in NumPy."""

import numpy as np

from sestet.data.logged import arrays
from sestet.data.logged.arrays import Actions
from sestet.experiments.off_policy_evaluation import regression
from sestet.experiments.off_policy_evaluation.regression import FOLDS, Basis
from sestet.experiments.off_policy_evaluation.replaying import Replayed

_MOST_OWN_SLOPES, _FEWEST_ROWS_FOR_SLOPES, _MOST_INTERACTING = 64, 20, 128


class RewardModel:
    """Predicts each row's rewards from a fit to the rows of the other folds.

    Args:
        basis: Expands the features.
        rows: The rows to learn from.
    """

    def __init__(self, basis: Basis, rows: Replayed) -> None:
        self._basis, (choice, vector) = basis, rows.logs.action
        self._centre, self._scale = vector.mean(0), vector.std(0)
        self._scale[self._scale == 0] = np.inf
        x, reward = self._regressors(basis(rows.logs.values), vector), rows.logs.reward
        self._range = reward.min(), reward.max()
        self._fits = []
        for fold in range(FOLDS):
            kept = (rows.fold != fold) & (choice >= 0)
            kept = kept if kept.any() else rows.fold != fold
            self._fits.append(_Fit(x[kept], choice[kept], reward[kept]))

    def _regressors(self, x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Adds spline terms of a continuous action, and their products with `x`."""
        if not vector.shape[1]:
            return x
        t = ((vector - self._centre) / self._scale).clip(-4, 4)
        curves = [t, t**2, *(np.maximum(t - knot, 0) ** 2 for knot in (-0.8, 0, 0.8))]
        first = x[:, None, : _MOST_INTERACTING // t.shape[1]]
        crossed = [(first * c[..., None]).reshape(len(x), -1) for c in (t, t**2 - 1)]
        return np.hstack([x, *curves, *crossed])

    def __call__(self, rows: Replayed, options: Actions) -> np.ndarray:
        """The mean rewards [N, K] of actions [N, K]."""
        values = np.zeros(options.choice.shape)
        for fold, fit in enumerate(self._fits):
            if not (own := rows.fold == fold).any():
                continue
            x, choice = self._basis(rows.logs.values[own]), options.choice[own]
            if not options.vector.shape[2]:
                values[own] = fit(x, choice)
                continue
            for k, vector in enumerate(options.vector[own].swapaxes(0, 1)):
                regressors = self._regressors(x, vector)
                values[own, k] = fit(regressors, choice[:, k, None])[:, 0]
        return values.clip(*self._range)


class _Fit:
    """A hierarchical ridge fit: shared slopes, then per-action intercepts and slopes.

    Each level is shrunk towards the one above, by a strength that the data choose.
    """

    def __init__(self, x: np.ndarray, choice: np.ndarray, reward: np.ndarray) -> None:
        self._choices = arrays.most_common(choice, len(choice))
        place = arrays.places_in(self._choices, choice)
        counts, order = np.bincount(place), np.argsort(place, kind="stable")
        starts = np.cumsum(counts) - counts
        both = np.column_stack([x, reward])[order]
        means = np.add.reduceat(both, starts) / counts[:, None]
        # Centre within each action, so that the shared slopes absorb none of the
        # actions' effects.
        both -= np.repeat(means, counts, 0)
        x, y = both[:, :-1], both[:, -1:]
        (shared,) = regression.ridge([(x, y)])
        y = y - x @ shared
        self._shared = shared[:, 0]
        levels = _shrunk(means[:, -1] - means[:, :-1] @ self._shared, counts, y.var())
        own = min(int(np.sum(counts >= _FEWEST_ROWS_FOR_SLOPES)), _MOST_OWN_SLOPES)
        parts = [np.s_[starts[i] : starts[i] + counts[i]] for i in range(own)]
        slopes = regression.ridge([(x[i], y[i]) for i in parts]) if own > 1 else []
        # The last column, of zeros, is for the actions with no slopes of their own.
        self._slopes = np.hstack([*slopes, np.zeros_like(shared)])
        levels[: len(slopes)] -= np.sum(
            means[: len(slopes), :-1] * self._slopes.T[:-1], 1
        )
        self._levels = levels

    def __call__(self, x: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """The mean rewards [N, K] of choices [N, K]."""
        place = arrays.places_in(self._choices, choice)
        column = np.minimum(place, self._slopes.shape[1] - 1)
        own = np.take_along_axis(x @ self._slopes, column, 1)
        return (x @ self._shared)[:, None] + self._levels[place] + own


def _shrunk(means: np.ndarray, counts: np.ndarray, noise: float) -> np.ndarray:
    """Empirical Bayes estimates of group means, plus a last one for an unseen group."""
    overall = np.average(means, weights=counts)
    excess = counts @ (means - overall) ** 2 - (len(means) - 1) * noise
    spread = max(excess, 0) / max(counts.sum() - counts @ counts / counts.sum(), 1)
    trust = spread / np.maximum(spread + noise / counts, 1e-300)
    return overall + np.append(trust * (means - overall), 0)
