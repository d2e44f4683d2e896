"""Initial weights that follow from a seed, not from TensorFlow's global state."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf

_generator: contextvars.ContextVar[np.random.Generator | None] = contextvars.ContextVar(
    "sestet_weights", default=None
)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Makes the weights that `Orthogonal` draws inside depend on `seed` alone."""
    token = _generator.set(np.random.default_rng(seed % 2**64))
    try:
        yield
    finally:
        _generator.reset(token)


class Orthogonal(snt.initializers.Orthogonal):
    """Sonnet's orthogonal initialiser, drawing from `seeded` where that is active."""

    def __call__(self, shape: Any, dtype: tf.DType) -> tf.Tensor:
        generator = _generator.get()
        if generator is None:
            return super().__call__(shape, dtype)
        rows, columns = int(np.prod(shape[:-1])), int(shape[-1])
        q, r = np.linalg.qr(generator.normal(size=sorted([rows, columns])[::-1]))
        q = q * np.sign(np.diag(r))
        matrix = q if rows >= columns else q.T
        return tf.constant(self.gain * matrix.reshape(shape), dtype)


def _seeded_generator() -> np.random.Generator:
    """The generator of `seeded`; outside it, one from TensorFlow's global seed."""
    generator = _generator.get()
    if generator is not None:
        return generator
    with tf.init_scope():
        seed = tf.random.uniform([], maxval=2**31 - 1, dtype=tf.int64)
        return np.random.default_rng(int(seed) if tf.executing_eagerly() else None)


def normal(shape: Any, stddev: float) -> np.ndarray:
    return _seeded_generator().standard_normal(shape, np.float32) * np.float32(stddev)


def shuffled(weights: np.ndarray) -> np.ndarray:
    """`weights`, randomly permuted along each of their last two axes."""
    generator = _seeded_generator()
    return generator.permutation(generator.permutation(weights, -1), -2)
