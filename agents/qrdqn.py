"""Deep Q-learning on quantiles of the return (Dabney et al., 2018)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DQN
from sestet.utils import Metrics, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class QRDQN(DQN):
    """DQN on quantiles, which need no limits on the return. It has all DQN's settings.

    Attributes:
        num_quantiles: The number N of quantiles, at the levels (i + 0.5) / N.
        huber_param: The error at which the quantile loss turns from quadratic to
            linear; 0 for exact quantiles.
    """

    num_quantiles: settings.Size = 32
    huber_param: settings.NonNegative = 1.0

    def make_critics(self, **changes: Any) -> networks.Critics:
        return super().make_critics(atoms=self.num_quantiles, **changes)

    def expected_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, -1)

    def loss(self, steps: blocks.Steps) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        features = steps.features(self.trunk, training=True)
        quantiles, values = self.look_ahead(steps)
        after = tf.gather(quantiles, tf.argmax(values, -1), batch_dims=1)
        targets = steps.reward[:, None] + steps.discount[:, None] * after
        losses, metrics = self.critics.quantile_loss(
            features, steps.action, targets, self.huber_param
        )
        return steps.mean(losses), metrics, losses
