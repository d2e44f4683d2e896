"""Thompson sampling on a network's last layer (Riquelme et al., 2018)."""

import dataclasses
import math
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Spec, Transition, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NeuralLinear(NetworkAgent):
    """A network learns the rewards, and a linear posterior explores on its features.

    It remembers its latest rows. After each round of gradient steps on them, the
    posterior is computed anew from them all, so it is always that of today's features.

    Attributes:
        alpha: As for `LinearThompson`.
        ridge: The precision of the prior on each weight.
        memory_size: How many rows are remembered.
        batch_size: The rows of each gradient step.
        rows_per_step: New rows for each gradient step.
    """

    learning_rate: settings.Schedule = 3e-3
    rollout_length: settings.Rows = 16
    hidden_sizes: settings.Sizes = (64, 32)
    alpha: settings.NonNegative | None = None
    ridge: settings.Positive = 0.25
    memory_size: settings.Rows = 32_768
    batch_size: settings.Rows = 128
    rows_per_step: settings.Positive = 4.0

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        if self.recurrent:
            settings.refuse(
                self, "recurrent", "False, as a bandit's episode is one step"
            )
        return super().make_trunk(**changes)

    def build(self) -> None:
        self.codec.require("discrete", self)
        self.torso = self.critic or networks.MLP(self.hidden_sizes)
        context, own = example = self._last_layer(tf.zeros([1, self.trunk.size]))
        # With features of its own, an action needs no output of its own.
        self.output = networks.linear(self.codec.num_choices if own is None else 1, 0.1)
        self.output(context if own is None else own)
        self.rewards = blocks.RewardScale()
        self.learner = self.make_optimizer(self.trunk, self.torso, self.output)
        self.posterior = blocks.LinearPosterior(
            self.codec.num_choices, example, self.ridge
        )
        row = (self.observation_spec, Spec([], tf.int32), Spec([]))
        self.memory = blocks.Memory(row, self.memory_size)

    @property
    def data_request(self) -> DataRequest:
        return self.request(one_pass=True)

    def _last_layer(self, features: tf.Tensor, training: bool = False) -> Any:
        """The posterior's features: of the context, or else of each action in it."""
        context, own = self.trunk.split(features)
        if own is None:
            return networks.call(self.torso, context, training=training), None
        size, actions, _ = nests.shape_of(own)
        rows = tf.concat([tf.tile(context[:, None], [1, actions, 1]), own], 2)
        hidden = networks.call(self.torso, nests.merge_time(rows), training=training)
        return context[:, :0], nests.split_time(hidden, size, actions)

    def _of_choice(
        self, observation: Nest, choice: tf.Tensor, training: bool = False
    ) -> tuple[Any, tf.Tensor]:
        """`_last_layer` for the chosen actions alone, and their indices in it."""
        features = self.trunk(observation, {}, training)[0]
        context, own = self.trunk.split(features)
        if own is None:
            return self._last_layer(features, training), choice
        rows = tf.concat([context, tf.gather(own, choice, batch_dims=1)], 1)
        hidden = networks.call(self.torso, rows, training=training)
        return (context[:, :0], hidden[:, None]), tf.zeros_like(choice)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        if greedy:
            scores = self.posterior.means(self._last_layer(features))
        else:
            scores = self.posterior.thompson(
                self._last_layer(features), self.alpha, seed
            )
        scores = self.codec.masked(scores, observation)
        return blocks.epsilon_greedy(self.codec, scores, None, seed), ()

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        allowed = self.codec.allowed_choices(observation)
        choice = self.codec.choice(self.codec.encode(action))
        return self.posterior.thompson_log_prob(
            self._last_layer(features), self.alpha, allowed, choice
        )

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.posterior.means(self._last_layer(features))

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        observation, action, reward, weights = nests.merge_time(
            (batch.observation, batch.action, batch.reward, 0 * batch.reward + weights)
        )
        errors = reward - self._expected(observation, action)
        loss = tf.math.divide_no_nan(
            tf.reduce_sum(weights * errors**2), tf.reduce_sum(weights)
        )
        choice = self.codec.choice(self.codec.encode(action))
        self.memory.add((observation, choice, reward), weights, self.reducer)
        self.rewards(batch, self.reducer)
        self.advance(batch)

        def step(number: tf.Tensor) -> list[tf.Tensor]:
            step_seed = utils.fold_seed(seed, number)
            self.learner.minimize(lambda: self.loss(step_seed), step_seed)
            return [number + 1]

        steps = math.ceil(reward.shape[0] / self.rows_per_step)
        tf.while_loop(lambda number: number < steps, step, [0], parallel_iterations=1)
        (observation, choice, reward), weights = self.memory.everything()
        features, choice = self._of_choice(observation, choice)
        self.posterior.update(features, choice, reward, weights, afresh=True)
        return UpdateResult({"loss": loss})

    def _expected(self, observation: Nest, action: Nest) -> tf.Tensor:
        choice = self.codec.choice(self.codec.encode(action))
        features, choice = self._of_choice(observation, choice)
        return tf.gather(self.posterior.means(features), choice, batch_dims=1)

    def loss(self, seed: Seed) -> tuple[tf.Tensor, Metrics]:
        """The network's squared error on some remembered rows."""
        (observation, choice, reward), weights = self.memory.sample(
            seed, self.batch_size
        )
        (context, own), choice = self._of_choice(observation, choice, training=True)
        outputs = self.output(context if own is None else own[:, 0])
        predicted = tf.reduce_sum(outputs * tf.one_hot(choice, outputs.shape[1]), 1)
        errors = predicted - reward / self.rewards.undo(1.0)
        return tf.reduce_mean(weights * errors**2), {}
