"""A policy's Q-values in episodes, by fitted Q evaluation with a small network."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import networks
from sestet.data.logged.arrays import Actions
from sestet.data.logged.logged_data import Specs
from sestet.experiments.off_policy_evaluation.regression import FOLDS
from sestet.experiments.off_policy_evaluation.replaying import Played, Replayed
from sestet.networks.layers import initializers
from sestet.utils import nests
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec
from sestet.utils.tracing import loops

Model = Callable[[Replayed, Actions], np.ndarray]
"""From rows [N] and actions [N, K] to the values [N, K] of those actions."""

_AGE = "age of the episode"
_HIDDEN_SIZES, _BATCH_SIZE, _LEARNING_RATE = (64, 64), 256, 2e-3
_UPDATES_A_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS = 25, 40, 1200
_PATIENCE, _ROWS_AT_ONCE = 12, 4096


class _Steps(NamedTuple):
    """Rows in float32, with the logged action [N, 1] and the policy's [N, K]."""

    seen: Nest
    reward: np.ndarray
    action: Actions
    options: Actions
    chances: np.ndarray


def _with_age(observation: Nest, age: Any) -> Nest:
    """Adds the step count, on which the return depends near a time limit."""
    own = observation if isinstance(observation, Mapping) else {"seen": observation}
    return {**own, _AGE: age}


class Values(snt.Module):
    """A Q-function, whose network predicts (value - `centre`) / `scale`."""

    def __init__(self, specs: Specs, centre: float, scale: float) -> None:
        super().__init__()
        self._codec = networks.ActionCodec(specs.action)
        self._centre, self._scale = centre, scale
        self.trunk = networks.Trunk(_with_age(specs.observation, Spec([])), self._codec)
        self._critic = networks.Critics(
            self.trunk, networks.MLP(_HIDDEN_SIZES), 1, True
        )

    def encode(self, options: Actions) -> Actions:
        """Actions as the critic takes them."""
        leaves, vector = self._codec.continuous, options.vector
        if leaves:
            centre = np.concatenate([np.ravel(x.center) for x in leaves])
            radius = np.concatenate([np.ravel(x.radius) for x in leaves])
            vector = (vector - centre) / np.where(radius > 0, radius, 1)
        return Actions(
            options.choice.clip(0).astype(np.int32), vector.astype(np.float32)
        )

    def __call__(self, seen: Nest, options: Actions) -> tf.Tensor:
        """The values [N, K] of encoded actions [N, K]."""
        features, count = self.trunk(seen, {})[0], options.choice.shape[1]
        if self._codec.continuous:
            choice, vector = nests.merge_time(options)
            values = self._critic.lowest(tf.repeat(features, count, 0), vector)
            values = tf.reshape(tf.gather(values, choice, batch_dims=1), [-1, count])
        else:
            values = self._critic.lowest(features)
            values = tf.gather(values, options.choice, batch_dims=1)
        return self._centre + self._scale * values


class FittedQ:
    """Cross-fits a Q-function for each policy in `rows.policies`.

    Args:
        specs: The policy's specs.
        rows: The episodes to learn from.
        discount: The discount factor.
        seed: The seed of the initial weights and the batches.

    Attributes:
        models: Each policy's Q-function, which values an episode by a fit to the other
            folds.
    """

    def __init__(
        self, specs: Specs, rows: Replayed, discount: float, seed: int
    ) -> None:
        self._rows, self._discount, self._seed = rows, discount, seed
        self._horizon, reward = int(rows.age.max()) + 1, rows.logs.reward
        self._reach = min(self._horizon, 1 / max(1 - discount, 1e-9))
        starts = np.flatnonzero(rows.age == 0)
        returns = np.add.reduceat(reward * discount**rows.age, starts)
        centre = returns.mean() / (2 if self._horizon > 1 else 1)
        self._scale = float(np.sqrt(np.mean((returns - centre) ** 2))) or 1e-6
        with initializers.seeded(seed):
            self._model, self._target = (
                Values(specs, float(centre), self._scale) for _ in range(2)
            )
        self._model.trunk.update(_with_age(rows.observation, np.float32(rows.age)))
        weights = self._model.trainable_variables
        self._rate = tf.Variable(0.0, trainable=False)
        self._adam = snt.optimizers.Adam(self._rate)
        self._adam.apply([tf.zeros_like(x) for x in weights], weights)
        self._round = tf.function(self._one_round, jit_compile=True, autograph=False)
        everything = [*self._model.variables, *self._adam.variables]
        fitted: list[list[tf.Tensor]] = []
        fresh, usable = _read(everything), rows.logs.action.choice >= 0
        self.models: dict[str, Model] = {}
        for name, played in rows.policies.items():
            # With one step, the values are mean rewards, whatever the policy.
            if self._horizon > 1 or not fitted:
                steps, fitted = self._steps(played), []
                for fold in range(FOLDS):
                    _write(everything, fresh)
                    fitted.append(self._fit(steps, usable & (rows.fold != fold)))
            self.models[name] = functools.partial(self._predict, fitted)

    def _steps(self, played: Played) -> _Steps:
        """Pads all policies to the same number of options, to share one trace."""
        rows, own = self._rows, played.chances.shape[1]
        count = max(x.chances.shape[1] for x in rows.policies.values())
        columns = np.arange(count)
        return _Steps(
            _with_age(rows.observation, np.float32(rows.age)),
            rows.logs.reward.astype(np.float32),
            self._model.encode(nests.index(rows.logs.action, np.s_[:, None])),
            self._model.encode(nests.index(played.options, np.s_[:, columns % own])),
            (played.chances[:, columns % own] * (columns < own)).astype(np.float32),
        )

    def _fit(self, steps: _Steps, usable: np.ndarray) -> list[tf.Tensor]:
        """Fits one fold. One-step data stops early, on a fifth of the rows."""
        places = np.flatnonzero(usable)
        best, least, waited = _read(self._model.variables), np.inf, 0
        if not len(places):
            return best
        held, rng = None, np.random.default_rng(self._seed)
        if self._horizon == 1 and len(places) >= 5:
            places = rng.permutation(places)
            count = min(len(places) // 5, _ROWS_AT_ONCE)
            held, places = nests.index(steps, places[:count]), places[count:]
        # Each round propagates the values one step back. Few rows need few rounds.
        fewest = np.clip(len(places) // 200, _FEWEST_ROUNDS, 3 * _FEWEST_ROUNDS)
        rounds = int(np.clip(3 * self._reach, fewest, _MOST_ROUNDS))
        goes_on = np.append(self._rows.age[1:] > 0, False)
        for number in range(rounds):
            if held is not None:
                values = self._model(*_tensors((held.seen, held.action)))
                error, waited = np.mean((values[:, 0] - held.reward) ** 2), waited + 1
                if error < least:
                    best, least, waited = _read(self._model.variables), error, 0
                if waited > _PATIENCE:
                    break
            self._rate.assign(_LEARNING_RATE * (1 - number / rounds))
            picks = rng.choice(places, [_UPDATES_A_ROUND, _BATCH_SIZE])
            more = goes_on[picks]
            self._round(*(nests.index(steps, x) for x in (picks, picks + more)), more)
        return _read(self._model.variables) if held is None else best

    def _one_round(self, batches: _Steps, after: _Steps, more: tf.Tensor) -> None:
        _write(self._target.variables, self._model.variables)
        weights, targets = self._model.trainable_variables, batches.reward
        if self._horizon > 1:
            after = nests.merge_time(after)
            values = self._target(after.seen, after.options)
            values = tf.reduce_sum(values * after.chances, 1)
            # Clip to the range of returns that the remaining steps allow.
            left = tf.minimum(self._horizon - after.seen[_AGE], self._reach)
            rewards = self._rows.logs.reward
            low, high = float(rewards.min(initial=0)), float(rewards.max(initial=0))
            values = tf.clip_by_value(values, left * low, left * high)
            targets += tf.where(
                more, self._discount * tf.reshape(values, more.shape), 0
            )

        def update(i: tf.Tensor, _: Nest) -> tuple[Nest, dict[str, tf.Tensor]]:
            seen, action, target = tf.nest.map_structure(
                lambda x: tf.gather(x, i), (batches.seen, batches.action, targets)
            )
            with tf.GradientTape() as tape:
                errors = self._model(seen, action)[:, 0] - target
                loss = tf.reduce_mean(tf.square(errors / self._scale))
            self._adam.apply(tape.gradient(loss, weights), weights)
            return (), {"loss": loss}

        loops.accumulate(update, _UPDATES_A_ROUND)

    def _predict(
        self, fitted: list[list[tf.Tensor]], rows: Replayed, options: Actions
    ) -> np.ndarray:
        seen = _with_age(rows.observation, np.float32(rows.age))
        inputs, values = (seen, self._model.encode(options)), 0.0 * options.choice
        for fold, weights in enumerate(fitted):
            _write(self._model.variables, weights)
            places = np.flatnonzero(rows.fold == fold)
            for start in range(0, len(places), _ROWS_AT_ONCE):
                some = places[start : start + _ROWS_AT_ONCE]
                values[some] = self._model(*_tensors(nests.index(inputs, some)))
        return values


def _tensors(nest: Nest) -> Nest:
    return tf.nest.map_structure(tf.constant, nest)


def _read(variables: Any) -> list[tf.Tensor]:
    return [variable.read_value() for variable in variables]


def _write(variables: Any, values: Any) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
