"""NumPy equivalents of the TensorFlow ops that small policies are made of."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

Kernel = Callable[..., Any]


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


_PLAIN: dict[str, Kernel] = {
    "Abs": np.abs,
    "AddV2": np.add,
    "Equal": np.equal,
    "Exp": np.exp,
    "FloorMod": np.mod,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Log": np.log,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "RealDiv": np.true_divide,
    "Relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "Round": np.rint,
    "SelectV2": np.where,
    "Sigmoid": lambda x: np.reciprocal(np.exp(-x) + x.dtype.type(1)),
    "Softmax": _softmax,
    "Softplus": lambda x: np.logaddexp(x, x.dtype.type(0)),
    "Square": np.square,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
_REDUCTIONS: dict[str, Kernel] = {
    "All": np.logical_and.reduce,
    "Any": np.logical_or.reduce,
    "Max": np.maximum.reduce,
    "Mean": np.mean,
    "Min": np.minimum.reduce,
    "Sum": np.add.reduce,
}
# For integers, NumPy's versions of these ops behave differently from TensorFlow's.
_FOR_FLOATS = ("Mean", "RealDiv", "Round")
# These keep their first input's elements in order, if the output has the same size.
_KEEP_THE_ORDER = (
    "BroadcastTo",
    "Cast",
    "EnsureShape",
    "ExpandDims",
    "Identity",
    "Reshape",
    "SplitV",
    "Squeeze",
    "StopGradient",
)


def equal_input(op: tf.Operation) -> tf.Tensor | None:
    """An earlier tensor that equals the op's only output, if it provably has one."""
    result = op.outputs[0]
    while op.type in _KEEP_THE_ORDER and len(op.outputs) == 1:
        source = op.inputs[0]
        if source.dtype != result.dtype:
            break
        if source.shape == result.shape:
            return source
        op = source.op
    return None


def works_by_element(op: tf.Operation) -> bool:
    """Whether an op broadcasts all its inputs to the shape of its output."""
    return isinstance(_PLAIN.get(op.type), np.ufunc) or op.type == "BiasAdd"


def kernel_for(op: tf.Operation) -> tuple[Kernel, list[tf.Tensor]] | None:
    """A NumPy function that computes an op, and its inputs; None if there is none.

    The shapes of the op's outputs must be static. With several outputs, the function
    returns a list.
    """
    inputs, kind, result = list(op.inputs), op.type, op.outputs[0]
    if not _is_covered(op):
        return None
    shape, dtype = tuple(result.shape), result.dtype.as_numpy_dtype
    if kind in _PLAIN:
        return _PLAIN[kind], inputs
    if kind == "BiasAdd" and op.get_attr("data_format") == b"NHWC":
        return np.add, inputs
    if kind == "MatMul" and not (
        op.get_attr("transpose_a") or op.get_attr("transpose_b")
    ):
        return np.dot, inputs
    if kind == "Cast":
        return operator.methodcaller("astype", dtype), inputs
    if kind in ("ExpandDims", "Reshape", "Squeeze"):
        return operator.methodcaller("reshape", shape), inputs[:1]
    if kind == "Pack":
        axis = op.get_attr("axis")
        return lambda *parts: np.stack(parts, axis), inputs
    if kind == "BroadcastTo":
        return functools.partial(np.broadcast_to, shape=shape), inputs[:1]
    return _kernel_with_static_arguments(op, shape, dtype)


def _is_covered(op: tf.Operation) -> bool:
    """Whether NumPy matches TensorFlow's results for the op's dtypes and sizes."""
    if op.type in _FOR_FLOATS and not op.outputs[0].dtype.is_floating:
        return False
    if op.type in _REDUCTIONS and not op.inputs[0].shape.num_elements():
        return False
    if op.type == "Cast" and op.get_attr("Truncate"):
        return False
    return all(
        x.dtype.is_integer or x.dtype in (tf.bool, tf.float32, tf.float64)
        for x in (*op.inputs, *op.outputs)
    )


def _kernel_with_static_arguments(
    op: tf.Operation, shape: tuple[int, ...], dtype: Any
) -> tuple[Kernel, list[tf.Tensor]] | None:
    inputs, kind = list(op.inputs), op.type
    values = [tf.get_static_value(tensor) for tensor in inputs]
    static = [None if value is None else value.tolist() for value in values]
    if kind in _REDUCTIONS and static[1] is not None:
        axes, keep = tuple(np.ravel(static[1]).astype(int)), op.get_attr("keep_dims")
        reduce = functools.partial(
            _REDUCTIONS[kind], axis=axes, dtype=dtype, keepdims=keep
        )
        return reduce, inputs[:1]
    if kind == "ArgMax" and static[1] is not None:
        return lambda x: x.argmax(static[1]).astype(dtype), inputs[:1]
    if kind == "ConcatV2" and static[-1] is not None:
        return lambda *parts: np.concatenate(parts, static[-1]), inputs[:-1]
    if kind == "GatherV2" and static[2] is not None and not op.get_attr("batch_dims"):
        # Clip as XLA does. The trainer reports a label that is outside its space.
        return lambda x, at: x.take(at, static[2], mode="clip"), inputs[:2]
    if kind == "Slice" and static[1] is not None:
        box = tuple(slice(a, a + n) for a, n in zip(static[1], shape, strict=True))
        return operator.itemgetter(box), inputs[:1]
    if kind == "StridedSlice" and None not in static[1:]:
        return operator.itemgetter(_subscript(op, *static[1:])), inputs[:1]
    if kind in ("Split", "SplitV"):
        source, axis = (
            (inputs[1], static[0]) if kind == "Split" else (inputs[0], static[2])
        )
        if axis is not None:
            edges = np.cumsum([0, *(part.shape[axis] for part in op.outputs)]).tolist()
            before = (slice(None),) * (axis % len(shape))
            boxes = [(*before, slice(a, b)) for a, b in itertools.pairwise(edges)]
            return operator.itemgetter(*boxes), [source]
    return None


def _subscript(op: tf.Operation, *bounds: Any) -> tuple[Any, ...]:
    """The Python subscript that a `StridedSlice` op was made from."""
    names = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    parts: list[Any] = []
    for i, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        dots, new, single, no_begin, no_end = (
            op.get_attr(f"{x}_mask") >> i & 1 for x in names
        )
        span = slice(None if no_begin else begin, None if no_end else end, stride)
        parts.append(... if dots else None if new else begin if single else span)
    return tuple(parts)
