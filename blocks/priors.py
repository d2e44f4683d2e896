"""Priors over actions for SAC, which then stays close to them instead of uniform."""

import dataclasses
import math

import gin
import tensorflow as tf
import tensorflow_probability as tfp

from sestet.utils import settings


@gin.register
class UniformPrior:
    """The same density for every allowed action. Subclass it for a prior of your own.

    Actions are as critics see them: continuous dimensions scaled to [-1, 1], and the
    discrete entries as one choice among their J combinations.
    """

    def continuous_log_prob(
        self, action: tf.Tensor, previous: tf.Tensor, started: tf.Tensor
    ) -> tf.Tensor:
        """The log-density [N] of `action` [N, C].

        Args:
            action: The continuous part of the action.
            previous: The same part of the previous action; zeros at an episode's start.
            started: [N] bool: whether there was a step before.
        """
        return tf.zeros_like(action[:, 0]) - action.shape[1] * math.log(2.0)

    def discrete_probs(self, allowed: tf.Tensor, previous: tf.Tensor) -> tf.Tensor:
        """The probability [N, J] of each choice; above 0 for all that are allowed.

        Args:
            allowed: [N, J] bool.
            previous: [N, J] bool: the choice of the step before, if there was one.
        """
        allowed = tf.cast(allowed, tf.float32)
        return allowed / tf.reduce_sum(allowed, -1, keepdims=True)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class RepeatActionPrior(UniformPrior):
    """A mixture of uniform and repeating the last action.

    Attributes:
        probability: The weight of repeating, below 1.
        scale: The standard deviation around a repeated continuous action.
    """

    probability: settings.Positive = 0.9
    scale: settings.Positive = 0.1

    def __post_init__(self) -> None:
        settings.check(self)
        if self.probability >= 1:
            settings.refuse(self, "probability", "below 1")

    def continuous_log_prob(
        self, action: tf.Tensor, previous: tf.Tensor, started: tf.Tensor
    ) -> tf.Tensor:
        uniform = super().continuous_log_prob(action, previous, started)
        near = tfp.distributions.Normal(previous, self.scale).log_prob(action)
        parts = [
            math.log(self.probability) + tf.reduce_sum(near, -1),
            math.log1p(-self.probability) + uniform,
        ]
        return tf.where(started, tf.reduce_logsumexp(parts, 0), uniform)

    def discrete_probs(self, allowed: tf.Tensor, previous: tf.Tensor) -> tf.Tensor:
        repeat = self.probability * tf.cast(allowed & previous, tf.float32)
        rest = 1.0 - tf.reduce_sum(repeat, -1, keepdims=True)
        return repeat + rest * super().discrete_probs(allowed, previous)
