"""Thompson sampling on a network's last layer (Riquelme et al., 2018)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import BanditAgent
from sestet.utils import Metrics, Nest, Seed, Spec, nests, settings

_HELD_OUT = 0.25


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NeuralLinear(BanditAgent):
    """A network learns the rewards, and a linear posterior explores on its features.

    The agent keeps its latest samples. After each round of gradient steps on them, it
    recomputes the posterior from them all, to fit the current features. A quarter of
    the samples are held out from the network. The posterior's prior is chosen on that
    quarter, so that noise which the network has memorised is not taken for a signal.

    Attributes:
        alpha: The standard deviation of the reward noise, as for `LinearThompson`.
        memory_size: The number of latest samples that are kept.
        batch_size: The number of samples in each gradient step.
        rows_per_step: The number of new samples for each gradient step.
    """

    learning_rate: settings.Schedule = 3e-3
    rollout_length: settings.Rows = 16
    hidden_sizes: settings.Sizes = (64, 32)
    alpha: settings.NonNegative | None = None
    ridge: settings.Positive = 0.25
    memory_size: settings.Rows = 32_768
    batch_size: settings.Rows = 128
    rows_per_step: settings.Positive = 4.0

    def build(self) -> None:
        self.arms = blocks.Arms.of(self.codec, self)
        self.torso = self.critic or networks.MLP(self.hidden_sizes)
        self.rewards = networks.Normalizer(clip=math.inf)
        context, own = self.regressors(tf.zeros([1, self.trunk.size]))
        # The network has an output for each choice, or for each term of a polynomial in
        # a continuous action. If actions have features, one output serves them all.
        outputs = len(self.arms.groups) + 1 if self.arms.groups else self.arms.count
        self.output = networks.linear(outputs if own is None else 1, 0.1)
        self.output(context if own is None else own)
        self.learner = self.make_optimizer(self.trunk, self.torso, self.output)
        self.posterior = blocks.LinearPosterior(
            self.arms.count,
            self.arms.offered((context, own)),
            self.ridge,
            own_groups=self.arms.groups,
        )
        row = (self.observation_spec, self.arms.spec, Spec([]))
        self.memory = blocks.Memory(row, self.memory_size)
        # Held out at random, since a fixed stride could line up with a pattern in a
        # table's rows.
        self._held_out = np.random.default_rng(0).random(self.memory_size) < _HELD_OUT

    def regressors(self, features: tf.Tensor, training: bool = False) -> Any:
        """The last layer's output, for each action if actions have features."""
        context, own = self.trunk.split(features)
        if own is None:
            return networks.call(self.torso, context, training=training), None
        size, actions, _ = nests.shape_of(own)
        rows = tf.concat([tf.tile(context[:, None], [1, actions, 1]), own], 2)
        hidden = networks.call(self.torso, nests.merge_time(rows), training=training)
        return context[:, :0], nests.split_time(hidden, size, actions)

    def exploring_probs(self, offered: Any, allowed: tf.Tensor) -> tf.Tensor:
        return self.posterior.thompson_probs(offered, allowed, self.alpha)

    def _taken(
        self, observation: Nest, code: tf.Tensor, training: bool = False
    ) -> tuple[Any, tf.Tensor]:
        """`regressors` for the taken actions, and each action's index into them."""
        features = self.trunk(observation, {}, training)[0]
        context, own = self.trunk.split(features)
        if own is None:
            return self.arms.taken(self.regressors(features, training), code)
        rows = tf.concat([context, tf.gather(own, code, batch_dims=1)], 1)
        hidden = networks.call(self.torso, rows, training=training)
        return (context[:, :0], hidden[:, None]), tf.zeros_like(code)

    def learn(
        self,
        observation: Nest,
        code: tf.Tensor,
        reward: tf.Tensor,
        weights: tf.Tensor,
        seed: Seed,
    ) -> Metrics:
        taken, choice = self._taken(observation, code)
        errors = reward - tf.gather(self.posterior.means(taken), choice, batch_dims=1)
        loss = tf.math.divide_no_nan(
            tf.reduce_sum(weights * errors**2), tf.reduce_sum(weights)
        )
        self.memory.add((observation, code, reward), weights, self.reducer)
        self.rewards.update(reward, self.reducer, weights > 0)

        def step(number: tf.Tensor) -> list[tf.Tensor]:
            step_seed = utils.fold_seed(seed, number)
            self.learner.minimize(lambda: self.loss(step_seed), step_seed)
            return [number + 1]

        steps = math.ceil(reward.shape[0] / self.rows_per_step)
        tf.while_loop(lambda number: number < steps, step, [0], parallel_iterations=1)
        (observation, code, reward), weights = self.memory.everything()
        held_out = np.flatnonzero(self._held_out)
        self.posterior.update(
            *self._taken(observation, code),
            reward,
            weights,
            afresh=True,
            held_out=held_out,
        )
        return {"loss": loss}

    def loss(self, seed: Seed) -> tuple[tf.Tensor, Metrics]:
        """The network's squared error on a batch of kept samples."""
        (observation, code, reward), weights = self.memory.sample(
            seed, self.batch_size, left_out=self._held_out
        )
        (context, own), choice = self._taken(observation, code, training=True)
        if self.arms.groups:
            outputs = self.output(context)
            predicted = outputs[:, -1] + tf.reduce_sum(outputs[:, :-1] * own[:, 0], 1)
        else:
            outputs = self.output(context if own is None else own[:, 0])
            predicted = tf.reduce_sum(outputs * tf.one_hot(choice, outputs.shape[1]), 1)
        return tf.reduce_mean(weights * (predicted - self.rewards(reward)) ** 2), {}

    def carry_over(
        self, stored: Mapping[str, np.ndarray], change: utils.SchemaChange
    ) -> dict[str, np.ndarray]:
        """Also re-encodes the kept samples for the new schema."""
        carried = super().carry_over(stored, change)
        for key, places in change.labels.items():
            name = f"memory/rows/0/labels/{key}"
            carried[name] = np.maximum(places, 0)[stored[name]].astype(np.int64)
        name = "memory/rows/0/numbers"
        if name in stored:
            numbers = stored[name] @ change.numbers[:-1] + change.numbers[-1]
            carried[name] = numbers.astype(np.float32)
        carried["memory/rows/1"], kept = self.arms.moved(
            stored["memory/rows/1"], change
        )
        carried["memory/weights"] = stored["memory/weights"] * kept
        return carried
