"""Bounded specs, and checks of tensors against them."""

import copy
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils import nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


class Spec:
    """The shape, dtype and inclusive bounds of one leaf, without batch axes.

    Attributes:
        shape: A tuple of integers.
        dtype: A `tf.DType`.
        minimum: An array of `shape`; the dtype's lowest value (or -inf) if not given.
        maximum: An array of `shape`; the dtype's highest value (or inf) if not given.
        categorical: Whether the integers are labels (`Discrete`, `MultiDiscrete`,
            `MultiBinary`) and not quantities (`Box`).
        stacked: Whether the first axis holds the latest frames, oldest first. It only
            tells a replay buffer how to save room, so comparisons ignore it.
        offered_state: In a player's observation, the spec of a global state that an
            agent may take as `privileged`; or None. Comparisons ignore it too.
    """

    offered_state: Nest = None

    def __init__(
        self,
        shape: Any,
        dtype: Any = tf.float32,
        minimum: Any = None,
        maximum: Any = None,
        categorical: bool = False,
        stacked: bool = False,
    ) -> None:
        self.shape: tuple[int, ...] = tuple(int(size) for size in shape)
        self.dtype: tf.DType = tf.as_dtype(dtype)
        self.categorical, self.stacked = categorical, stacked
        if stacked and not self.shape:
            raise SestetError("A stacked spec needs an axis for its frames.")
        if categorical and (
            self.dtype.is_floating or minimum is None or maximum is None
        ):
            raise SestetError(
                "A categorical spec needs an integer dtype and both bounds."
            )
        if self.dtype.is_floating:
            lowest, highest = -np.inf, np.inf
        elif self.dtype.is_bool:
            lowest, highest = False, True
        else:
            lowest, highest = self.dtype.min, self.dtype.max
        self.minimum = self._bound(lowest if minimum is None else minimum)
        self.maximum = self._bound(highest if maximum is None else maximum)
        if np.any(self.minimum > self.maximum):
            raise SestetError(f"The minimum exceeds the maximum in {self}.")

    def _bound(self, value: Any) -> np.ndarray:
        return np.broadcast_to(np.array(value, self.dtype.as_numpy_dtype), self.shape)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spec)
            and (self.dtype, self.categorical) == (other.dtype, other.categorical)
            and np.array_equal(self.minimum, other.minimum)
            and np.array_equal(self.maximum, other.maximum)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.categorical))

    def __repr__(self) -> str:
        return (
            f"Spec({self.shape}, {self.dtype.name!r}, {brief(self.minimum)}, "
            f"{brief(self.maximum)}{', categorical=True' if self.categorical else ''})"
        )


def offering(observation_spec: Nest, state_spec: Nest) -> Nest:
    """A copy of a player's observation spec, with that `offered_state`."""
    copies = tf.nest.map_structure(copy.copy, observation_spec)
    for leaf in tf.nest.flatten(copies):
        leaf.offered_state = state_spec
    return copies


def offered_state(observation_spec: Nest) -> Nest:
    """The spec of the global state that an observation spec offers, or None."""
    found = (x.offered_state for x in tf.nest.flatten(observation_spec))
    return next((x for x in found if x is not None), None)


def brief(bound: np.ndarray) -> Any:
    """A bound as one number if all its entries are equal, otherwise as lists."""
    return bound.flat[0].item() if np.unique(bound).size == 1 else bound.tolist()


def to_record(spec: Spec | tf.TensorSpec) -> dict[str, Any]:
    """The spec's constructor arguments, in JSON's types."""
    record: dict[str, Any] = {"shape": list(spec.shape), "dtype": spec.dtype.name}
    if isinstance(spec, Spec):
        record |= {"minimum": brief(spec.minimum), "maximum": brief(spec.maximum)}
        record["categorical"] = spec.categorical
    return record


def out_of_bounds(
    specs: Nest, values: Nest, name: str, labels_only: bool = False
) -> dict[str, tf.Tensor]:
    """Error messages, each with whether a leaf (or only a label) is out of bounds."""
    faults = {}
    for (path, spec), leaf in zip(
        nests.flatten_with_paths(specs), tf.nest.flatten(values), strict=True
    ):
        if not spec.dtype.is_bool and (spec.categorical or not labels_only):
            inside = tf.reduce_all((leaf >= spec.minimum) & (leaf <= spec.maximum))
            faults[f"{nests.path_name(name, path)} is outside {spec}"] = ~inside
    return faults


def zeros(specs: Nest, *outer_shape: Any) -> Nest:
    """Zeros for a nest of specs, with leading axes `outer_shape`."""
    return tf.nest.map_structure(
        lambda spec: tf.zeros([*outer_shape, *spec.shape], spec.dtype), specs
    )


def tensor_specs(specs: Nest, *outer_shape: int | None) -> Nest:
    """`tf.TensorSpec`s for a nest of specs, with leading axes `outer_shape`."""
    return tf.nest.map_structure(
        lambda spec: tf.TensorSpec([*outer_shape, *spec.shape], spec.dtype), specs
    )


def specs_of(tensors: Nest, outer_rank: int = 1) -> Nest:
    """The `tf.TensorSpec`s of tensors, without their leading axes."""
    return tf.nest.map_structure(
        lambda leaf: tf.TensorSpec(leaf.shape[outer_rank:], leaf.dtype), tensors
    )


def get_outer_rank(tensors: Nest, specs: Nest, name: str = "tensors") -> int:
    """How many leading batch or time axes a nest has beyond its spec.

    Args:
        tensors: A nest of tensors or arrays.
        specs: The matching nest of `Spec`s or `tf.TensorSpec`s.
        name: What an error calls the nest.

    Raises:
        SestetError: A leaf does not end in its spec's shape, or its leading axes
            differ from those of the other leaves.
    """
    nests.assert_same_structure(specs, tensors, name)
    first: tuple[str, tf.TensorShape] | None = None
    for (path, spec), leaf in zip(
        nests.flatten_with_paths(specs), tf.nest.flatten(tensors), strict=True
    ):
        where = nests.path_name(name, path)
        shape = tf.TensorShape(leaf.shape if hasattr(leaf, "shape") else np.shape(leaf))
        rank = -1 if shape.rank is None else shape.rank - len(spec.shape)
        if rank < 0 or not shape[rank:].is_compatible_with(spec.shape):
            raise SestetError(
                f"{where}: expected a shape that ends in {tuple(spec.shape)}, got "
                f"{shape}."
            )
        first = first or (where, shape[:rank])
        if not first[1].is_compatible_with(shape[:rank]):
            raise SestetError(
                f"{where}: expected the leading axes {first[1]} that {first[0]} has, "
                f"got {shape[:rank]}."
            )
    return first[1].rank if first else 0


def conform(values: Nest, specs: Nest, outer_rank: int, name: str) -> Nest:
    """Returns `values` as tensors in the structure and dtypes of `specs`.

    Other numeric types are cast, unless an integer dtype would lose data by it. A
    tensor of floats is never cast to integers, whatever its values.

    Raises:
        SestetError: Names the leaf that differs, what was expected and what came.
    """
    values = _lists_as_arrays(specs, values)
    nests.assert_same_structure(specs, values, name)
    leaves = tf.nest.flatten(values)
    tensors = []
    for (path, spec), leaf in zip(nests.flatten_with_paths(specs), leaves, strict=True):
        where = nests.path_name(name, path)
        if spec.dtype.is_integer:
            _require_lossless(leaf, spec.dtype, where)
        tensor = tf.convert_to_tensor(leaf, dtype_hint=spec.dtype)
        expected = tf.TensorShape([None] * outer_rank + list(spec.shape))
        if not expected.is_compatible_with(tensor.shape):
            raise SestetError(
                f"{where}: expected shape {expected}, got {tensor.shape}."
            )
        if tensor.dtype.is_floating and spec.dtype.is_integer:
            raise SestetError(
                f"{where}: expected dtype {spec.dtype.name}, got {tensor.dtype.name}."
            )
        tensors.append(tf.cast(tensor, spec.dtype))
    result = tf.nest.pack_sequence_as(specs, tensors)
    get_outer_rank(result, specs, name)
    return result


def lossy_cast(name: str, wanted: tf.DType, came: str) -> str:
    """The error message for values that an integer dtype cannot hold."""
    return (
        f"{name}: expected dtype {wanted.name}, got {came} with values that "
        f"{wanted.name} cannot hold"
    )


def _require_lossless(leaf: Any, dtype: tf.DType, name: str) -> None:
    """Refuses values such as 0.7 or 300 for a uint8, if the values are known."""
    if tf.is_tensor(leaf) and (
        leaf.dtype == dtype or leaf.dtype.is_floating or not tf.executing_eagerly()
    ):
        return
    array = np.asarray(leaf)
    if array.dtype.kind in "iuf" and array.dtype != dtype.as_numpy_dtype:
        with np.errstate(invalid="ignore"):
            if not np.array_equal(array.astype(dtype.as_numpy_dtype), array):
                raise SestetError(lossy_cast(name, dtype, array.dtype.name) + ".")


def _lists_as_arrays(specs: Nest, values: Nest) -> Nest:
    """Makes an array of each Python list that stands where `specs` has a leaf."""
    if isinstance(specs, dict) and isinstance(values, dict):
        return {k: _lists_as_arrays(specs.get(k), v) for k, v in values.items()}
    if not isinstance(specs, tuple | list):
        return np.asarray(values) if isinstance(values, list) else values
    if isinstance(values, tuple | list) and len(specs) == len(values):
        parts = map(_lists_as_arrays, specs, values)
        return type(specs)(*parts) if hasattr(specs, "_fields") else tuple(parts)
    return values


def assert_same_specs(expected: Nest, got: Nest, name: str) -> None:
    """Raises an error that names the first leaf at which two nests of specs differ."""
    nests.assert_same_structure(expected, got, name)
    for (path, wanted), came in zip(
        nests.flatten_with_paths(expected), tf.nest.flatten(got), strict=True
    ):
        if wanted != came:
            where = nests.path_name(name, path)
            raise SestetError(f"{where}: expected {wanted}, got {came}.")
