"""How a piece of work runs: eagerly, as a graph, or compiled with XLA."""

import contextlib
import enum
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from sestet.utils.errors import SestetError


class Mode(enum.Enum):
    EAGER = enum.auto()
    GRAPH = enum.auto()
    XLA = enum.auto()


def without_xla(mode: Mode) -> Mode:
    return Mode.GRAPH if mode is Mode.XLA else mode


def loop_mode(mode: Mode, module: tf.Module) -> Mode:
    """How to run a loop over `module`, where `mode` is wanted.

    XLA's CPU loops run convolutions many times slower than a plain graph does.
    """
    if mode is Mode.XLA and any(w.shape.rank >= 3 for w in module.trainable_variables):
        return Mode.GRAPH
    return mode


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


@contextlib.contextmanager
def plain_errors(mode: Mode) -> Iterator[None]:
    """Turns a failure to compile into a message that says what to do."""
    try:
        yield
    except tf.errors.OpError as error:
        if mode is not Mode.XLA or not re.search("XLA|tf2xla", error.message):
            raise
        op = re.search(r"No registered '(\w+)' OpKernel", error.message)
        cause = f"the op {op[1]}" if op else error.message.strip().split("\n")[0][:300]
        raise SestetError(
            f"XLA cannot compile this agent and environment ({cause}). Set "
            "Trainer.xla=False, with --gin_param or as Trainer(..., xla=False)."
        ) from error
