"""Parallelised Q-networks, with no replay buffer or target (Gallici et al., 2025)."""

import dataclasses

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
        epsilon: The probability of a uniformly drawn allowed action; may be a schedule.
        trace_decay: Lambda.
        epochs: Passes over each rollout.
        minibatch_size: The most transitions in a gradient step; None for all.
        normalize_rewards: Whether to divide rewards by the returns' running scale.
        imitation_weight: With demonstrations, as for `ReplayAgent`.
        margin: Likewise.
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

    def build(self) -> None:
        self.codec.require("discrete", self)
        self.rewards = blocks.RewardScale(self.normalize_rewards, self.discount)
        torso = self.critic or networks.LayerNormMLP(self.hidden_sizes)
        self.critics = networks.Critics(self.trunk, torso)
        self.learner = self.make_optimizer()

    @property
    def data_request(self) -> DataRequest:
        return self.request()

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

        # The returns are computed once, and stay fixed through the epochs.
        steps = blocks.Windows().steps(batch, state, self.discount, weights)
        values = self.critics(steps.next_features(self.trunk))[0]
        best = tf.argmax(self.codec.masked(values, steps.next_observation), -1)
        next_values = tf.gather(values, best, batch_dims=1)
        returns = ops.lambda_returns(
            batch.reward,
            batch.bootstrap_discount(self.discount),
            tf.reshape(next_values, nests.shape_of(batch.reward)),
            self.trace_decay,
            continues_t=batch.continues,
        )

        def step(minibatch: blocks.Rollout, seed: Seed) -> tuple[Metrics, bool]:
            return self.learner.minimize(lambda: self.loss(minibatch), seed), False

        weights = tf.zeros_like(returns) + weights
        rollout = blocks.Rollout(batch, state, weights, returns=returns)
        metrics = blocks.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        metrics["epsilon"] = blocks.scheduled(self.epsilon, self.steps)
        self.advance(batch)
        return UpdateResult(metrics)

    def loss(self, minibatch: blocks.Rollout) -> tuple[tf.Tensor, Metrics]:
        """The loss and metrics of one gradient step; a subclass may add to both."""
        features, _ = self.trunk.unroll(minibatch.batch, minibatch.state, training=True)
        features, action, returns, weights = nests.merge_time(
            (features, minibatch.batch.action, minibatch.returns, minibatch.weights)
        )
        losses, _, metrics = self.critics.td_loss(features, action, returns)
        return tf.reduce_mean(losses * weights), metrics
