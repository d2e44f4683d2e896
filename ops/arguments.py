"""Turns an op's arguments into tensors, and refuses wrong dtypes and shapes.

The checks run while an op is traced, so they cost nothing in a compiled function.
"""

import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from sestet.utils.errors import SestetError

TensorLike = Any
"""A tensor, variable, NumPy array, or (nested list of) Python numbers."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def op(function: _Function) -> _Function:
    """Exempts `function` from AutoGraph, since ops never branch on a tensor."""
    return tf.autograph.experimental.do_not_convert(function)


def check(**arguments: tuple[TensorLike, str]) -> list[tf.Tensor]:
    """Converts named (value, form) pairs to tensors that agree with each other.

    A form is an optional kind and then axes, as in "int: T ...". A letter is an axis
    that has one size in all arguments, "..." stands for the batch axes, no axes at
    all is a scalar, and "|" separates alternatives. The kinds are:

    - none: floats of one dtype, that of the first tensor or else the first array;
    - "setting": any real numbers, which are cast to that dtype;
    - "int": integers, which are cast to int32;
    - "flag": booleans, or numbers of which non-zero means true.

    Raises:
        SestetError: Names the argument, and the one that it disagrees with.
    """
    parsed = [
        (name, value, *form.rpartition(":")[::2])
        for name, (value, form) in arguments.items()
    ]
    dtype, source = _float_dtype({n: v for n, v, kind, _ in parsed if not kind})
    axes = _Axes()
    tensors = []
    for name, value, kind, form in parsed:
        tensor = _convert(name, value, kind, dtype, source)
        axes.match(name, tensor.shape, form)
        tensors.append(tensor)
    return tensors


def to_tensor(name: str, value: TensorLike, dtype_hint: Any = None) -> tf.Tensor:
    """`tf.convert_to_tensor`, with an error that names the argument."""
    try:
        return tf.convert_to_tensor(value, dtype_hint=dtype_hint)
    except (TypeError, ValueError) as error:
        raise SestetError(f"{name}: expected a tensor, got {value!r:.80}.") from error


def _float_dtype(values: dict[str, TensorLike]) -> tuple[tf.DType, str]:
    for name, value in values.items():
        if tf.is_tensor(value) and value.dtype.is_floating:
            return value.dtype.base_dtype, name
    for name, value in values.items():
        if isinstance(value, np.ndarray | np.generic):
            dtype = to_tensor(name, np.zeros((), value.dtype)).dtype
            if dtype.is_floating:
                return dtype, name
    return tf.float32, ""


def _convert(
    name: str, value: TensorLike, kind: str, dtype: tf.DType, source: str
) -> tf.Tensor:
    is_python = isinstance(value, int | float | list | tuple)
    hint = dtype if is_python and kind in ("", "setting") else None
    tensor = to_tensor(name, value, hint)
    came = tensor.dtype
    is_real = came.is_floating or came.is_integer
    if kind == "flag" and (came.is_bool or is_real):
        return tf.cast(tensor, tf.bool)
    if kind == "int" and came.is_integer:
        return tf.cast(tensor, tf.int32)
    if (kind == "setting" and is_real) or (not kind and came.is_floating):
        if not kind and tf.is_tensor(value) and came != dtype:
            raise SestetError(
                f"{name}: expected dtype {dtype.name}, as {source} has, "
                f"got {came.name}."
            )
        return tf.cast(tensor, dtype)
    wanted = {"flag": "a bool or numeric", "int": "an integer"}.get(kind, "a float")
    raise SestetError(f"{name}: expected {wanted} dtype, got {came.name}.")


class _Axes:
    """The sizes that the arguments so far gave to each letter and to "..."."""

    def __init__(self) -> None:
        self._sizes: dict[str, tf.TensorShape] = {}
        self._sources: dict[str, str] = {}

    def match(self, name: str, shape: tf.TensorShape, form: str) -> None:
        if shape.rank is None:
            return
        options = [option.split() for option in form.split("|")]
        for labels in options:
            sizes = self._fit(labels, shape)
            if sizes is not None:
                self._sizes.update(sizes)
                for label in sizes:
                    self._sources.setdefault(label, f"{name} of shape {_show(shape)}")
                return
        expected = " or ".join(map(self._describe, options))
        labels = [label for option in options for label in option]
        sources = {self._sources[x]: None for x in labels if x in self._sources}
        reason = f" to match {' and '.join(sources)}" if sources else ""
        raise SestetError(
            f"{name}: expected shape {expected}{reason}, got {_show(shape)}."
        )

    def _fit(
        self, labels: list[str], shape: tf.TensorShape
    ) -> dict[str, tf.TensorShape] | None:
        batch_rank = shape.rank - len(labels) + labels.count("...")
        if batch_rank < 0 or (batch_rank and "..." not in labels):
            return None
        sizes, start = {}, 0
        for label in labels:
            stop = start + (batch_rank if label == "..." else 1)
            part = shape[start:stop]
            known = self._sizes.get(label, part)
            if not known.is_compatible_with(part):
                return None
            sizes[label], start = known.merge_with(part), stop
        return sizes

    def _describe(self, labels: list[str]) -> str:
        return _show([size for x in labels for size in self._sizes.get(x, [x])])


def _show(shape: Any) -> str:
    return f"[{', '.join(map(str, shape))}]"


def check_actions(name: str, actions: tf.Tensor, values: tf.Tensor) -> None:
    """Refuses eager `actions` that do not index the last axis of `values`."""
    count = values.shape[-1] if values.shape.rank else None
    if count is None or not hasattr(actions, "numpy"):
        return
    known = np.asarray(actions)
    outside = known[(known < 0) | (known >= count)]
    if outside.size:
        raise SestetError(
            f"{name}: expected actions from 0 to {count - 1}, got {outside[0]}."
        )


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Returns `value`, which must be a Python integer of at least `minimum`."""
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise SestetError(
            f"{name}: expected a Python integer of at least {minimum}, got {value!r}."
        )
    return int(value)


def check_range(
    name: str, value: Any, low: float, high: float = np.inf, *, above: bool = False
) -> None:
    """Refuses a Python number outside [low, high], or (low, high] with `above`."""
    if not isinstance(value, int | float | np.number):
        return
    if not low <= value <= high or (above and value == low):
        interval = f"{'(' if above else '['}{low}, {high}]"
        raise SestetError(f"{name}: expected a number in {interval}, got {value}.")
