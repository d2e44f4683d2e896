"""A sum tree, which samples indices in proportion to their priorities."""

import tensorflow as tf

from sestet.utils import seeds
from sestet.utils.variables import checkpoint_names

_FAN_OUT = 16


class PriorityTree(tf.Module):
    """Priorities for `size` indices, all 0 at first.

    Each node holds the sum of its 16 children. A sum is always recomputed from the
    children, so rounding errors do not pile up.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._levels: list[tf.Variable] = []
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(
                tf.Variable(tf.zeros([size, _FAN_OUT]), trainable=False)
            )

    def slots(self, filled: int) -> dict[str, checkpoint_names.Rows]:
        """The levels by checkpoint name, limited to the first `filled` indices."""
        found = {}
        for i, level in enumerate(self._levels):
            filled = -(-filled // _FAN_OUT)
            found[f"priorities/{i}"] = checkpoint_names.filled_rows(level, filled)
        return found

    def at(self, indices: tf.Tensor) -> tf.Tensor:
        rows = tf.gather(self._levels[0], indices // _FAN_OUT)
        return tf.gather(rows, indices % _FAN_OUT, batch_dims=indices.shape.rank)

    def assign(self, indices: tf.Tensor, priorities: tf.Tensor) -> None:
        for level in self._levels:
            rows = indices // _FAN_OUT
            level.scatter_nd_update(tf.stack([rows, indices % _FAN_OUT], 1), priorities)
            indices, priorities = rows, tf.reduce_sum(tf.gather(level, rows), 1)

    def sample(self, seed: seeds.Seed, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """`count` independent draws, and their priorities. A 0 is never drawn."""
        shape = [len(self._levels), count, _FAN_OUT]
        waits = -tf.math.log(seeds.random_uniform(seed, shape))
        indices = tf.zeros([count], tf.int32)
        for level, wait in zip(self._levels[::-1], tf.unstack(waits), strict=True):
            # An exponential race: child i has the largest ratio with probability
            # proportional to its priority.
            children = tf.gather(level, indices)
            child = tf.argmax(children / wait, 1, tf.int32)
            indices = indices * _FAN_OUT + child
        return indices, tf.gather(children, child, batch_dims=1)
