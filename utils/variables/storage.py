"""Variables for tensors of any dtype, which a compiled call on any device can read.

TensorFlow keeps every int32 variable on the host, where XLA on a GPU cannot reach it.
"""

from typing import Any

import tensorflow as tf


def dtype_for(dtype: tf.DType) -> tf.DType:
    return tf.int64 if dtype == tf.int32 else dtype


def variable(value: Any) -> tf.Variable:
    """A non-trainable variable with this value; int32 is stored as int64."""
    value = tf.convert_to_tensor(value)
    return tf.Variable(tf.cast(value, dtype_for(value.dtype)), trainable=False)


def first_value(source: tf.Variable) -> Any:
    """The initial value for a new copy of a variable."""
    # In a tf.Graph, a variable cannot be read before the initialisers have run.
    return source.read_value() if tf.executing_eagerly() else source.initial_value


def copy_of(source: tf.Variable) -> tf.Variable:
    """A non-trainable copy of a variable."""
    with tf.init_scope():
        return tf.Variable(first_value(source), trainable=False)
