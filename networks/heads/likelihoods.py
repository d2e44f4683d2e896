"""How likely an action is, after a sample has been squashed, clipped and rounded."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from sestet.networks.actions import ActionCodec, ContinuousLeaf
from sestet.utils import distributions
from sestet.utils.nests import Nest

tfb, tfd = tfp.bijectors, tfp.distributions

_MARGIN = 1e-6  # About where a float32 tanh becomes 1.


def log_tanh_slope(x: tf.Tensor) -> tf.Tensor:
    """log(1 - tanh(x)^2), finite for any x."""
    return 2.0 * (math.log(2.0) - x - tf.nn.softplus(-2.0 * x))


def to_sample(
    leaf: ContinuousLeaf, kind: str, code: tf.Tensor, margin: float = _MARGIN
) -> tf.Tensor:
    """The sample for a code. A code on an unreachable bound moves `margin` inside."""
    if kind == "normal":
        return code
    inside = tf.clip_by_value(code, margin - 1, 1 - margin)
    if kind == "beta":
        return (inside + 1) / 2
    return tf.where(leaf.bounded, 0.5 * tf.math.log((1 + inside) / (1 - inside)), code)


def _tails(base: Any, sample: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The probabilities below and above `sample`, each precise where it is small."""
    if not isinstance(base, tfd.Normal):
        below = tf.cast(base.cdf(sample), tf.float64)
        return below, 1 - below
    z = tf.cast((sample - base.loc) / (math.sqrt(2.0) * base.scale), tf.float64)
    return 0.5 * tf.math.erfc(-z), 0.5 * tf.math.erfc(z)


def log_prob(
    leaf: ContinuousLeaf, kind: str, distribution: Any, action: tf.Tensor
) -> tf.Tensor:
    """The log-density [N] of one leaf, in the units of the action.

    For an integer action, or an action on a bound that samples are clipped to, it is a
    log-probability instead.
    """
    base, code = distributions.base_distribution(distribution), leaf.encode(action)
    radius = np.where(leaf.radius > 0, leaf.radius, np.float32(1))
    sample, values = to_sample(leaf, kind, code), tf.cast(action, tf.float32)
    lowest, highest = values <= leaf.low, values >= leaf.high
    if not isinstance(base, tfd.Normal | tfd.Beta | tfd.Uniform):
        # A user's own distribution, of which only the joint density is known.
        return distribution.log_prob(sample) - np.log(radius).sum()
    if leaf.spec.dtype.is_integer:
        edges = (to_sample(leaf, kind, code + x / radius) for x in (-0.5, 0.5))
        (below, _), (upto, _) = (_tails(base, edge) for edge in edges)
        mass = tf.where(highest, tf.ones_like(upto), upto)
        mass -= tf.where(lowest, tf.zeros_like(below), below)
        logs = tf.cast(tf.math.log(tf.maximum(mass, 0.0)), tf.float32)
    else:
        logs = base.log_prob(sample) - np.log(radius)
        if kind == "squashed_normal":
            logs -= log_tanh_slope(sample) * np.float32(leaf.bounded)
        if kind == "beta":
            logs -= math.log(2.0)
        else:
            below, above = _tails(base, sample)
            mass = tf.cast(tf.math.log(tf.where(lowest, below, above)), tf.float32)
            logs = tf.where(lowest | highest, mass, logs)
    logs = tf.where(lowest & highest, 0.0, logs)
    outside = (action < leaf.spec.minimum) | (action > leaf.spec.maximum)
    logs = tf.where(outside, -np.inf, logs)
    return tf.reduce_sum(tf.reshape(logs, [-1, leaf.size]), 1)


def in_action_units(leaf: ContinuousLeaf, kind: str, distribution: Any) -> Any:
    """Maps a distribution from samples to actions, before clipping or rounding."""
    radius = np.where(leaf.radius > 0, leaf.radius, np.float32(1e-30))
    base, rank = distributions.base_distribution(distribution), len(leaf.spec.shape)
    if kind == "normal" and isinstance(base, tfd.Normal):
        normal = tfd.Normal(leaf.center + radius * base.loc, radius * base.scale)
        return tfd.Independent(normal, rank) if rank else normal
    steps = [tfb.Shift(leaf.center), tfb.Scale(radius)]
    if kind == "beta":
        steps += [tfb.Shift(-1.0), tfb.Scale(2.0)]
    elif kind == "squashed_normal":
        bounded = leaf.bounded
        squash = tfb.Inline(
            lambda x: tf.where(bounded, tf.tanh(x), x),
            lambda code: to_sample(leaf, kind, code),
            forward_log_det_jacobian_fn=lambda x: (
                log_tanh_slope(x) * np.float32(bounded)
            ),
            forward_min_event_ndims=0,
        )
        steps.append(squash)
    return tfd.TransformedDistribution(distribution, tfb.Chain(steps))


def over_choices(
    codec: ActionCodec, likelihood: Callable[[Nest], tf.Tensor], like: tf.Tensor
) -> Any:
    """A categorical [N] over choices, from `likelihood`; `like` gives the size N."""

    def score(choice: tf.Tensor) -> tf.Tensor:
        choices = tf.fill(tf.shape(like)[:1], choice)
        return likelihood(codec.decode(codec.from_parts(None, choices)))

    logs = tf.map_fn(score, tf.range(codec.num_choices), fn_output_signature=tf.float32)
    return tfd.Categorical(tf.transpose(logs))
