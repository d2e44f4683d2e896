"""Data-parallel training on `tf.distribute.MultiWorkerMirroredStrategy`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from sestet.utils.nests import Nest
from sestet.utils.reduction import Reducer


class StrategyReducer(Reducer):
    """Averages over a strategy's workers, with one all-reduce for each dtype.

    Variables stay plain and local: each worker applies the same mean gradient.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.workers = strategy.num_replicas_in_sync
        self.index = int(
            strategy.run(
                lambda: tf.distribute.get_replica_context().replica_id_in_sync_group
            )
        )

    def mean(self, values: Nest) -> Nest:
        if self.workers == 1:
            return values
        leaves = [tf.stop_gradient(leaf) for leaf in tf.nest.flatten(values)]
        dtype = max((leaf.dtype for leaf in leaves), key=lambda dtype: dtype.size)
        message = tf.concat(
            [tf.reshape(tf.cast(leaf, dtype), [-1]) for leaf in leaves], 0
        )
        message = self._strategy.run(
            lambda x: tf.distribute.get_replica_context().all_reduce("SUM", x),
            (message,),
        )
        parts = tf.split(
            message / self.workers, [leaf.shape.num_elements() for leaf in leaves]
        )
        means = [
            tf.cast(tf.reshape(part, leaf.shape), leaf.dtype)
            for part, leaf in zip(parts, leaves, strict=True)
        ]
        return tf.nest.pack_sequence_as(values, means)


def gather(reducer: Reducer, values: Sequence[float]) -> np.ndarray:
    """[workers, len(values)]: every worker's values. All workers wait for it."""
    if reducer.workers == 1:
        return np.array([values], np.float64)
    return reducer.join(tf.constant([values], tf.float64)).numpy()


def copy_from_chief(reducer: Reducer, variables: Sequence[tf.Variable]) -> None:
    """Gives every worker the chief's weights, such as those of unseeded networks."""
    if reducer.workers == 1:
        return
    variables = [variable for variable in variables if variable.dtype.is_floating]
    share = reducer.workers if reducer.index == 0 else 0
    values = reducer.mean(
        [tf.cast(variable, tf.float64) * share for variable in variables]
    )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(tf.cast(value, variable.dtype))
