"""Packed and sparse gradients, and an Adam optimiser that works on them.

The figures here are from `benchmarks/tricks.py`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from sestet.utils import nests
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.variables import checkpoint_names


class Rows(NamedTuple):
    """A sparse gradient of static shape, in which an index may repeat.

    Attributes:
        indices: [N], into the variable's first axis.
        sums: [N, ...]: the index's total gradient, at each of its occurrences.
        first: [N] bool: true at each index's first occurrence.
    """

    indices: tf.Tensor
    sums: tf.Tensor
    first: tf.Tensor

    @classmethod
    def mean_of(cls, slices: tf.IndexedSlices, reducer: Reducer) -> "Rows":
        """The mean of the workers' sparse gradients."""
        indices, values = slices.indices, tf.cast(slices.values, tf.float32)
        if reducer.workers > 1:
            indices = tf.round(reducer.join(tf.cast(indices, tf.float64)))
            values = reducer.join(values) / reducer.workers
        indices = tf.cast(indices, tf.int32)
        order = tf.argsort(indices)
        indices, values = tf.gather(indices, order), tf.gather(values, order)
        first = tf.concat([[True], tf.not_equal(indices[1:], indices[:-1])], 0)
        runs = tf.cumsum(tf.cast(first, tf.int32)) - 1
        sums = tf.math.unsorted_segment_sum(values, runs, nests.shape_of(runs)[0])
        return cls(indices, tf.gather(sums, runs), first)

    def once(self) -> tf.Tensor:
        """`sums`, with zeros at each repeated index."""
        return nests.select(self.first, self.sums, tf.zeros_like(self.sums))


Gradient: TypeAlias = tf.Tensor | Rows


def scaled(gradient: Gradient, factor: Any) -> Gradient:
    if isinstance(gradient, Rows):
        return gradient._replace(sums=gradient.sums * factor)
    return gradient * factor


def square_norm(gradient: Gradient) -> tf.Tensor:
    return tf.reduce_sum(
        tf.square(gradient.once() if isinstance(gradient, Rows) else gradient)
    )


class Packing:
    """Concatenates the small tensors of a list into one vector, and splits it again.

    Under XLA each tensor costs several kernels to compile and to launch, which for a
    small tensor takes longer than its arithmetic. On 6 layers of 64 units, packing cuts
    the first call from 1.6 to 1.3 s, and each step by 4%.

    Attributes:
        small: The size of each small tensor, by its index.
        large: The indices of the others.
    """

    _LARGEST = 8192

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._shapes = [variable.shape for variable in variables]
        self._dtypes = [variable.dtype for variable in variables]
        sizes = {i: shape.num_elements() for i, shape in enumerate(self._shapes)}
        self.small = {i: size for i, size in sizes.items() if size <= self._LARGEST}
        self.large = [i for i in sizes if i not in self.small]

    def pack(self, tensors: Sequence[Any]) -> list[Any]:
        """The large tensors, sparse or float32, then the vector of any small ones."""

        def dense(tensor: Any) -> tf.Tensor:
            return tf.cast(tf.convert_to_tensor(tensor), tf.float32)

        large = [tensors[i] for i in self.large]
        large = [x if isinstance(x, tf.IndexedSlices) else dense(x) for x in large]
        small = [tf.reshape(dense(tensors[i]), [-1]) for i in self.small]
        return large + ([tf.concat(small, 0)] if small else [])

    def unpack(self, packed: Sequence[Gradient]) -> list[Any]:
        """Tensors and `tf.IndexedSlices`, in the variables' shapes and dtypes."""
        parts = dict(zip(self.large, packed, strict=False))
        if self.small:
            small = tf.split(packed[-1], list(self.small.values()))
            parts |= dict(zip(self.small, small, strict=True))

        def restored(part: Gradient, shape: tf.TensorShape, dtype: tf.DType) -> Any:
            if isinstance(part, Rows):
                values = tf.cast(part.once(), dtype)
                return tf.IndexedSlices(values, part.indices, tf.constant(list(shape)))
            return tf.cast(tf.reshape(part, shape), dtype)

        return list(
            map(restored, (parts[i] for i in sorted(parts)), self._shapes, self._dtypes)
        )


class Adam(tf.Module):
    """Adam on packed gradients, whose step can be switched off by a tensor.

    Other optimisers need a `tf.cond` for that. On 2 layers of 64 units, their step
    takes 52 us instead of 41, and their first call 1.2 s instead of 0.8. In a large
    embedding table with a sparse gradient, only the rows in the gradient are updated:
    0.07 ms instead of 6.3 for 100,000 rows.
    """

    scales_loss = False

    def __init__(
        self, variables: Sequence[tf.Variable], epsilon: float, momentum: float
    ) -> None:
        super().__init__()
        self._momentum = momentum
        self._epsilon, self._packing = epsilon, Packing(variables)
        self._variables = list(variables)
        zeros = self._packing.pack([tf.zeros(v.shape) for v in variables])
        self._means = [tf.Variable(zero, trainable=False) for zero in zeros]
        self._squares = [tf.Variable(zero, trainable=False) for zero in zeros]

    def slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        """The first and second moments, keyed by their weights' names."""
        found: dict[str, Any] = {}
        for kind, packed in (("mean", self._means), ("square", self._squares)):
            parts, start = dict(zip(self._packing.large, packed, strict=False)), 0
            for i, size in self._packing.small.items():
                parts[i] = checkpoint_names.Slice(
                    packed[-1], start, self._variables[i].shape
                )
                start += size
            found |= {
                kind + checkpoint_names.OF + name_of(self._variables[i]): x
                for i, x in parts.items()
            }
        return found

    def apply(
        self,
        packed: Sequence[Gradient],
        rate: Any,
        count: tf.Tensor,
        enabled: tf.Tensor,
    ) -> None:
        """Takes the step numbered `count`, from 1, if `enabled`."""
        count = tf.cast(count, tf.float32)
        correction = tf.sqrt(1.0 - 0.999**count)
        size = tf.where(enabled, rate * correction / (1.0 - self._momentum**count), 0.0)
        epsilon = tf.where(enabled, self._epsilon * correction, 1.0)
        on = tf.cast(enabled, tf.float32)
        mean_rate, square_rate, steps = (1 - self._momentum) * on, 0.001 * on, []
        for part, mean, square in zip(packed, self._means, self._squares, strict=True):
            rows = part if isinstance(part, Rows) else None
            gradient = tf.where(enabled, rows.sums if rows else part, 0.0)
            m, v = (
                tf.gather(x, rows.indices) if rows else x.read_value()
                for x in (mean, square)
            )
            m += mean_rate * (gradient - m)
            v += square_rate * (gradient * gradient - v)
            for slot, value in ((mean, m), (square, v)):
                if rows:
                    slot.scatter_update(tf.IndexedSlices(value, rows.indices))
                else:
                    slot.assign(value, read_value=False)
            step = size * m / (tf.sqrt(v) + epsilon)
            steps.append(rows._replace(sums=step) if rows else step)
        for variable, step in zip(
            self._variables, self._packing.unpack(steps), strict=True
        ):
            if isinstance(step, tf.IndexedSlices):
                variable.scatter_sub(step)
            else:
                variable.assign_sub(step, read_value=False)
