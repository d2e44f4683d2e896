"""The duals and KL constraints that MPO and V-MPO share."""

import dataclasses
from typing import Any, ClassVar

import gin
import tensorflow as tf
import tensorflow_probability as tfp

from sestet import ops
from sestet.blocks.optimizer import Multiplier
from sestet.networks.actions import ActionCodec, ContinuousLeaf, DiscreteLeaf
from sestet.utils import distributions, settings
from sestet.utils.nests import Nest
from sestet.utils.tracing.loops import Metrics

tfd = tfp.distributions


@gin.configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class KLBounds:
    """How far MPO and V-MPO may move from their target policy, in nats.

    Attributes:
        reweighting: The bound on the KL of the reweighted samples, which sets the
            temperature.
        mean: The bound on the KL from moving the means of normal distributions.
        spread: The bound on the KL from moving their standard deviations.
        discrete: The bound on the KL of the discrete part of the action.
        per_dimension: Whether `mean` and `spread` bound each dimension separately.
        learning_rate: The temperature's and multipliers' learning rate, in log space.
    """

    reweighting: settings.Positive = 0.1
    mean: settings.Positive = 0.01
    spread: settings.Positive = 1e-4
    discrete: settings.Positive = 0.01
    per_dimension: settings.Flag = False
    learning_rate: settings.NonNegative = 0.01

    def __post_init__(self) -> None:
        settings.check(self)


class TrustRegion(tf.Module):
    """Holds the temperature, and a multiplier for each bound that the action needs."""

    _CHECKPOINT_NAMES: ClassVar = {"_multipliers": ""}

    def __init__(self, codec: ActionCodec, bounds: KLBounds) -> None:
        super().__init__()
        self._codec, self._bounds = codec, bounds
        self._multipliers = {"temperature": Multiplier(1.0, bounds.learning_rate)}
        if codec.continuous:
            shape = [codec.continuous_size] if bounds.per_dimension else []
            self._multipliers["mean"] = Multiplier(1.0, bounds.learning_rate, shape)
            self._multipliers["spread"] = Multiplier(1.0, bounds.learning_rate, shape)
        if codec.discrete:
            self._multipliers["discrete"] = Multiplier(1.0, bounds.learning_rate)

    def temperature(self) -> ops.LagrangePenalty:
        """The temperature, with the bound on reweighting."""
        return ops.LagrangePenalty(
            self._multipliers["temperature"](), self._bounds.reweighting
        )

    def split(self, policy: Nest, target: Nest) -> dict[str, list[tuple[Any, Any]]]:
        """For each bound, pairs each leaf of `target` with what it is compared to.

        For "mean" that is the policy's mean with the target's scale, and for
        "spread" the reverse, each as a normal of batch shape [N, dimensions].
        """
        parts: dict[str, list[tuple[Any, Any]]] = {}
        olds = tf.nest.flatten(target)
        for (leaf, new), old in zip(self._codec.pair(policy), olds, strict=True):
            if isinstance(leaf, DiscreteLeaf):
                parts.setdefault("discrete", []).append((old, new))
                continue
            (mean, scale), (old_mean, old_scale) = _flat(new, leaf), _flat(old, leaf)
            old = tfd.Normal(old_mean, old_scale)
            parts.setdefault("mean", []).append((old, tfd.Normal(mean, old_scale)))
            parts.setdefault("spread", []).append((old, tfd.Normal(old_mean, scale)))
        return parts

    def continuous_log_probs(self, parts: dict[str, Any], sample: Nest) -> tf.Tensor:
        """The log-densities [S, N] of samples [S, N, ...], given `split`'s result.

        Means and standard deviations are fitted separately, each with the other held at
        the target's, so that a moving mean does not shrink the standard deviation.
        """
        samples = self._codec.pair(sample, ContinuousLeaf)
        return tf.add_n(
            [
                tf.reduce_sum(
                    fitted.log_prob(tf.reshape(x, [x.shape[0], -1, leaf.size])), -1
                )
                for name in ("mean", "spread")
                for (leaf, x), (_, fitted) in zip(samples, parts[name], strict=True)
            ]
        )

    def constraints(
        self, parts: dict[str, list[tuple[Any, Any]]]
    ) -> tuple[list[tuple[tf.Tensor, ops.LagrangePenalty]], Metrics]:
        """Each KL from the result of `split` with its penalty, and their metrics."""
        constraints, metrics = [], {"temperature": self._multipliers["temperature"]()}
        for name, pairs in parts.items():
            kls = [tfd.kl_divergence(old, new) for old, new in pairs]
            apart = self._bounds.per_dimension and name != "discrete"
            kl = tf.add_n(kls) if name == "discrete" else tf.concat(kls, 1)
            if name != "discrete" and not apart:
                kl = tf.reduce_sum(kl, 1)
            alpha, bound = self._multipliers[name](), getattr(self._bounds, name)
            constraints.append((kl, ops.LagrangePenalty(alpha, bound, apart)))
            metrics[f"kl_{name}"] = tf.reduce_mean(kl)
            metrics[f"alpha_{name}"] = tf.reduce_mean(alpha)
        return constraints, metrics


def _flat(distribution: Any, leaf: ContinuousLeaf) -> list[tf.Tensor]:
    normal = distributions.base_distribution(distribution)
    return [tf.reshape(x, [-1, leaf.size]) for x in (normal.loc, normal.scale)]
