"""The one hook through which anything is combined across workers."""

import tensorflow as tf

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

    def mean(self, values: Nest) -> Nest:
        """The mean of each float leaf over the workers; a constant for gradients."""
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
