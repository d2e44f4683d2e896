"""Checks of the values of observations whose shapes are already right."""

import numpy as np
import tensorflow as tf

from sestet.utils import masks, nests, specs
from sestet.utils.nests import Nest


def value_faults(observation: Nest, observation_spec: Nest) -> dict[str, tf.Tensor]:
    """Error messages and flags for non-finite numbers and out-of-range labels."""
    faults = {}
    for path, leaf in nests.flatten_with_paths(observation):
        if leaf.dtype.is_floating:
            finite = tf.reduce_all(tf.abs(leaf) < np.inf)  # LiteRT has no `is_finite`.
            where = nests.path_name("observation", path)
            faults[f"{where} is NaN or infinite"] = ~finite
    spec, labels = map(masks.without_mask, (observation_spec, observation))
    return faults | specs.out_of_bounds(spec, labels, "observation", labels_only=True)


def observation_faults(
    observation: Nest, observation_spec: Nest, action_spec: Nest
) -> dict[str, tf.Tensor]:
    """All error messages for acting on a batch [B], each with whether it applies.

    Pass the result to `errors.raise_first` or `errors.assert_none`.
    """
    empty = masks.empty_masks(observation, action_spec)
    return empty | value_faults(observation, observation_spec)
