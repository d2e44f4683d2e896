"""The memory that a batch of Python environments writes each step into."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.host.arrays import Leaf, Leaves


class StepBuffer:
    """One vector for each dtype, of which the leaves of a `TimeStep` are views.

    Passing an array to a compiled loop has a fixed cost, so a few large arrays are
    quicker.

    Attributes:
        vectors: The arrays that are passed to a graph.
        specs: The `tf.TensorSpec` of each vector.
        leaves: The leaves of a `TimeStep`. `reward`, `terminated`, `truncated`,
            `next_observation` and `observation` are the same arrays, by name.
        signals: By name. Each is a further vector, and a further leaf, at the end.
        success: The `is_success` of each environment's last finished episode, or NaN.
    """

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self._shapes = [leaf.batch_shape for leaf in leaves]
        groups: dict[np.dtype, dict[int, int]] = {}
        for index, leaf in enumerate(leaves):
            groups.setdefault(leaf.dtype, {})[index] = math.prod(leaf.batch_shape)
        self._sizes = list(groups.values())  # For each vector, its leaves' sizes.
        self.vectors = [np.zeros(sum(x.values()), dtype) for dtype, x in groups.items()]
        self.specs = [tf.TensorSpec(x.shape, x.dtype) for x in self.vectors]
        self._floats = [x for x in self.vectors if x.dtype.kind == "f"]
        self.leaves: Leaves = self._unpack(self.vectors, _split_array, np.reshape)
        self.reward, self.terminated, self.truncated, *both = self.leaves
        self.next_observation = both[: len(both) // 2]
        self.observation = both[len(both) // 2 :]
        self.success = np.full(self.reward.shape, np.nan)
        self.signals: dict[str, np.ndarray] = {}

    def add_signal(self, name: str) -> None:
        """Appends a vector. A graph that was traced before does not ask for it."""
        self.signals[name] = vector = np.zeros(self.reward.shape, np.float32)
        self.specs.append(tf.TensorSpec(vector.shape))
        for arrays in (self.vectors, self._floats, self.leaves):
            arrays.append(vector)

    def unpack(self, vectors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In a graph: the leaves of a `TimeStep`, from the vectors as tensors."""
        count = len(self._sizes)
        return [*self._unpack(vectors[:count], tf.split, tf.reshape), *vectors[count:]]

    def _unpack(self, vectors: Sequence[Any], split: Any, reshape: Any) -> list[Any]:
        found: dict[int, Any] = {}
        for vector, sizes in zip(vectors, self._sizes, strict=True):
            found |= dict(zip(sizes, split(vector, [*sizes.values()]), strict=True))
        return [reshape(found[i], shape) for i, shape in enumerate(self._shapes)]

    def looks_finite(self) -> bool:
        """A quick finiteness test; also false if the sum of squares overflows."""
        for vector in self._floats:  # noqa: SIM110
            if not math.isfinite(np.vdot(vector, vector)):
                return False
        return True


def _split_array(vector: np.ndarray, sizes: list[int]) -> Leaves:
    return np.split(vector, np.cumsum(sizes[:-1], dtype=int))


def assign(targets: Leaves, sources: Sequence[Any]) -> None:
    """Copies each source into its target."""
    for index, target in enumerate(targets):
        target[...] = sources[index]
