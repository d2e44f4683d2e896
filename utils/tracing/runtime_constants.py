"""Numbers as inputs of a compiled call, so that one compilation serves any values."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

# A graph takes a tensor of up to 128 elements in as a constant, and a larger as input.
_COPIES = 129

_thread = threading.local()


@contextlib.contextmanager
def numbers_as_inputs() -> Iterator[None]:
    """Around the tracing of a function."""
    before, _thread.lifts = getattr(_thread, "lifts", False), True
    try:
        yield
    finally:
        _thread.lifts = before


def lifted(value: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """`value` as a tensor, which under `numbers_as_inputs` is no part of the graph."""
    is_known = not tf.is_symbolic_tensor(value) and not isinstance(value, tf.Variable)
    if not (is_known and getattr(_thread, "lifts", False)):
        return tf.cast(value, dtype)
    with tf.init_scope():
        copies = tf.cast(np.stack([np.asarray(value)] * _COPIES), dtype)
    return copies[0]
