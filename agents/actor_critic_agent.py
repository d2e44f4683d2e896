"""The base class of on-policy agents that learn a policy and a state value."""

import abc
import dataclasses
from typing import Any

import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ActorCriticAgent(NetworkAgent):
    """An on-policy agent on `blocks.ActorCritic`. A subclass writes `loss`.

    A subclass that has a `noise_period` accepts the distribution "state_dependent".

    Attributes:
        actor: Hidden layers for the policy; by default `hidden_sizes`.
        activation: The activation of the default hidden layers: "tanh" or "relu". None
            means "tanh", unless the agent loads a run that used another activation.
        head: A `networks.PolicyBaselineHead` in place of `actor` and `critic`.
        distribution: The action distribution, as for `networks.Policy`.
        initial_scale: The initial standard deviation; 1 is half the action's range.
        trace_decay: The lambda of GAE or V-trace.
        entropy_cost: The weight of the entropy bonus; may be a schedule.
        value_cost: The weight of the critic's mean squared error.
        normalize_rewards: Whether to divide rewards by the returns' running scale.
        imitation_weight: With demonstrations, the weight of the cloning loss. By
            default it fades from 1 to 0 over 50,000 steps.
    """

    takes_privileged = True

    learning_rate: settings.Schedule = 1e-3
    rollout_length: settings.Rows = 16
    max_gradient_norm: settings.Positive | None = 0.5
    actor: settings.Network | None = None
    activation: str | None = None
    head: networks.PolicyBaselineHead | None = None
    distribution: Any = "normal"
    initial_scale: settings.Positive = 1.0
    trace_decay: settings.Fraction = 0.95
    entropy_cost: settings.Schedule = 1e-3
    value_cost: settings.NonNegative = 0.5
    normalize_rewards: settings.Flag = True
    imitation_weight: settings.Schedule = blocks.Imitation.FADING

    def build(self) -> None:
        self.build_heads()
        self.learner = self.make_optimizer()

    def build_heads(self) -> None:
        """Creates `heads`, and any other networks that `learner` should train."""
        self.heads = blocks.ActorCritic(self, getattr(self, "noise_period", None))

    def settle_activation(self, name: str) -> None:
        """Sets `activation` if it is None, and rebuilds the networks if they change."""
        if self.activation is None and name != "tanh":
            self.activation = name
            self.build_anew()

    def request(self, **fields: Any) -> DataRequest:
        request = super().request(**fields)
        fixed = {**(request.settings or {}), "activation": self.activation or "tanh"}
        return dataclasses.replace(request, settings=fixed)

    @property
    def data_request(self) -> DataRequest:
        return self.request(extras_spec=self.heads.extras_spec)

    def expect_demonstrations(self) -> blocks.Imitation | None:
        return blocks.Imitation.cloning(
            self.learner,
            self.trunk,
            self.heads.policy,
            lambda: blocks.scheduled(self.imitation_weight, self.steps),
        )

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
        metrics = self.learn_from(rollout, seed)
        self.heads.move_statistics(rollout, seed)
        self.advance(rollout.batch)
        return UpdateResult(metrics)

    def learn_from(self, rollout: blocks.Rollout, seed: Seed) -> Metrics:
        """Trains the networks on a whole rollout; by default, in one gradient step."""
        return self.descend(rollout, seed)

    def descend(self, rollout: blocks.Rollout, seed: Seed) -> Metrics:
        """Takes one gradient step on `loss`, for a rollout or a minibatch of it."""
        return self.learner.minimize(
            lambda: self.loss(rollout, self.heads.evaluate(rollout, training=True)),
            seed,
        )

    @abc.abstractmethod
    def loss(
        self, rollout: blocks.Rollout, outputs: blocks.Outputs, /
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss and metrics of one gradient step; a subclass may extend them."""
