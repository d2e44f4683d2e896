"""Handing small arrays to TensorFlow through memory that it shares with NumPy.

Converting an array costs as much as a small network's arithmetic, whatever its size.
"""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_DTYPES = (tf.bool, tf.uint8, tf.int32, tf.int64, tf.float32)
_LARGEST = 16_384  # Beyond so many elements, copying costs more than converting.
_ALIGNMENT = 64  # In bytes. TensorFlow's kernels insist on it.


def _aligned_vector(size: int, dtype: tf.DType) -> np.ndarray:
    memory = np.zeros(size * dtype.size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return np.frombuffer(memory, dtype.as_numpy_dtype, size, start)


class Inbox:
    """A vector for each dtype, with a place for each small array, if it `shares`.

    Attributes:
        specs: Those of what `put` returns.
    """

    def __init__(self, specs: Sequence[tf.TensorSpec], shares: bool) -> None:
        self._shapes = [spec.shape for spec in specs]
        self._sizes: dict[tf.DType, dict[int, int]] = collections.defaultdict(dict)
        self._others = []
        for i, spec in enumerate(specs):
            if (
                shares
                and spec.dtype in _DTYPES
                and 0 < math.prod(spec.shape) <= _LARGEST
            ):
                self._sizes[spec.dtype][i] = math.prod(spec.shape)
            else:
                self._others.append(i)
        self._vectors, self._places = [], []
        for dtype, sizes in self._sizes.items():
            vector = _aligned_vector(sum(sizes.values()), dtype)
            parts = np.split(vector, np.cumsum([*sizes.values()]))
            for i, part in zip(sizes, parts, strict=False):
                self._places.append((i, part.reshape(self._shapes[i])))
            self._vectors.append(
                tf.experimental.dlpack.from_dlpack(vector.__dlpack__())
            )
        self.specs = [tf.TensorSpec(x.shape, x.dtype) for x in self._vectors]
        self.specs += [specs[i] for i in self._others]

    def put(self, arrays: Sequence[Any]) -> list[Any]:
        """The vectors, which hold until the next call, and then the other arrays."""
        for i, place in self._places:
            place[...] = arrays[i]
        return self._vectors + [arrays[i] for i in self._others]

    def take(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In a graph: the arrays again, from what `put` returned."""
        found = dict(zip(self._others, inputs[len(self._vectors) :], strict=True))
        for sizes, vector in zip(self._sizes.values(), inputs, strict=False):
            parts = tf.split(vector, [*sizes.values()])
            for i, part in zip(sizes, parts, strict=True):
                found[i] = tf.reshape(part, self._shapes[i])
        return [found[i] for i in sorted(found)]

    def detached(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In a graph: the inputs, in memory that the next `put` leaves alone.

        XLA keeps any input that a shape depends on, as the key of what it compiled.
        """
        count = len(self._vectors)
        return [*(tf.raw_ops.DeepCopy(x=x) for x in inputs[:count]), *inputs[count:]]
