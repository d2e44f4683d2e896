"""Conversion between Gymnasium's spaces and nests of specs."""

from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

ITEMS_KEY, ITEM_MASK_KEY = "items", "item_mask"
SEQUENCE_LENGTH = 64
MOST_ITEMS = 2**16

_ADVICE = {
    spaces.Graph: "a Dict of a Sequence of node features and a Sequence of edges (both "
    "ends and the edge's features), or a padded Box of nodes and an adjacency matrix",
    spaces.OneOf: "a Dict of a Discrete that says which alternative holds and an entry "
    "for each alternative, filled with any valid value when it is not the one",
}


def spec_from_space(
    space: spaces.Space, max_sequence_length: int = SEQUENCE_LENGTH
) -> Nest:
    """The nest of specs for a Gymnasium space: dicts for `Dict`, tuples for `Tuple`.

    The keys of a `Dict` become strings. A `Sequence` or a `Text` becomes a dict of
    "items", each leaf of which has a leading axis L, and a bool "item_mask" [L] that
    is false for padding. A character is its index in the sorted character set.

    Args:
        space: Any space except a `Graph`, a `OneOf` or a custom class.
        max_sequence_length: L for a `Sequence`. For a `Text` it is its `max_length`.
    """
    if isinstance(space, spaces.Dict):
        if len(set(map(str, space.spaces))) < len(space.spaces):
            raise SestetError(f"The keys {list(space)} must differ as strings too.")
        return {
            str(key): spec_from_space(child, max_sequence_length)
            for key, child in space.spaces.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(spec_from_space(x, max_sequence_length) for x in space.spaces)
    if isinstance(space, spaces.Sequence):
        item = spec_from_space(space.feature_space, max_sequence_length)
        return _padded(item, max_sequence_length)
    if isinstance(space, spaces.Text):
        character = Spec((), tf.int32, 0, len(space.character_set) - 1, True)
        return _padded(character, space.max_length)
    if isinstance(space, spaces.Box):
        return Spec(space.shape, space.dtype, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return Spec((), space.dtype, space.start, space.start + (space.n - 1), True)
    if isinstance(space, spaces.MultiDiscrete):
        last = space.start + (space.nvec - 1)
        return Spec(space.shape, space.dtype, space.start, last, True)
    if isinstance(space, spaces.MultiBinary):
        return Spec(space.shape, space.dtype, 0, 1, True)
    form = next(
        (advice for kind, advice in _ADVICE.items() if isinstance(space, kind)),
        "Box, Discrete, MultiDiscrete or MultiBinary, in any nest of Dict and Tuple",
    )
    raise SestetError(
        f"A {type(space).__name__} space has no fixed shape. Wrap the environment so "
        f"that it uses {form}."
    )


def _padded(item: Nest, length: int) -> dict[str, Nest]:
    if not 1 <= length <= MOST_ITEMS:
        raise SestetError(
            f"A Sequence or a Text is padded to between 1 and {MOST_ITEMS:,} items, "
            f"not {length:,}."
        )
    items = tf.nest.map_structure(
        lambda x: Spec(
            (length, *x.shape), x.dtype, x.minimum, x.maximum, x.categorical
        ),
        item,
    )
    return {ITEMS_KEY: items, ITEM_MASK_KEY: Spec([length], tf.bool)}


def action_spec_from_space(space: spaces.Space) -> Nest:
    """`spec_from_space`, for a space that an agent has to choose from."""
    if isinstance(space, spaces.Sequence | spaces.Text):
        raise SestetError(
            f"A {type(space).__name__} space has no fixed shape, so it cannot be an "
            "action. Wrap the environment so that it takes a MultiDiscrete or a Box of "
            "the greatest length, with a value that means the end."
        )
    if isinstance(space, spaces.Dict):
        children = list(space.values())
    else:
        children = list(space) if isinstance(space, spaces.Tuple) else []
    for child in children:
        action_spec_from_space(child)
    return spec_from_space(space)


def space_from_spec(spec: Nest) -> spaces.Space:
    """The Gymnasium space for a nest of specs."""
    if isinstance(spec, dict):
        return spaces.Dict({key: space_from_spec(leaf) for key, leaf in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([space_from_spec(leaf) for leaf in spec])
    dtype, low, high = spec.dtype.as_numpy_dtype, spec.minimum, spec.maximum
    if not spec.categorical:
        return spaces.Box(low.copy(), high.copy(), spec.shape, dtype)
    counts = high.astype(np.int64) - low + 1
    if not spec.shape:
        return spaces.Discrete(int(counts), start=int(low), dtype=dtype)
    if dtype == np.int8 and np.all(low == 0) and np.all(high == 1):
        return spaces.MultiBinary(spec.shape[0] if len(spec.shape) == 1 else spec.shape)
    return spaces.MultiDiscrete(counts, dtype=dtype, start=low.copy())


def as_specs(description: Any, name: str) -> Nest:
    """`Spec`s from a Gymnasium space, or from a nest of `Spec`s or `TensorSpec`s."""
    if isinstance(description, spaces.Space):
        return spec_from_space(description)

    def convert(leaf: Any) -> Spec:
        if isinstance(leaf, tf.TensorSpec):
            return Spec(leaf.shape, leaf.dtype)
        if not isinstance(leaf, Spec):
            raise SestetError(
                f"{name} must be a nest of utils.Spec, but holds {leaf!r}."
            )
        return leaf

    return tf.nest.map_structure(convert, description)
