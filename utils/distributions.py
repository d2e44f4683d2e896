"""Nests of TFP distributions: log-probability, entropy, KL, sample and mode."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

tfd = tfp.distributions


def base_distribution(distribution: Any) -> Any:
    """The distribution inside any `Independent` wrappers."""
    while isinstance(distribution, tfd.Independent):
        distribution = distribution.distribution
    return distribution


def _sum_leaves(nest: Nest, terms: Sequence[tf.Tensor], name: str) -> tf.Tensor:
    """Adds one term for each leaf, refusing shapes that would broadcast."""
    paths = [nests.path_name(name, path) for path, _ in nests.flatten_with_paths(nest)]
    if not terms:
        raise SestetError(f"{name} has no leaves.")
    for path, term in zip(paths, terms, strict=True):
        if not term.shape.is_compatible_with(terms[0].shape):
            raise SestetError(
                f"{path}: expected the batch shape {terms[0].shape} that {paths[0]} "
                f"has, got {term.shape}. Wrap event axes in tfd.Independent."
            )
    return tf.add_n(terms)


def compute_log_probability(distributions: Nest, actions: Nest) -> tf.Tensor:
    """The log-probability of `actions`, summed over leaves.

    A distribution may be broadcast over leading axes of its action, but no axis of
    size 1 is stretched. Categoricals accept whole-number floats, and give -inf for
    a value that they do not have.
    """
    nests.assert_same_structure(distributions, actions, "actions")
    terms = []
    for (path, distribution), action in zip(
        nests.flatten_with_paths(distributions), tf.nest.flatten(actions), strict=True
    ):
        # With an integer hint, an array of fractions would be cut to whole numbers.
        hint = distribution.dtype if distribution.dtype.is_floating else None
        action = tf.convert_to_tensor(action, dtype_hint=hint)
        shape = distribution.batch_shape.concatenate(distribution.event_shape)
        if shape.rank and action.shape.rank is not None:
            outer = max(action.shape.rank - shape.rank, 0)
            if not action.shape[outer:].is_compatible_with(shape):
                raise SestetError(
                    f"{nests.path_name('actions', path)}: expected a shape that ends "
                    f"in {shape}, got {action.shape}."
                )
        terms.append(_log_prob(distribution, action))
    return _sum_leaves(distributions, terms, "distributions")


def _log_prob(distribution: Any, value: tf.Tensor) -> tf.Tensor:
    base = base_distribution(distribution)
    if type(base) is not tfd.Categorical:
        return distribution.log_prob(tf.cast(value, distribution.dtype))
    # TFP's fused cross-entropy has no second derivative in a graph.
    logits = tf.nn.log_softmax(base.logits_parameter())
    value = tf.cast(value, tf.float32 if value.dtype.is_floating else tf.int32)
    values = tf.cast(tf.range(nests.shape_of(logits)[-1]), value.dtype)
    chosen = tf.equal(value[..., None], values)
    log_probs = tf.reduce_sum(tf.where(chosen, logits, tf.zeros([], logits.dtype)), -1)
    impossible = tf.constant(-math.inf, logits.dtype)
    log_probs = tf.where(tf.reduce_any(chosen, -1), log_probs, impossible)
    return tf.reduce_sum(log_probs, list(range(-distribution.event_shape.rank, 0)))


def nested_entropy(distributions: Nest) -> tf.Tensor:
    """The entropy, summed over leaves, with the leaves' common batch shape."""
    terms = [leaf.entropy() for leaf in tf.nest.flatten(distributions)]
    return _sum_leaves(distributions, terms, "distributions")


def nested_kl_divergence(p: Nest, q: Nest, outer_dims: Sequence[int] = ()) -> tf.Tensor:
    """KL(p || q) of each pair of leaves, summed over other axes and then leaves.

    Args:
        p: A nest of distributions.
        q: A nest of the same structure.
        outer_dims: The indices of the axes to keep, such as (0, 1) for [T, B].
    """
    nests.assert_same_structure(p, q, "q")
    terms = []
    for (path, p_leaf), q_leaf in zip(
        nests.flatten_with_paths(p), tf.nest.flatten(q), strict=True
    ):
        where = nests.path_name("q", path)
        if not p_leaf.batch_shape.is_compatible_with(q_leaf.batch_shape):
            raise SestetError(
                f"{where}: expected the batch shape {p_leaf.batch_shape} of p, "
                f"got {q_leaf.batch_shape}."
            )
        kl = tfd.kl_divergence(p_leaf, q_leaf)
        axes = range(kl.shape.rank)
        if any(axis not in axes for axis in outer_dims):
            raise SestetError(
                f"outer_dims {tuple(outer_dims)} are not all axes of {where}, whose "
                f"batch shape is {kl.shape}."
            )
        terms.append(tf.reduce_sum(kl, [a for a in axes if a not in outer_dims]))
    return _sum_leaves(p, terms, "p")


def nested_sample(distributions: Nest, seed: seeds.Seed) -> Nest:
    """One sample of each leaf; reparameterised where the distribution allows.

    Normal and categorical leaves give the same draws eagerly and under XLA.
    """
    leaves = tf.nest.flatten(distributions)
    leaf_seeds = seeds.split_seed(seed, len(leaves)) if len(leaves) > 1 else [seed]
    samples = [
        _sample(leaf, key) for leaf, key in zip(leaves, leaf_seeds, strict=False)
    ]
    return tf.nest.pack_sequence_as(distributions, samples)


def _sample(distribution: Any, seed: seeds.Seed) -> tf.Tensor:
    base = base_distribution(distribution)
    if type(base) is tfd.Categorical:
        return tf.cast(
            seeds.random_categorical(seed, base.logits_parameter()), base.dtype
        )
    if type(base) is tfd.Normal:
        mean = base.mean()
        noise = seeds.random_normal(seed, nests.shape_of(mean))
        return mean + base.scale * tf.cast(noise, base.dtype)
    return distribution.sample(seed=seeds.make_seed(seed))


def nested_mode(distributions: Nest) -> Nest:
    """The mode of each leaf; for a transformed leaf, the image of its base's mode.

    Where TFP knows no mode, the mean is used.
    """
    return tf.nest.map_structure(_mode, distributions)


def _mode(distribution: Any) -> tf.Tensor:
    base = base_distribution(distribution)
    if isinstance(base, tfd.TransformedDistribution):
        return base.bijector.forward(_mode(base.distribution))
    try:
        return base.mode()
    except NotImplementedError:  # A mixture, for example, has no mode.
        return base.mean()
