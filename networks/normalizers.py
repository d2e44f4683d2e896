"""Running statistics that standardise observations and scale rewards."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from sestet import ops
from sestet.utils.reduction import Reducer
from sestet.utils.transition import Transition


class Normalizer(snt.Module):
    """Standardises inputs by the mean and variance of all that `update` has seen.

    Calling it moves no statistic. Before any update it only clips.
    """

    def __init__(
        self, shape: Sequence[int] = (), clip: float = 10.0, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._clip = clip
        self.count = tf.Variable(0.0, trainable=False, dtype=tf.float64, name="count")
        self.mean = tf.Variable(tf.zeros(shape), trainable=False, name="mean")
        self.variance = tf.Variable(tf.ones(shape), trainable=False, name="variance")

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        scaled = (inputs - self.mean) * tf.math.rsqrt(self.variance + 1e-8)
        return tf.clip_by_value(scaled, -self._clip, self._clip)

    def update(self, inputs: tf.Tensor, reducer: Reducer | None = None) -> None:
        """Adds a batch, with any leading axes. One that is not finite is ignored."""
        reducer = reducer or Reducer()
        mean = tf.cast(self.mean, tf.float64)
        variance = tf.cast(self.variance, tf.float64)
        offsets = tf.reshape(tf.cast(inputs, tf.float64), [-1, *mean.shape]) - mean
        first, second = reducer.mean(
            (tf.reduce_mean(offsets, 0), tf.reduce_mean(tf.square(offsets), 0))
        )
        size = tf.cast(tf.shape(offsets)[0] * reducer.workers, tf.float64)
        weight = size / (self.count + size)
        shift = weight * first
        variance += weight * (second - variance) - tf.square(shift)
        variance = tf.cast(tf.maximum(variance, 0.0), tf.float32)
        finite = tf.reduce_all(tf.math.is_finite(tf.cast(second, tf.float32)))
        self.mean.assign(tf.where(finite, tf.cast(mean + shift, tf.float32), self.mean))
        self.variance.assign(tf.where(finite, variance, self.variance))
        self.count.assign_add(size * tf.cast(finite, tf.float64))


class ReturnScale(snt.Module):
    """The running root mean square of discounted returns, to divide rewards by.

    Unlike a standard deviation it does not vanish when the reward is constant, so
    rewards need no clipping and values stay unbiased.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)
        self._returns = Normalizer()

    def __call__(self) -> tf.Tensor:
        square = self._returns.variance + tf.square(self._returns.mean)
        return tf.where(square > 1e-12, tf.sqrt(square), 1.0)

    def update(self, batch: Transition, discount: float, reducer: Reducer) -> None:
        """Adds a rollout; the mean return so far stands in for what follows it."""
        returns = ops.discounted_returns(
            batch.reward,
            batch.bootstrap_discount(discount),
            tf.zeros_like(batch.reward) + self._returns.mean,
            continues_t=batch.continues,
        )
        self._returns.update(returns, reducer)
