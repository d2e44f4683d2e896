"""Stateless seeds and the random numbers drawn from them.

A seed is a pair of integers, as for `tf.random.stateless_uniform`. The draws here
are a keyed hash of each element's position, made of a few integer ops. So they are
the same eagerly, in a graph and under XLA, and XLA fuses them into their consumer:
64 normal draws take 0.4 us, against 1.3 us by TensorFlow (`benchmarks/tricks.py`).
"""

import math
import numbers
from typing import Any

import tensorflow as tf

from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError

Seed = Any
"""A Python integer, or a pair of integers as a tensor, array or sequence."""


def require_in_range(seed: Seed) -> None:
    """Raises an error for an integer that 64 bits cannot hold."""
    if isinstance(seed, numbers.Integral) and not -(2**63) <= int(seed) < 2**63:
        raise SestetError(f"seed must be a signed 64-bit integer; got {seed}.")


def make_seed(seed: Seed) -> tf.Tensor:
    """Returns `seed` as an int32 tensor of shape [2]."""
    require_in_range(seed)
    seed = tf.convert_to_tensor(seed, dtype_hint=tf.int64)
    if not seed.dtype.is_integer or seed.shape not in ([], [2]):
        raise SestetError(
            "seed must be an integer or a pair of integers, got "
            f"{seed.dtype.name} of shape {seed.shape}."
        )
    if seed.shape.rank == 0:
        seed = tf.cast(seed, tf.int64)
        seed = tf.stack([tf.bitwise.right_shift(seed, 32), seed])
    return tf.cast(seed, tf.int32)


def _mix(x: tf.Tensor) -> tf.Tensor:
    """A bijection on uint32 with full avalanche (Wellons's `lowbias32` constants)."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = tf.multiply(_xor_shift(x, shift), tf.constant(factor, tf.uint32))
    return _xor_shift(x, 16)


def _xor_shift(x: tf.Tensor, shift: int) -> tf.Tensor:
    shifted = tf.bitwise.right_shift(x, tf.constant(shift, tf.uint32))
    return tf.bitwise.bitwise_xor(x, shifted)


def _hash(seed: Seed, counters: tf.Tensor, stream: int) -> tf.Tensor:
    high, low = tf.unstack(tf.cast(make_seed(seed), tf.uint32))
    x = _mix(tf.cast(counters, tf.uint32) + tf.constant(stream, tf.uint32))
    return _mix(_mix(tf.bitwise.bitwise_xor(x, low)) + high)


def fold_seed(seed: Seed, data: Any) -> tf.Tensor:
    """A new seed for each integer in `data`, with shape [*data.shape, 2]."""
    counters = tf.cast(data, tf.int32)[..., None] * 2 + tf.constant([0, 1])
    return tf.cast(_hash(seed, counters, 0x9E3779B9), tf.int32)


def split_seed(seed: Seed, count: int = 2) -> list[tf.Tensor]:
    """`count` independent seeds: those that `fold_seed` gives for 0, 1, ..."""
    return tf.unstack(fold_seed(seed, tf.range(count)), count)


def random_bits(seed: Seed, shape: Any) -> tf.Tensor:
    """Uniform uint32 values."""
    static = not tf.is_tensor(shape) and all(isinstance(size, int) for size in shape)
    count = math.prod(shape) if static else tf.reduce_prod(shape)
    # Each device of an update draws its own slice of what a single device would draw.
    places, number = tf.range(count), replicas.place().number
    places = places + number * count if number else places
    return _hash(seed, tf.reshape(places, shape), 0x3C6EF372)


def random_uniform(
    seed: Seed, shape: Any, minval: Any = 0.0, maxval: Any = 1.0
) -> tf.Tensor:
    """Uniform float32 values; with the default limits, never exactly 0 or 1."""
    return _uniform(random_bits(seed, shape), minval, maxval)


def _uniform(bits: tf.Tensor, minval: Any, maxval: Any) -> tf.Tensor:
    bits = tf.bitwise.right_shift(bits, tf.constant(9, tf.uint32))
    unit = (tf.cast(tf.cast(bits, tf.int32), tf.float32) + 0.5) * 2.0**-23
    return minval + unit * (maxval - minval)


def random_normal(seed: Seed, shape: Any) -> tf.Tensor:
    """Standard normal float32 values."""
    return math.sqrt(2.0) * tf.math.erfinv(random_uniform(seed, shape, -1.0, 1.0))


def normal_for_keys(keys: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """Standard normal values [N, *shape]; sample i depends only on `keys[i]`."""
    places = _mix(tf.cast(tf.range(1, math.prod(shape) + 1), tf.uint32))
    bits = _mix(_mix(tf.cast(keys, tf.uint32))[:, None] + places)
    draws = math.sqrt(2.0) * tf.math.erfinv(_uniform(bits, -1.0, 1.0))
    return tf.reshape(draws, [-1, *shape])


def random_integers(seed: Seed, shape: Any, count: Any) -> tf.Tensor:
    """Uniform int32 values from 0 to `count` - 1."""
    scaled = tf.cast(random_bits(seed, shape), tf.int64) * tf.cast(count, tf.int64)
    return tf.cast(tf.bitwise.right_shift(scaled, 32), tf.int32)


def random_categorical(seed: Seed, logits: tf.Tensor) -> tf.Tensor:
    """Samples an int32 index from the softmax over the last axis of `logits`."""
    shape = (
        logits.shape.as_list() if logits.shape.is_fully_defined() else tf.shape(logits)
    )
    gumbel = -tf.math.log(-tf.math.log(random_uniform(seed, shape)))
    return tf.argmax(tf.cast(logits, tf.float32) + gumbel, -1, tf.int32)
