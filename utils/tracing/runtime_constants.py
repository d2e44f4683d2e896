"""Numbers as inputs of a compiled call, so that one compilation serves any values."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

# A traced function embeds a captured tensor of up to 128 elements as a constant, and
# takes a larger tensor as an input.
_COPIES = 129

_thread = threading.local()


@contextlib.contextmanager
def numbers_as_inputs() -> Iterator[None]:
    """A context for tracing, in which `lifted` values become inputs of the graph."""
    before, _thread.lifts = getattr(_thread, "lifts", False), True
    try:
        yield
    finally:
        _thread.lifts = before


def lifted(value: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """`value` as a tensor; under `numbers_as_inputs`, an input, not a constant."""
    is_known = not tf.is_symbolic_tensor(value) and not isinstance(value, tf.Variable)
    if not (is_known and getattr(_thread, "lifts", False)):
        return tf.cast(value, dtype)
    with tf.init_scope():
        copies = tf.cast(np.stack([np.asarray(value)] * _COPIES), dtype)
    return copies[0]
