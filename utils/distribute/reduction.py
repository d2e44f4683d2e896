"""The one hook through which anything is combined across workers."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


class Reducer:
    """Combines a quantity over all workers. This base class is the single worker.

    A subclass overrides `mean` and sets the two attributes.

    Attributes:
        workers: How many workers there are. Each holds a batch of the same size.
        index: Which of them this is.
    """

    workers: int = 1
    index: int = 0

    @property
    def compiles(self) -> bool:
        """Whether XLA can compile `mean`."""
        return self.workers == 1

    def mean(self, values: Nest) -> Nest:
        """The mean of each float leaf over the workers; a constant for gradients."""
        require_one_replica(self)
        return values

    def join(self, values: tf.Tensor) -> tf.Tensor:
        """All workers' `values`, concatenated along the first axis.

        The gradient reaches this worker's part, scaled so that the mean of the
        workers' gradients is the gradient of a loss on the joined batch.
        """
        if self.workers == 1:
            return values

        def placed(own: tf.Tensor) -> tf.Tensor:
            parts = [tf.zeros_like(own)] * self.workers
            parts[self.index] = own * self.workers
            return tf.concat(parts, 0)

        constant = tf.stop_gradient(values)
        return self.mean(placed(constant)) + placed(values - constant)


def require_one_replica(reducer: Reducer) -> None:
    """Raises an error if several replicas would update without combining results."""
    context = tf.distribute.get_replica_context()
    if type(reducer) is Reducer and context and context.num_replicas_in_sync > 1:
        raise SestetError(
            f"This agent was built outside the scope of the "
            f"{type(context.strategy).__name__}, so its replicas' updates would not be "
            "combined. Build it in the scope of a MirroredStrategy, or train it by "
            "Trainer(strategy=...) on several workers."
        )


def mean_by_one_message(
    values: Nest, add_up: Callable[[tf.Tensor], tf.Tensor], workers: int
) -> Nest:
    """`Reducer.mean`, given a function that sums a vector over the workers."""
    leaves = tf.nest.flatten(values)
    if workers == 1 or not leaves:
        return values
    leaves = [tf.stop_gradient(leaf) for leaf in leaves]
    dtype = max((leaf.dtype for leaf in leaves), key=lambda dtype: dtype.size)
    flat = [tf.reshape(tf.cast(leaf, dtype), [-1]) for leaf in leaves]
    message = add_up(tf.concat(flat, 0)) / workers
    parts = tf.split(message, [tf.size(leaf) for leaf in leaves])
    means = [
        tf.cast(tf.reshape(part, tf.shape(leaf)), leaf.dtype)
        for part, leaf in zip(parts, leaves, strict=True)
    ]
    return tf.nest.pack_sequence_as(values, means)


def copy_from_chief(reducer: Reducer, variables: Sequence[tf.Variable]) -> None:
    """Copies the first worker's or device's float variables to all the others."""
    if reducer.workers == 1:
        return
    variables = [variable for variable in variables if variable.dtype.is_floating]
    share = reducer.workers if reducer.index == 0 else 0
    values = reducer.mean(
        [tf.cast(variable, tf.float64) * share for variable in variables]
    )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(tf.cast(value, variable.dtype))
