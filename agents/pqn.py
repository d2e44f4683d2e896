"""Parallelised Q-networks, with no replay buffer or target (Gallici et al., 2025)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, nests, settings

_EXPLORATION = blocks.LinearSchedule(1.0, 0.05, 100_000)


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PQN(NetworkAgent):
    """Q(lambda) on fresh rollouts of many environments, kept stable by layer norm.

    Attributes:
        critic: By default a `networks.LayerNormMLP`. Your own needs layer norm too.
        epsilon: The probability of a random allowed action; may be a schedule.
        trace_decay: The lambda of Q(lambda).
        epochs: Passes over each rollout.
        minibatch_size: The maximum transitions in a gradient step; None for all.
        normalize_rewards: Whether to divide rewards by the returns' running scale.
        imitation_weight: The weight of the margin loss, as for `ReplayAgent`.
        margin: The margin of that loss on demonstrations, as for `ReplayAgent`.
        mixer: "vdn" or "qmix", to learn the joint value of a team of players.
            `minibatch_size` then counts transitions of the whole team.
    """

    learning_rate: settings.Schedule = 5e-4
    rollout_length: settings.Rows = 32
    hidden_sizes: settings.Sizes = (128, 128)
    epsilon: settings.Chance = _EXPLORATION
    trace_decay: settings.Fraction = 0.65
    epochs: settings.Size = 2
    minibatch_size: settings.Count | None = 128
    normalize_rewards: settings.Flag = True
    imitation_weight: settings.Schedule = blocks.Imitation.FADING
    margin: settings.NonNegative = 0.1
    mixer: str | None = None

    def build(self) -> None:
        self.codec.require("discrete", self)
        self.rewards = blocks.RewardScale(self.normalize_rewards, self.discount)
        torso = self.critic or networks.LayerNormMLP(self.hidden_sizes)
        self.critics = networks.Critics(self.trunk, torso)
        self.mixing: Any = blocks.Mixer.for_agent(self, PQN)
        self.learner = self.make_optimizer()

    @property
    def data_request(self) -> DataRequest:
        return self.request(team_update=self.team_update if self.mixing else None)

    def expect_demonstrations(self) -> blocks.Imitation | None:
        return blocks.Imitation.margin(
            self.learner,
            self.trunk,
            self.critics.values,
            self.margin,
            lambda: blocks.scheduled(self.imitation_weight, self.steps),
        )

    def policy_head(self) -> blocks.EpsilonGreedy:
        values = self.critics.values
        return blocks.EpsilonGreedy(self.codec, values, self.epsilon, self.steps)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.rewards.undo(self.critics.values(features))

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        batch = self.rewards(batch, self.reducer)
        next_values = self._best_next(batch, state)[0]
        metrics = self._fit(batch, state, next_values, weights, self.loss, seed)
        self.advance(batch)
        return UpdateResult(metrics)

    def team_update(
        self, batch: Transition, state: Nest, seed: Seed, weights: Any = 1.0
    ) -> UpdateResult:
        """`update` with a mixer, on the rollout of whole teams."""
        batch = self.rewards(batch, self.reducer)
        both = blocks.TeamBatch.of(batch, state)
        later = nests.merge_time(both.team.next_observation)
        next_values = self.mixing(*self._best_next(both.players, both.state), later)
        metrics = self._fit(batch, state, next_values, weights, self.team_loss, seed)
        self.mixing.update(both.team.observation, self.reducer)
        self.advance(both.players)
        return UpdateResult(metrics)

    def _best_next(self, batch: Transition, state: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """Each next observation's best allowed value [T * B], and its features."""
        steps = blocks.Windows().steps(batch, state, self.discount, 1.0)
        features = steps.next_features(self.trunk)
        values = self.critics(features)[0]
        best = tf.argmax(self.codec.masked(values, steps.next_observation), -1)
        return tf.gather(values, best, batch_dims=1), features

    def _fit(
        self,
        batch: Transition,
        state: Nest,
        next_values: tf.Tensor,
        weights: tf.Tensor,
        loss: Any,
        seed: Seed,
    ) -> Metrics:
        """Runs the epochs on lambda-returns, which are computed once beforehand."""
        returns = ops.lambda_returns(
            batch.reward,
            batch.bootstrap_discount(self.discount),
            tf.reshape(next_values, nests.shape_of(batch.reward)),
            self.trace_decay,
            continues_t=batch.continues,
        )

        def step(minibatch: blocks.Rollout, seed: Seed) -> tuple[Metrics, bool]:
            return self.learner.minimize(lambda: loss(minibatch), seed), False

        weights = tf.zeros_like(returns) + weights
        rollout = blocks.Rollout(batch, state, weights, returns=returns)
        metrics = blocks.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        return metrics | {"epsilon": blocks.scheduled(self.epsilon, self.steps)}

    def loss(self, minibatch: blocks.Rollout) -> tuple[tf.Tensor, Metrics]:
        """The loss and metrics of one gradient step; a subclass may extend them."""
        features, _ = self.trunk.unroll(minibatch.batch, minibatch.state, training=True)
        features, action, returns, weights = nests.merge_time(
            (features, minibatch.batch.action, minibatch.returns, minibatch.weights)
        )
        losses, _, metrics = self.critics.td_loss(features, action, returns)
        return tf.reduce_mean(losses * weights), metrics

    def team_loss(self, minibatch: blocks.Rollout) -> tuple[tf.Tensor, Metrics]:
        """As `loss`, for the value that the mixer gives each team."""
        both = blocks.TeamBatch.of(minibatch.batch, minibatch.state)
        features, _ = self.trunk.unroll(both.players, both.state, training=True)
        features, action, team, returns, weights = nests.merge_time(
            (
                features,
                both.players.action,
                both.team.observation,
                minibatch.returns,
                minibatch.weights,
            )
        )
        q = self.critics(features, training=True)[0]
        taken = self.critics.chosen(q, self.codec.encode(action))
        value = self.mixing(taken, features, team)
        losses, _, metrics = self.critics.squared_loss(value[None], returns)
        return tf.reduce_mean(losses * weights), metrics
