"""A ring buffer of recent samples, for an agent that refits to all of them."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from sestet.utils import memory, nests, seeds
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.nests import Nest
from sestet.utils.variables import modules, storage


class Memory(modules.HasReferences, tf.Module):
    """A ring buffer of samples, each with a weight.

    Unlike a replay buffer it is part of its agent, so it is the same on every worker,
    and a warm start takes it over.

    Args:
        spec: A nest of `Spec`s, of one sample.
        size: How many samples it keeps.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_leaves": ""}

    def __init__(self, spec: Nest, size: int) -> None:
        super().__init__()
        self._size, leaves = size, tf.nest.flatten(spec)
        memory.require(
            3 * size * sum(math.prod(x.shape) * x.dtype.size for x in leaves),
            f"A memory of {size:,} samples",
            "Lower memory_size.",
        )
        self._paths = tuple(
            nests.path_name("rows", path) for path, _ in nests.flatten_with_paths(spec)
        )
        self._row_spec = spec
        self._leaves = {
            path: storage.variable(tf.zeros([size, *x.shape], x.dtype))
            for path, x in zip(self._paths, leaves, strict=True)
        }
        self._weights = storage.variable(tf.zeros([size]))
        self._written = storage.variable(tf.zeros([], tf.int64))

    def _pack(self, leaves: list[tf.Tensor]) -> Nest:
        rows, spec = tf.nest.pack_sequence_as(self._row_spec, leaves), self._row_spec
        return tf.nest.map_structure(lambda x, s: tf.cast(x, s.dtype), rows, spec)

    @property
    def _columns(self) -> list[tf.Variable]:
        return [self._leaves[path] for path in self._paths]

    def add(
        self, rows: Nest, weights: tf.Tensor, reducer: Reducer | None = None
    ) -> None:
        """Stores each of all workers' samples [N] whose weight is above 0."""
        leaves = [*tf.nest.flatten(rows), weights]
        if reducer is not None and reducer.workers > 1:
            leaves = [reducer.join(tf.cast(x, tf.float64)) for x in leaves]
        count = min(leaves[-1].shape[0], self._size)
        # Sort the samples with a positive weight first. The remaining slots are
        # rewritten with their current contents.
        unused = tf.cast(leaves[-1] <= 0, tf.int32)
        order = tf.argsort(unused, stable=True)
        if count < order.shape[0]:  # Of more samples than fit, keep the last.
            surplus = tf.maximum(tf.reduce_sum(1 - unused) - count, 0)
            order = tf.gather(order, surplus + tf.range(count))
        kept = tf.gather(leaves[-1], order) > 0
        places = (self._written + tf.range(count, dtype=tf.int64)) % self._size
        for column, leaf in zip([*self._columns, self._weights], leaves, strict=True):
            new = tf.cast(tf.gather(leaf, order), column.dtype)
            new = nests.select(kept, new, tf.gather(column, places))
            column.scatter_update(tf.IndexedSlices(new, places))
        self._written.assign_add(tf.reduce_sum(tf.cast(kept, tf.int64)))

    def sample(
        self, seed: seeds.Seed, count: int, left_out: np.ndarray | None = None
    ) -> tuple[Nest, tf.Tensor]:
        """`count` samples, drawn with replacement, and their weights.

        `left_out` flags the slots of the ring whose samples get the weight 0.
        """
        held = tf.minimum(self._written, self._size)
        places = seeds.random_integers(seed, [count], held)
        rows = self._pack([tf.gather(column, places) for column in self._columns])
        weights = tf.gather(self._weights, places)
        if left_out is not None:
            weights = tf.where(tf.gather(left_out, places), 0.0, weights)
        return rows, weights

    def everything(self) -> tuple[Nest, tf.Tensor]:
        """All the samples and their weights, which are 0 for empty slots."""
        return self._pack(list(self._columns)), self._weights.read_value()
