"""Implicit Q-learning (Kostrikov et al., 2022), for any kind of action."""

import dataclasses
import math
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import ReplayAgent
from sestet.utils import Metrics, Nest, Seed, settings


def _effective_fraction(log_weights: tf.Tensor) -> tf.Tensor:
    """Kish's effective sample size of weights [N], divided by N."""
    weights = tf.exp(log_weights - tf.reduce_max(log_weights))
    return tf.square(tf.reduce_mean(weights)) / tf.reduce_mean(tf.square(weights))


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class IQL(ReplayAgent):
    """Implicit Q-learning: offline RL that clones logged actions by their advantage.

    Attributes:
        target_rate: The tau of Polyak averaging; 1 copies the online networks.
        target_period: The number of updates between two updates of the target networks.
        expectile: The expectile of the logged actions' Q-values that the value function
            is fitted to. 0.5 is their mean, and near 1 their maximum.
        inverse_temperature: The beta in each action's weight, exp(beta * advantage).
        max_weight: The cap on an action's weight.
        distribution: The action distribution, as for `networks.Policy`.
    """

    takes_privileged = True

    target_rate: settings.Fraction = 0.005
    target_period: settings.Count = 1
    normalize_rewards: settings.Flag = True
    actor: settings.Network | None = None
    num_critics: settings.Size = 2
    expectile: settings.Fraction = 0.7
    inverse_temperature: settings.NonNegative = 3.0
    max_weight: settings.Positive = 100.0
    distribution: Any = "normal"

    def build(self) -> None:
        super().build()
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic, baseline = (
            x or self.default_critic()
            for x in (self.critic, networks.clone(self.critic))
        )
        self.policy = networks.Policy(self.trunk, actor, self.distribution)
        self.critics = networks.Critics(self.value_trunk, critic, self.num_critics)
        self.baseline = networks.ValueHead(baseline)
        self._state_value(tf.zeros([1, self.value_trunk.size]))
        self.learner = self.make_optimizer()
        self.target = blocks.Target(trunk=self.value_trunk, critics=self.critics)

    def _state_value(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.baseline(self.value_trunk.split(features)[0], training)

    def policy_head(self) -> networks.Policy:
        return self.policy

    def state_values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.rewards.undo(self._state_value(features))

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        code = self.codec.encode(steps.action)
        q = self.target.critics.lowest(
            steps.features(self.target.trunk), self.codec.vector(code)
        )
        q = self.critics.chosen(q, code)
        next_values = self._state_value(steps.next_features(self.value_trunk))
        targets = steps.reward + steps.discount * next_values

        def loss() -> tuple[tf.Tensor, Metrics, tf.Tensor]:
            features = steps.features(self.value_trunk, training=True)
            losses, errors, metrics = self.critics.td_loss(
                features, steps.action, targets
            )
            advantages = q - self._state_value(features, training=True)
            value_losses = ops.expectile_loss(advantages, self.expectile)
            exponents = self.inverse_temperature * tf.stop_gradient(advantages)
            log_weights = tf.minimum(exponents, math.log(self.max_weight))
            actor_losses = tf.exp(log_weights) * self.policy.cloning_loss(
                self.actor_features(steps, features), steps.observation, steps.action
            )
            metrics["value_loss"] = tf.reduce_mean(value_losses)
            metrics["actor_loss"] = tf.reduce_mean(actor_losses)
            metrics["effective_sample_fraction"] = _effective_fraction(log_weights)
            return steps.mean(losses + value_losses + actor_losses), metrics, errors

        metrics, errors = self.learner.minimize(loss, seed)
        self.target.follow(self.target_rate, self.target_period)
        return metrics, errors
