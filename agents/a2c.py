"""Synchronous advantage actor-critic (Mnih et al., 2016)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class A2C(NetworkAgent):
    """One policy-gradient step on each rollout.

    Settings that are not listed are those of `NetworkAgent` and `blocks.ActorCritic`.

    Attributes:
        noise_period: With the distribution "state_dependent" (gSDE), the steps for
            which the noise is held.
        normalize_advantages: Whether to standardise them over the rollout.
    """

    learning_rate: settings.Schedule = 1e-3
    rollout_length: settings.Rows = 16
    max_gradient_norm: settings.Positive | None = 0.5
    actor: settings.Network | None = None
    head: networks.PolicyBaselineHead | None = None
    distribution: Any = "normal"
    noise_period: settings.Count = 16
    initial_scale: settings.Positive = 1.0
    trace_decay: settings.Fraction = 0.95
    entropy_cost: settings.Schedule = 1e-3
    value_cost: settings.NonNegative = 0.5
    normalize_rewards: settings.Flag = True
    normalize_advantages: settings.Flag = False

    def build(self) -> None:
        self.heads = blocks.ActorCritic(self, self.noise_period)
        self.learner = self.make_optimizer()

    @property
    def data_request(self) -> DataRequest:
        return self.request(extras_spec=self.heads.extras_spec)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        return self.heads.act(features, observation, seed, greedy)

    def policy_head(self) -> networks.Policy:
        return self.heads.policy

    def state_values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.heads.value(features)

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        rollout = self.heads.begin(*self.check_batch(batch, weights), state)
        metrics = self.learner.minimize(
            lambda: self.loss(rollout, self.heads.evaluate(rollout, training=True)),
            seed,
        )
        self.heads.move_statistics(rollout, seed)
        self.advance(rollout.batch)
        return UpdateResult(metrics)

    def loss(
        self, rollout: blocks.Rollout, outputs: blocks.Outputs
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss and metrics of the gradient step; a subclass may add to both."""
        rollout = self.heads.advantages(rollout, outputs)
        if self.normalize_advantages:
            rollout = rollout.standardized(self.reducer)
        loss = self.heads.policy_gradient_loss(
            rollout, outputs.policy, rollout.advantages
        )
        errors = tf.square(rollout.returns - outputs.values)
        loss, metrics = self.heads.total_loss(rollout, outputs.policy, loss, errors)
        return loss, metrics | rollout.explained_variance()
