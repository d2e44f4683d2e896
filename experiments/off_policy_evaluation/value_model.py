"""A policy's action values by fitted Q evaluation; for one step, a reward model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import networks
from sestet.data.logged.logged_data import Specs
from sestet.experiments.off_policy_evaluation.replaying import Replayed
from sestet.networks.layers import initializers
from sestet.utils import nests
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec
from sestet.utils.tracing import loops

FOLDS = 3

_AGE = "age of the episode"
_HIDDEN_SIZES, _BATCH_SIZE, _LEARNING_RATE = (64, 64), 256, 2e-3
_UPDATES_A_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS = 25, 120, 1200
_PATIENCE, _ROWS_AT_ONCE = 12, 4096


def _with_age(observation: Nest, age: Any) -> Nest:
    """Near a time limit, what is left to earn depends on the age."""
    own = observation if isinstance(observation, Mapping) else {"seen": observation}
    return {**own, _AGE: age}


class Values(snt.Module):
    """A Q-function, in units of `scale` from `centre`."""

    def __init__(self, specs: Specs, centre: float, scale: float) -> None:
        super().__init__()
        self._codec = networks.ActionCodec(specs.action)
        self._centre, self._scale = centre, scale
        self.trunk = networks.Trunk(_with_age(specs.observation, Spec([])), self._codec)
        self._critic = networks.Critics(
            self.trunk, networks.MLP(_HIDDEN_SIZES), 1, True
        )

    def __call__(self, rows: Replayed, options: Nest) -> tf.Tensor:
        """The values [N, K] of actions [N, K]."""
        seen = _with_age(rows.observation, tf.cast(rows.age, tf.float32))
        features, count = self.trunk(seen, {})[0], tf.nest.flatten(options)[0].shape[1]
        code = self._codec.encode(nests.merge_time(options))
        if self._codec.continuous:
            many = tf.repeat(features, count, 0)
            values = self._critic.lowest(many, self._codec.vector(code))
            values = tf.reshape(self._critic.chosen(values, code), [-1, count])
        else:
            choices = tf.reshape(self._codec.choice(code), [-1, count])
            values = tf.gather(self._critic.lowest(features), choices, batch_dims=1)
        return self._centre + self._scale * values

    def taken(self, rows: Replayed) -> tf.Tensor:
        return self(rows, nests.index(rows.action, np.s_[:, None]))[:, 0]

    def expected(self, rows: Replayed) -> tf.Tensor:
        return tf.reduce_sum(self(rows, rows.options) * rows.chances, 1)


class CrossFitted:
    """Values each episode by a model that was fitted to the other `FOLDS`' episodes.

    Args:
        specs: The policy's.
        rows: The episodes to learn from.
        folds: That of each of those rows.
        discount: Gamma.
        seed: Of the initial weights and the batches.
    """

    def __init__(
        self, specs: Specs, rows: Replayed, folds: Any, discount: float, seed: int
    ) -> None:
        self._rows, self._discount, self._seed = rows, discount, seed
        self._horizon = int(rows.age.max()) + 1
        self._reach = min(self._horizon, 1 / max(1 - discount, 1e-9))
        starts = np.flatnonzero(rows.age == 0)
        returns = np.add.reduceat(np.float64(rows.reward) * discount**rows.age, starts)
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
        self._predict = tf.function(
            lambda x: tf.stack([self._model.taken(x), self._model.expected(x)]),
            autograph=False,
            reduce_retracing=True,
        )
        everything = [*self._model.variables, *self._adam.variables]
        fresh, self._fitted = _read(everything), []
        for fold in range(FOLDS):
            _write(everything, fresh)
            self._fitted.append(self._fit(rows.known & (folds != fold)))

    def _fit(self, usable: np.ndarray) -> list[tf.Tensor]:
        """With one step, it keeps the weights that are best on a fifth of the rows."""
        rows, places = self._rows, np.flatnonzero(usable)
        best, least, waited = _read(self._model.variables), np.inf, 0
        if not len(places):
            return best
        checks, rng = None, np.random.default_rng(self._seed)
        if self._horizon == 1 and len(places) >= 5:
            places = rng.permutation(places)
            held = min(len(places) // 5, _ROWS_AT_ONCE)
            checks, places = nests.index(rows, places[:held]), places[held:]
        # Each round carries the values one step further back.
        rounds = int(np.clip(3 * self._reach, _FEWEST_ROUNDS, _MOST_ROUNDS))
        goes_on = np.append(rows.age[1:] > 0, False)
        for number in range(rounds):
            if checks is not None:
                error = np.mean((self._predict(checks)[0] - checks.reward) ** 2)
                waited += 1
                if error < least:
                    best, least, waited = _read(self._model.variables), error, 0
                if waited > _PATIENCE:
                    break
            self._rate.assign(_LEARNING_RATE * (1 - number / rounds))
            picks = rng.choice(places, [_UPDATES_A_ROUND, _BATCH_SIZE])
            more = goes_on[picks]
            self._round(*(nests.index(rows, x) for x in (picks, picks + more)), more)
        return _read(self._model.variables) if checks is None else best

    def _one_round(self, batches: Replayed, after: Replayed, more: tf.Tensor) -> None:
        _write(self._target.variables, self._model.variables)
        weights, targets = self._model.trainable_variables, batches.reward
        if self._horizon > 1:
            after = nests.merge_time(after)
            # No policy can earn more or less in the steps that are left.
            left = tf.minimum(
                tf.cast(self._horizon - after.age, tf.float32), self._reach
            )
            rewards = self._rows.reward
            low, high = (
                left * x for x in (rewards.min(initial=0), rewards.max(initial=0))
            )
            values = tf.clip_by_value(self._target.expected(after), low, high)
            targets += tf.where(
                more, self._discount * tf.reshape(values, more.shape), 0
            )

        def update(i: tf.Tensor, _: Nest) -> tuple[Nest, dict[str, tf.Tensor]]:
            batch = tf.nest.map_structure(lambda x: tf.gather(x, i), batches)
            with tf.GradientTape() as tape:
                errors = self._model.taken(batch) - tf.gather(targets, i)
                loss = tf.reduce_mean(tf.square(errors / self._scale))
            self._adam.apply(tape.gradient(loss, weights), weights)
            return (), {"loss": loss}

        loops.accumulate(update, _UPDATES_A_ROUND)

    def __call__(self, rows: Replayed, folds: np.ndarray) -> np.ndarray:
        """[2, N]: the value of each logged action, and of the policy's."""
        values = np.zeros([2, len(folds)])
        for fold, weights in enumerate(self._fitted):
            _write(self._model.variables, weights)
            places = np.flatnonzero(folds == fold)
            for start in range(0, len(places), _ROWS_AT_ONCE):
                some = places[start : start + _ROWS_AT_ONCE]
                values[:, some] = self._predict(nests.index(rows, some))
        return values


def _read(variables: Any) -> list[tf.Tensor]:
    return [variable.read_value() for variable in variables]


def _write(variables: Any, values: Any) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
