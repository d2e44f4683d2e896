"""Checked conversion between Python environments' values and flat batches."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet.utils import nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

Leaves = list[np.ndarray]


class Leaf:
    """One array of an observation or an action, for a batch of environments."""

    def __init__(self, name: str, spec: Spec, num_envs: int) -> None:
        self.name = name
        self.spec = spec
        self.shape = spec.shape
        self.batch_shape = (num_envs, *spec.shape)
        self.dtype = np.dtype(spec.dtype.as_numpy_dtype)
        self.floating = self.dtype.kind == "f"
        self._low, self._high = spec.minimum, spec.maximum
        if self.floating:  # Finite bounds make the range check catch infinities too.
            largest = np.finfo(self.dtype).max
            self._low = np.maximum(self._low, -largest)
            self._high = np.minimum(self._high, largest)
        self._plain_types = (int, np.float32) if self.floating else (bool, np.bool_)

    def convert(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        """`value` as an array of `shape` and this leaf's dtype, losing no data."""
        try:
            array = np.asarray(value)
        except (TypeError, ValueError):
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise SestetError(
                f"{self.name}: expected numbers of shape {shape}, "
                f"got {reprlib.repr(value)}."
            )
        if array.shape != shape:
            raise SestetError(
                f"{self.name}: expected shape {shape}, got {array.shape}."
            )
        if array.dtype == self.dtype:
            return array
        with np.errstate(invalid="ignore", over="ignore"):
            result = array.astype(self.dtype)
        if not self.floating and not np.array_equal(result, array):
            raise SestetError(
                f"{self.name}: expected values that {self.dtype} holds, "
                f"got {array[result != array].flat[0]}."
            )
        return result

    def scalar(self, value: Any) -> Any:
        """One reward or flag, which may be wrapped in a list or an array."""
        if type(value) in self._plain_types:
            return value
        if isinstance(value, list | np.ndarray) and np.size(value) == 1:
            value = np.ravel(value)[0]
        return self.convert(value, ())

    def require_finite(self, batch: np.ndarray) -> None:
        """Raises if a batch of floats holds a NaN or an infinity."""
        # The sum of squares is quick, but may overflow, so `_refuse` checks exactly.
        if not math.isfinite(np.vdot(batch, batch)):
            self._refuse(batch, ~np.isfinite(batch), "finite numbers")

    def require_in_bounds(self, batch: np.ndarray) -> None:
        """Raises if a batch holds a value that is outside the spec."""
        inside = (batch >= self._low) & (batch <= self._high)
        if np.count_nonzero(inside) != inside.size:
            self._refuse(batch, ~inside, f"a member of {self.spec}")

    def holds(self, batch: tf.Tensor) -> tf.Tensor:
        """In a graph: whether `require_in_bounds` would accept a batch."""
        if self.spec.dtype.is_bool:
            return tf.constant(True)
        return tf.reduce_all((batch >= self._low) & (batch <= self._high))

    def _refuse(self, batch: np.ndarray, bad: np.ndarray, expected: str) -> None:
        if bad.any():
            index, *position = np.argwhere(bad)[0].tolist()
            value = batch[index, *position]
            raise SestetError(
                f"{self.name}: expected {expected}, "
                f"got {'NaN' if np.isnan(value) else value}"
                f"{f' at {position}' if position else ''} in environment {index}."
            )


class Layout:
    """The leaves of a nest of specs, in the order of `tf.nest.flatten`.

    Attributes:
        leaves: A `Leaf` for each spec.
        pack: Builds the nest from a sequence of one value for each leaf.
    """

    def __init__(self, name: str, spec: Nest, num_envs: int, space: Any = None) -> None:
        """With a `space`, `pack` builds dicts with that space's keys, of any type."""
        self.leaves = [
            Leaf(nests.path_name(name, path), leaf, num_envs)
            for path, leaf in nests.flatten_with_paths(spec)
        ]
        self._name, self._spec, self._num_envs = name, spec, num_envs
        self._single = self.leaves[0] if isinstance(spec, Spec) else None
        self._is_its_rows = self._single and bool(spec.shape or spec.categorical)
        self._floats = [
            (i, leaf) for i, leaf in enumerate(self.leaves) if leaf.floating
        ]
        indices = tf.nest.pack_sequence_as(spec, range(len(self.leaves)))
        self.pack = _packer(_with_keys_of(space, indices))

    def flatten(self, value: Nest) -> list[Any]:
        """What `value` holds at each leaf; a list may stand for an array or a tuple."""
        return _flatten(self._spec, value, self._name)

    def empty(self) -> Leaves:
        """New arrays for a batch."""
        return [np.empty(leaf.batch_shape, leaf.dtype) for leaf in self.leaves]

    def write(self, batch: Leaves, index: int, value: Nest) -> None:
        """Copies one environment's value into `batch`, at `index`."""
        leaf = self._single
        if (
            leaf
            and type(value) is np.ndarray
            and value.shape == leaf.shape
            and (value.dtype is leaf.dtype)
        ):
            batch[0][index] = value
            return
        for leaf, rows, part in zip(
            self.leaves, batch, self.flatten(value), strict=True
        ):
            rows[index] = leaf.convert(part, leaf.shape)

    def copy(self, value: Nest) -> Leaves:
        """Copies a value that is already batched."""
        return [
            leaf.convert(part, leaf.batch_shape).copy()
            for leaf, part in zip(self.leaves, self.flatten(value), strict=True)
        ]

    def rows(self, batch: Leaves) -> Sequence[Nest] | np.ndarray:
        """Each environment's value, with the types that its space's samples have."""
        if self._is_its_rows:
            return batch[0]
        columns: list[Any] = [
            # A Box of shape () holds arrays, and a Discrete holds scalars.
            array
            if leaf.shape or leaf.spec.categorical
            else [array[index, ...] for index in range(self._num_envs)]
            for leaf, array in zip(self.leaves, batch, strict=True)
        ]
        if self._single:
            return columns[0]
        return [self.pack(row) for row in zip(*columns, strict=True)]

    def members(self, batch: Leaves) -> Leaves:
        """A copy of `batch`, checked to hold only members of the space."""
        copies = []
        for leaf, array in zip(self.leaves, batch, strict=True):
            if (
                type(array) is not np.ndarray
                or array.dtype is not leaf.dtype
                or array.shape != leaf.batch_shape
            ):
                array = leaf.convert(array, leaf.batch_shape)
            leaf.require_in_bounds(array)
            copies.append(array.copy())
        return copies

    def require_finite(self, batch: Leaves) -> None:
        """Raises if any leaf holds a NaN or an infinity."""
        for index, leaf in self._floats:
            leaf.require_finite(batch[index])


def _with_keys_of(space: Any, nest: Nest) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _with_keys_of(x, nest[str(key)]) for key, x in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_with_keys_of, space, nest))
    return nest


def _packer(indices: Nest) -> Callable[[Sequence[Any]], Nest]:
    """A faster `tf.nest.pack_sequence_as` for a nest of indices: 1 us, not 8 us."""
    if isinstance(indices, dict):
        items = [(key, _packer(child)) for key, child in indices.items()]
        return lambda flat: {key: pack(flat) for key, pack in items}
    if isinstance(indices, tuple):
        packers = [_packer(child) for child in indices]
        return lambda flat: tuple([pack(flat) for pack in packers])
    return lambda flat: flat[indices]


def _flatten(spec: Nest, value: Nest, name: str) -> list[Any]:
    if isinstance(spec, Spec):
        return [value]
    keys: Sequence[Any]
    if isinstance(spec, dict):
        keys = sorted(spec)
        if not isinstance(value, Mapping):
            raise SestetError(
                f"{name}: expected a dict with keys {keys}, got {reprlib.repr(value)}."
            )
        if value.keys() != spec.keys():
            value = {str(key): part for key, part in value.items()}
        if value.keys() != spec.keys():
            nests.assert_same_structure(dict.fromkeys(spec), dict.fromkeys(value), name)
    else:
        keys = range(len(spec))
        sized = isinstance(value, tuple | list) or np.ndim(value) > 0
        if not sized or len(value) != len(spec):
            raise SestetError(
                f"{name}: expected a tuple of {len(spec)}, got {reprlib.repr(value)}."
            )
    return [
        leaf
        for key in keys
        for leaf in _flatten(spec[key], value[key], f"{name}/{key}")
    ]
