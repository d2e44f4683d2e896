"""Conversion between Gymnasium's spaces and nests of specs."""

import numpy as np
from gymnasium import spaces

from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec


def spec_from_space(space: spaces.Space) -> Nest:
    """The nest of specs for a Gymnasium space: dicts for `Dict`, tuples for `Tuple`."""
    if isinstance(space, spaces.Dict):
        return {key: spec_from_space(child) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(spec_from_space(child) for child in space.spaces)
    if isinstance(space, spaces.Box):
        return Spec(space.shape, space.dtype, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return Spec((), space.dtype, space.start, space.start + (space.n - 1), True)
    if isinstance(space, spaces.MultiDiscrete):
        last = space.start + (space.nvec - 1)
        return Spec(space.shape, space.dtype, space.start, last, True)
    if isinstance(space, spaces.MultiBinary):
        return Spec(space.shape, space.dtype, 0, 1, True)
    raise SestetError(
        f"The space {space} has no fixed shape. Wrap the environment so that it uses "
        "Box, Discrete, MultiDiscrete or MultiBinary, in any nest of Dict and Tuple."
    )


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
