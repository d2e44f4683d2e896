"""Deep Q-learning on a categorical distribution of returns (Bellemare et al., 2017)."""

import dataclasses
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import DQN, DataRequest
from sestet.utils import Metrics, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class C51(DQN):
    """DQN on a distribution of returns over fixed atoms. It has all DQN's settings.

    Attributes:
        num_atoms: The number of atoms, evenly spaced from `min_value` to `max_value`.
        min_value: The lowest atom. Lower discounted returns are clipped to it.
        max_value: The highest atom. Higher discounted returns are clipped to it.
    """

    num_atoms: settings.Size = 51
    min_value: settings.Number = -100.0
    max_value: settings.Number = 100.0

    def make_critics(self, **changes: Any) -> networks.Critics:
        if self.num_atoms < 2:
            settings.refuse(self, "num_atoms", "at least 2")
        if self.max_value <= self.min_value:
            settings.refuse(self, "max_value", f"above min_value, {self.min_value}")
        return super().make_critics(atoms=self.num_atoms, **changes)

    @property
    def data_request(self) -> DataRequest:
        warning = (
            f"Returns lie outside C51's support of {self.min_value:g} to "
            f"{self.max_value:g}, and C51 cannot tell such returns apart. Change "
            "C51.min_value and C51.max_value, or set C51.normalize_rewards=True."
        )
        alarms = {"outside_support": (0.002, warning)}
        return dataclasses.replace(super().data_request, alarms=alarms)

    def _atoms(self) -> np.ndarray:
        return np.linspace(
            self.min_value, self.max_value, self.num_atoms, dtype=np.float32
        )

    def expected_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self._atoms(), -1)

    def loss(self, steps: blocks.Steps) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        features = steps.features(self.trunk, training=True)
        logits, atoms = self.critics(features, training=True)[0], self._atoms()
        after, values = self.look_ahead(steps)
        choice = self.codec.choice(self.codec.encode(steps.action))
        losses = ops.categorical_double_q_learning(
            atoms, logits, choice, steps.reward, steps.discount, atoms, after, values
        )
        best = tf.gather(after, tf.argmax(values, -1), batch_dims=1)
        targets = steps.reward + steps.discount * self.expected_values(best)
        metrics = {
            "q": tf.reduce_mean(self.expected_values(logits)),
            "outside_support": self._share_outside(targets),
        }
        return steps.mean(losses), metrics, losses

    def _share_outside(self, targets: tf.Tensor) -> tf.Tensor:
        inside = tf.clip_by_value(targets, self.min_value, self.max_value)
        slack = 1e-3 * (self.max_value - self.min_value)
        return tf.reduce_mean(tf.cast(tf.abs(targets - inside) > slack, tf.float32))
