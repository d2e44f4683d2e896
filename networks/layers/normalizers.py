"""Running statistics that standardise observations and scale rewards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import ops
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.transition import Transition

WIDE_DTYPES = (tf.float64, tf.int32, tf.int64, tf.uint32, tf.uint64)
"""The dtypes that can lose precision when cast to float32."""


class Normalizer(snt.Module):
    """Standardises inputs by the mean and variance of all that `update` has seen.

    Calling it updates no statistic. Before any update it only clips. The statistics are
    float64, so inputs may have any scale and offset.

    Attributes:
        epsilon: A variable that is added to the variance. It is 0, except in older runs
            that began with 1e-8.
        frozen: A bool variable. While it is true, `update` changes nothing.
    """

    def __init__(
        self, shape: Sequence[int] = (), clip: float = 10.0, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._clip, zeros = clip, tf.zeros(shape, tf.float64)
        self.count = tf.Variable(0.0, trainable=False, dtype=tf.float64, name="count")
        self.mean = tf.Variable(zeros, trainable=False, name="mean")
        self.variance = tf.Variable(zeros + 1, trainable=False, name="variance")
        self.epsilon = tf.Variable(0.0, False, dtype=tf.float64, name="epsilon")
        self.frozen = tf.Variable(False, trainable=False, name="frozen")

    def __call__(self, inputs: tf.Tensor, *more: tf.Tensor) -> tf.Tensor:
        """Standardised float32 values. `more` are extra columns, of any dtypes."""
        parts = [tf.convert_to_tensor(part) for part in (inputs, *more)]
        mean, variance = map(tf.convert_to_tensor, (self.mean, self.variance))
        varies = variance > 0
        wide = [part.dtype in WIDE_DTYPES for part in parts]
        if any(wide):
            # Subtract the mean in float64 only where float32 would lose precision.
            # Elsewhere the offset is +0, which LiteRT's converter drops; LiteRT has no
            # float64 arithmetic.
            sizes = [part.shape[-1] for part in parts] if more else []
            far = varies & (mean * mean > 1e8 * variance) & tf.equal(self.epsilon, 0)
            far &= np.repeat(wide, sizes) if more else True
            offset = mean - mean * tf.cast(~far, tf.float64)  # Never -0.
            offsets = tf.split(offset, sizes) if more else [offset]
            parts = [
                tf.cast(part, tf.float64) - own if is_wide else part
                for part, own, is_wide in zip(parts, offsets, wide, strict=True)
            ]
            mean -= offset
        inputs = tf.concat([tf.cast(part, tf.float32) for part in parts], -1)
        # A feature that has never varied gets a small variance, so it maps to 0.
        epsilon = tf.maximum(self.epsilon, 1e-8 * tf.cast(~varies, tf.float64))
        scale = tf.math.rsqrt(variance + epsilon)
        scale = tf.cast(tf.minimum(scale, 1e37), tf.float32)
        scaled = (inputs - tf.cast(mean, tf.float32)) * scale
        return tf.clip_by_value(scaled, -self._clip, self._clip)

    def update(
        self,
        inputs: tf.Tensor,
        reducer: Reducer | None = None,
        counted: tf.Tensor | None = None,
    ) -> None:
        """Adds a batch, with any leading axes. A non-finite batch is ignored.

        Args:
            inputs: The batch.
            reducer: Adds the other workers' batches too.
            counted: Bools in the shape of the leading axes, to leave some samples out.
        """
        shape = self.mean.shape
        rows = tf.cast(tf.convert_to_tensor(inputs, dtype_hint=tf.float64), tf.float64)
        rows = tf.reshape(rows, [-1, shape.num_elements()])
        sizes = tf.ones_like(rows[:, :1])
        if counted is not None:
            sizes = tf.cast(tf.reshape(counted, [-1, 1]), tf.float64)
            rows = tf.where(sizes > 0, rows, 0.0)
        batch = _pool(sizes, rows, 0.0)
        if reducer is not None and reducer.workers > 1:
            both = reducer.join(tf.concat(batch, 0)[None])
            batch = _pool(both[:, :1], *tf.split(both[:, 1:], 2, 1))
        size, mean, variance = batch[0][0], *(tf.reshape(x, shape) for x in batch[1:])
        weight = tf.math.divide_no_nan(size, self.count + size)
        shift = mean - self.mean
        variance = weight * variance + (1 - weight) * (
            self.variance + weight * shift**2
        )
        moves = tf.reduce_all(tf.math.is_finite(variance)) & ~self.frozen
        self.mean.assign(tf.where(moves, self.mean + weight * shift, self.mean))
        self.variance.assign(tf.where(moves, variance, self.variance))
        self.count.assign_add(size * tf.cast(moves, tf.float64))


def _pool(sizes: tf.Tensor, means: tf.Tensor, variances: Any) -> list[tf.Tensor]:
    """Pools N groups' sizes [N, 1], means [N, F] and variances [N, F] into one."""
    size = tf.reduce_sum(sizes, 0)
    shares = sizes / tf.maximum(size, 1.0)
    # Relative to one group's mean, equal values give a variance of exactly 0.
    origin = tf.gather(means, tf.argmax(sizes[:, 0]))
    shift = tf.reduce_sum(shares * (means - origin), 0)
    spreads = variances + tf.square(means - origin - shift)
    return [size, origin + shift, tf.reduce_sum(shares * spreads, 0)]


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
        return tf.where(square > 1e-70, tf.cast(tf.sqrt(square), tf.float32), 1.0)

    def update(self, batch: Transition, discount: float, reducer: Reducer) -> None:
        """Adds a rollout's returns, bootstrapped from the running mean return."""
        returns = batch.reward
        if discount:
            returns = ops.discounted_returns(
                batch.reward,
                batch.bootstrap_discount(discount),
                tf.zeros_like(batch.reward) + tf.cast(self._returns.mean, tf.float32),
                continues_t=batch.continues,
            )
        self._returns.update(returns, reducer)
