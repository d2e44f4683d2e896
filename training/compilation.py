"""How a piece of work runs: eagerly, as a graph, or compiled with XLA."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


class Mode(enum.Enum):
    EAGER = enum.auto()
    GRAPH = enum.auto()
    XLA = enum.auto()


def has_convolutions(module: tf.Module) -> bool:
    """Whether any weight is a kernel. XLA's CPU loops run those many times slower."""
    return any(weight.shape.rank >= 3 for weight in module.trainable_variables)


def flat_function(
    function: Callable[..., Sequence[tf.Tensor]],
    input_specs: Sequence[tf.TensorSpec],
    mode: Mode,
) -> Callable[..., Sequence[tf.Tensor]]:
    """Traces a function from tensors to a list of tensors, once and for all.

    The result takes arrays too. With XLA it is called as a single op, which skips
    the binding of arguments that is most of the cost of a small `tf.function`.
    """
    if mode is Mode.EAGER:
        return lambda *inputs: function(*map(tf.convert_to_tensor, inputs))
    inner = tf.function(function, jit_compile=mode is Mode.XLA, autograph=False)
    if mode is Mode.GRAPH:
        return inner.get_concrete_function(*input_specs)
    outer = tf.function(lambda *inputs: inner(*inputs), autograph=False)
    concrete = outer.get_concrete_function(*input_specs)
    captured, dtypes = concrete.captured_inputs, [x.dtype for x in concrete.outputs]

    def call(*inputs: Any) -> Sequence[tf.Tensor]:
        return tf.raw_ops.StatefulPartitionedCall(
            args=[*inputs, *captured],
            Tout=dtypes,
            f=concrete,
            executor_type="SINGLE_THREADED_EXECUTOR",
        )

    return call
