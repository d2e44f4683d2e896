"""Small pieces of tensor maths that several ops share."""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check_actions


def constant_if(stop: bool, x: tf.Tensor) -> tf.Tensor:
    """`x`, as a constant for the gradient if `stop`."""
    return tf.stop_gradient(x) if stop else x


def weigh(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`weight * x`, but 0 where the weight is 0, even if `x` is not finite there."""
    unused = tf.equal(weight, 0) & ~tf.math.is_finite(x)
    return weight * keep(~unused, x)


def keep(condition: tf.Tensor, x: tf.Tensor, otherwise: float = 0.0) -> tf.Tensor:
    """`x` where `condition` holds, and a constant elsewhere."""
    return tf.where(condition, x, tf.constant(otherwise, x.dtype))


def minimum(a: tf.Tensor, b: TensorLike) -> tf.Tensor:
    """`tf.minimum`, but a tie shares the gradient evenly, as it does in rlax."""
    b = tf.convert_to_tensor(b, a.dtype)
    return 0.5 * tf.minimum(a, b) + 0.5 * tf.minimum(b, a)


def clip(x: tf.Tensor, low: TensorLike, high: TensorLike) -> tf.Tensor:
    """Clamps `x`, with half the gradient where it lies exactly on a limit."""
    return minimum(-minimum(-x, -low), high)


def size(x: tf.Tensor, axis: int) -> int | tf.Tensor:
    """The length of an axis: an integer if it is static."""
    static = None if x.shape.rank is None else x.shape[axis]
    return tf.shape(x)[axis] if static is None else static


def pick(values: tf.Tensor, index: tf.Tensor, name: str = "index") -> tf.Tensor:
    """`values[..., index]`, with an index for each sample; errors call it `name`.

    A masked sum has a dense gradient and fuses under XLA: it takes 1.4 us where a
    gather takes 2.5 us, for 256 samples of 6 values (`benchmarks/tricks.py`).
    """
    check_actions(name, index, values)
    chosen = tf.equal(tf.expand_dims(index, -1), tf.range(size(values, -1)))
    return tf.reduce_sum(keep(chosen, values), -1)


def best(values: tf.Tensor) -> tf.Tensor:
    """The int32 argmax over the last axis; the first index in a tie."""
    return tf.argmax(values, -1, tf.int32)


def widen(x: tf.Tensor) -> tf.Tensor:
    """`x` in float32 if it is in a 16-bit dtype, for steps that would overflow."""
    return tf.cast(x, tf.float32) if x.dtype.size < 4 else x
