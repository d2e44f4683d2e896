"""Per-row weights and model values, for each policy and the best constant action."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sestet.data.logged import store
from sestet.data.logged.arrays import Actions, ActionSpace, Feature
from sestet.experiments.off_policy_evaluation import estimators, replaying
from sestet.experiments.off_policy_evaluation.estimators import Decisions
from sestet.experiments.off_policy_evaluation.propensity_model import PropensityModel
from sestet.experiments.off_policy_evaluation.regression import FOLDS, Basis
from sestet.experiments.off_policy_evaluation.replaying import GREEDY, Played, Replayed
from sestet.experiments.off_policy_evaluation.reward_model import RewardModel
from sestet.experiments.off_policy_evaluation.value_model import Model
from sestet.utils import nests

CONSTANT, NAMED_CONSTANT = "constant", "named constant"
"""Keys of each fold's best constant action, and of `Scorer.constant` if they differ."""

_MOST_ROWS_TO_FIT = 60_000
_MOST_CONSTANTS, _FEWEST_FOR_A_CONSTANT = 16, 30


class Scored(NamedTuple):
    """Arrays over the rows [N], for one policy.

    Attributes:
        decisions: What the estimators take.
        propensity: The propensity of the logged action, as logged or as estimated.
        uncovered: The policy's probability of actions whose estimated propensity is
            almost 0. With logged propensities, it is 0.
    """

    decisions: Decisions
    propensity: np.ndarray
    uncovered: np.ndarray


class Scorer:
    """Fits the models to a sample of episodes, and then scores any episodes.

    Args:
        chunks: The sample, in pieces of whole episodes.
        features: The features in the sample's `logs.values`.
        space: The actions.
        discount: The discount factor.
        seed: The seed of the models.
        models: For each policy, its action values. By default, a `RewardModel`.
        estimate_propensities: Whether to use estimates in place of the logged ones.

    Attributes:
        is_continuous: Whether the actions have a continuous part.
        estimates_propensities: Whether the propensities are estimated.
        constant: The best constant action, as the logs spell it, or None. Each fold is
            scored on the action that the other folds choose, and this is the one that
            most of them choose.
    """

    def __init__(
        self,
        chunks: Sequence[Replayed],
        features: Sequence[Feature],
        space: ActionSpace,
        discount: float,
        seed: int,
        models: Mapping[str, Model] | None = None,
        estimate_propensities: bool = False,
    ) -> None:
        sample = store.concatenate(x._replace(observation=()) for x in chunks)
        self._space, vector = space, sample.logs.action.vector
        self.is_continuous = bool(vector.shape[1])
        self.estimates_propensities = estimate_propensities
        # The half-width of the window in which a logged action counts as the policy's.
        self._window = 1.5 * vector.std(0) * len(vector) ** (-1 / (4 + vector.shape[1]))
        if models is None or estimate_propensities:
            order = np.random.default_rng(seed).permutation(len(sample.age))
            some = nests.index(sample, order[:_MOST_ROWS_TO_FIT])
            basis = Basis(features, some.logs.values, seed)
        if estimate_propensities:
            self._propensities = PropensityModel(basis, some)
        self._models = models or dict.fromkeys(
            sample.policies, RewardModel(basis, some)
        )
        self._constants: dict[str, Actions] = {}
        self.constant: Any = None
        if (chosen := self._choose_constants(chunks, sample, discount)) is not None:
            names = [space.name(*x) for x in zip(*chosen, strict=True)]
            self.constant, self._constants[CONSTANT] = (
                max(names, key=names.count),
                chosen,
            )
            if names.count(self.constant) < FOLDS:
                same = [names.index(self.constant)] * FOLDS
                self._constants[NAMED_CONSTANT] = nests.index(chosen, same)

    def __call__(self, rows: Replayed) -> dict[str, Scored]:
        """The scores of each policy, and of the constant ones."""
        policies, propensity = dict(rows.policies), self._propensity(rows)
        for name, by_fold in self._constants.items():
            policies[name] = replaying.deterministic(nests.index(by_fold, rows.fold))
        scores = {}
        for name, played in policies.items():
            taken, values = self._values(name, rows, played.options)
            weight = self._likelihood(rows, played) / propensity
            expected = np.sum(values * played.chances, 1) / played.chances.sum(1)
            uncovered = np.zeros(len(weight))
            if self.estimates_propensities:
                unlikely = self._propensities(rows, played.options)[1]
                uncovered = np.sum(unlikely * played.chances, 1)
            decisions = Decisions(rows.age, rows.logs.reward, weight, taken, expected)
            scores[name] = Scored(decisions, propensity, uncovered)
        return scores

    def _propensity(self, rows: Replayed) -> np.ndarray:
        if not self.estimates_propensities:
            return rows.logs.propensity
        logged = nests.index(rows.logs.action, np.s_[:, None])
        return self._propensities(rows, logged)[0][:, 0]

    def _values(
        self, name: str, rows: Replayed, options: Actions
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of the logged actions [N], and of `options` [N, K].

        A constant action uses the greedy policy's model, since the doubly robust
        estimate is unbiased with any model.
        """
        pairs = zip(rows.logs.action, options, strict=True)
        both = Actions(*(np.concatenate([a[:, None], b], 1) for a, b in pairs))
        values = self._models.get(name, self._models[GREEDY])(rows, both)
        return values[:, 0], values[:, 1:]

    def _likelihood(self, rows: Replayed, played: Played) -> np.ndarray:
        """The policy's probability or density of each logged action.

        Logs never hit a deterministic continuous action exactly, so it is spread evenly
        over a small window within the bounds (Kallus and Zhou, 2018).
        """
        if len(played.likelihood):
            return played.likelihood
        logged, own = rows.logs.action, nests.index(played.options, np.s_[:, 0])
        low = np.maximum(own.vector - self._window, self._space.low)
        high = np.minimum(own.vector + self._window, self._space.high)
        inside = (logged.vector >= low) & (logged.vector <= high)
        density = np.prod(inside / np.where(high > low, high - low, 1), 1)
        return density * (logged.choice == own.choice) * (logged.choice >= 0)

    def _candidates(self, sample: Replayed) -> Actions:
        """Candidate constant actions [K]: evenly spread, or with the best rewards."""
        known = sample.logs.action.choice >= 0
        choice, vector = logged = nests.index(sample.logs.action, known)
        if self.is_continuous and known.any():
            order = np.lexsort([vector[:, 0], choice])
            spread = np.linspace(0, len(order) - 1, _MOST_CONSTANTS).astype(int)
            return nests.index(logged, order[spread])
        _, first, place, counts = np.unique(choice, True, True, True)
        weight = 1 / np.nan_to_num(sample.logs.propensity[known], nan=1.0)
        sums = np.bincount(place, weight * sample.logs.reward[known])
        means = sums / np.bincount(place, weight)
        order = np.lexsort([-means, counts < _FEWEST_FOR_A_CONSTANT])
        return nests.index(logged, first[order[:_MOST_CONSTANTS]])

    def _choose_constants(
        self, chunks: Sequence[Replayed], sample: Replayed, discount: float
    ) -> Actions | None:
        """For each fold, the constant action that does best on the other folds."""
        candidates = self._candidates(sample)
        if not len(candidates.choice):
            return None
        terms = store.concatenate(
            self._constant_terms(rows, candidates, discount) for rows in chunks
        )
        folds, best = sample.fold[sample.age == 0], []
        for fold in range(FOLDS):
            bounds = [
                _lower_bound(x.dr[folds != fold], x.logged[folds != fold])
                if _is_covered(x.weight)
                else -math.inf
                for x in terms
            ]
            best.append(np.argmax(bounds))
        return None if max(bounds) == -math.inf else nests.index(candidates, best)

    def _constant_terms(
        self, rows: Replayed, candidates: Actions, discount: float
    ) -> list[estimators.Terms]:
        everywhere = np.tile(np.arange(len(candidates.choice)), [len(rows.age), 1])
        options = nests.index(candidates, everywhere)
        propensity = self._propensity(rows)
        taken, values = self._values(CONSTANT, rows, options)
        terms = []
        for k, expected in enumerate(values.T):
            played = replaying.deterministic(nests.index(options, np.s_[:, k]))
            weight = self._likelihood(rows, played) / propensity
            decisions = Decisions(rows.age, rows.logs.reward, weight, taken, expected)
            terms.append(estimators.terms_of(decisions, discount))
        return terms


def _is_covered(weight: np.ndarray) -> bool:
    """Whether the logs took a constant action often enough, and in all states."""
    error = weight.std() / math.sqrt(len(weight))
    enough = estimators.effective_size(weight) >= _FEWEST_FOR_A_CONSTANT
    return bool(enough and weight.mean() > 1 - max(0.1, 4 * error))


def _lower_bound(returns: np.ndarray, logged: np.ndarray) -> float:
    """The lift minus half its standard error, so rare actions do not win by luck."""
    lifts = returns - logged
    return float(lifts.mean() - 0.5 * lifts.std() / math.sqrt(len(lifts)))
