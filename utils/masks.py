"""Which action leaves are discrete, and which actions an observation allows."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest, Path
from sestet.utils.specs import Spec

MASK_KEY = "action_mask"

# An integer Box action with more values per entry is continuous, and rounded.
_MOST_BOX_CHOICES = 64


def choice_counts(spec: Spec) -> np.ndarray | None:
    """How many values each entry of an action leaf has, or None if it is continuous."""
    if spec.dtype.is_floating:
        return None
    counts = spec.maximum.astype(np.float64).ravel() - spec.minimum.ravel() + 1
    if spec.categorical or counts.max() <= _MOST_BOX_CHOICES:
        return counts.astype(np.int32)
    return None


def without_mask(observation: Nest) -> Nest:
    """An observation, or its spec, with any mask left out."""
    if not isinstance(observation, Mapping):
        return observation
    return {key: part for key, part in observation.items() if key != MASK_KEY}


def _mask_leaves(observation: Nest, path: Path) -> list[Nest]:
    """The mask of the action leaf at `path`: no leaves, one, or one for each entry."""
    if not isinstance(observation, Mapping):
        return []
    mask = nests.at_path(observation, (MASK_KEY, *path))
    return [] if mask is None else tf.nest.flatten(mask)


def check_mask_spec(observation_spec: Nest, action_spec: Nest) -> None:
    """Raises an error if the observation has a mask that does not fit the actions."""
    leaves = nests.flatten_with_paths(action_spec)
    masks = nests.at_path(observation_spec, (MASK_KEY,))
    if masks is None:
        return
    for mask_path, _ in nests.flatten_with_paths(masks):
        if not any(mask_path[: len(path)] == path for path, _ in leaves):
            raise SestetError(
                f"{nests.path_name('observation/' + MASK_KEY, mask_path)} matches no "
                "action. The mask must mirror the action nest, whose leaves are "
                f"{[nests.path_name('action', path) for path, _ in leaves]}."
            )
    for path, spec in leaves:
        counts, mask = choice_counts(spec), _mask_leaves(observation_spec, path)
        size = sum(math.prod(leaf.shape) for leaf in mask)
        if mask and counts is None and spec.dtype.is_integer:
            raise SestetError(
                f"{nests.path_name('action', path)} has more than {_MOST_BOX_CHOICES} "
                "values an entry, so it is rounded from a real number and cannot be "
                "masked. Make it Discrete or MultiDiscrete."
            )
        if mask and counts is not None and size != counts.sum():
            raise SestetError(
                f"{nests.path_name('observation/' + MASK_KEY, path)}: expected "
                f"{counts.sum()} flags, one for each value of each entry of "
                f"{nests.path_name('action', path)}, got {size}."
            )


def allowed_values(observation: Nest, path: Path, spec: Spec) -> tf.Tensor | None:
    """[N, entries, most values] bool for the leaf at `path`; None if unmasked."""
    counts, leaves = choice_counts(spec), _mask_leaves(observation, path)
    if counts is None or not leaves:
        return None
    rows = [tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in leaves]
    flags = tf.not_equal(tf.concat([tf.cast(row, tf.float32) for row in rows], 1), 0)
    if np.all(counts == counts[0]):
        return tf.reshape(flags, [-1, len(counts), counts[0]])
    values = np.arange(counts.max())
    exists = values < counts[:, None]
    positions = (np.cumsum(counts) - counts)[:, None] + values * exists
    return tf.gather(flags, positions, axis=1) & exists


def empty_masks(observation: Nest, action_spec: Nest) -> dict[str, tf.Tensor]:
    """For each mask of a batch [N], an error message and whether any mask is empty."""
    faults = {}
    for path, spec in nests.flatten_with_paths(action_spec):
        allowed = allowed_values(observation, path, spec)
        if allowed is not None:
            where = nests.path_name("observation/" + MASK_KEY, path)
            complaint = f"{where} allows no action, in an episode that has not ended"
            faults[complaint] = ~tf.reduce_all(tf.reduce_any(allowed, -1))
    return faults


def _random_leaf(
    observation: Nest, path: Path, spec: Spec, size: int, seed: tf.Tensor
) -> tf.Tensor:
    shape, counts = [size, *spec.shape], choice_counts(spec)
    if counts is None:
        low, high = (np.asarray(x, np.float32) for x in (spec.minimum, spec.maximum))
        bounded = np.isfinite(low) & np.isfinite(high)
        within = seeds.random_uniform(seed, shape, *np.where(bounded, [low, high], 0))
        beyond = tf.clip_by_value(seeds.random_normal(seed, shape), low, high)
        drawn = tf.where(bounded, within, beyond)
        return tf.cast(drawn if spec.dtype.is_floating else tf.round(drawn), spec.dtype)
    allowed = allowed_values(observation, path, spec)
    if allowed is None:
        allowed = np.arange(counts.max()) < counts[:, None]
    noise = seeds.random_uniform(seed, [size, len(counts), int(counts.max())])
    index = tf.reshape(tf.argmax(tf.where(allowed, noise, 0.0), -1), shape)
    return tf.cast(index + spec.minimum.astype(np.int64), spec.dtype)


def random_action(action_spec: Nest, observation: Nest, seed: tf.Tensor) -> Nest:
    """Actions [B], uniform over those that are allowed; normal where unbounded."""
    size = tf.nest.flatten(observation)[0].shape[0]
    leaves = [
        _random_leaf(observation, path, spec, size, seeds.fold_seed(seed, i))
        for i, (path, spec) in enumerate(nests.flatten_with_paths(action_spec))
    ]
    return tf.nest.pack_sequence_as(action_spec, leaves)
