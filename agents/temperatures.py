"""Entropy temperatures that learn to meet a target, for SAC and SARSA."""

import dataclasses

import gin
import tensorflow as tf

from sestet.agents.optimization import Multiplier
from sestet.networks.actions import ActionCodec
from sestet.utils.checks import require
from sestet.utils.loops import Metrics


@gin.configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropySettings:
    """How much entropy a policy should keep.

    Attributes:
        continuous_target: Nats for each dimension, with the bounds scaled to [-1, 1].
        discrete_target: A fraction of the entropy of the uniform allowed choice.
        initial_temperature: The first weight of each kind's entropy.
        learning_rate: The rate of the temperatures, in log space; 0 fixes them.
    """

    continuous_target: float = -1.0
    discrete_target: float = 0.3
    initial_temperature: float = 0.1
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        require(self, "number", "continuous_target")
        require(self, "fraction", "discrete_target")
        require(self, "positive", "initial_temperature")
        require(self, "non-negative", "learning_rate")


class Temperatures(tf.Module):
    """One temperature for each kind of action, "continuous" and "discrete", in use."""

    def __init__(self, codec: ActionCodec, settings: EntropySettings) -> None:
        super().__init__()
        self.multipliers = {
            kind: Multiplier(settings.initial_temperature)
            for kind in ("continuous", "discrete")
            if getattr(codec, kind)
        }

    def bonus(self, entropies: dict[str, tf.Tensor]) -> tf.Tensor:
        """The entropies [N], weighted by constant temperatures and summed."""
        return tf.add_n(
            [tf.stop_gradient(self.multipliers[k]()) * h for k, h in entropies.items()]
        )

    def loss(
        self, entropies: dict[str, tf.Tensor], targets: dict[str, tf.Tensor | float]
    ) -> tuple[tf.Tensor, Metrics]:
        """A loss [N] that raises a temperature while its entropy is too low."""
        losses, metrics = [], {}
        for kind, entropy in entropies.items():
            multiplier = self.multipliers[kind]
            losses.append(
                multiplier.log_value * tf.stop_gradient(entropy - targets[kind])
            )
            metrics[f"{kind}_entropy"] = tf.reduce_mean(entropy)
            metrics[f"{kind}_temperature"] = multiplier()
        return tf.add_n(losses), metrics
