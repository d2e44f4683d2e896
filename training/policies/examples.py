"""A policy's inputs from serialized `tf.train.Example`s.

An example holds only bytes, float32 and int64. Each input uses the nearest of these.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.data.logged import schema
from sestet.utils.errors import assert_none


class Feature(NamedTuple):
    """How an input is stored in examples, and the function that converts it back."""

    name: str
    stored: tf.io.FixedLenFeature
    restore: Callable[[tf.Tensor], tf.Tensor]


def of_spec(name: str, spec: tf.TensorSpec, default: Any = None) -> Feature:
    """The feature for a batch of `spec`. With a `default`, examples may omit it."""
    dtype = tf.float32 if spec.dtype.is_floating else tf.int64
    dtype = tf.string if spec.dtype == tf.string else dtype
    if default is not None and dtype != tf.string:
        default = np.asarray(default, dtype.as_numpy_dtype)

    def restore(values: tf.Tensor) -> tf.Tensor:
        restored = tf.cast(values, spec.dtype)
        if dtype == tf.int64 and spec.dtype != dtype:
            is_lost = tf.reduce_any(tf.cast(restored, dtype) != values)
            assert_none(
                {f"{name} has a value that is not a valid {spec.dtype.name}": is_lost}
            )
        return restored

    return Feature(name, tf.io.FixedLenFeature(spec.shape[1:], dtype, default), restore)


def of_column(column: schema.Column) -> Feature:
    """The feature for a table's column; optional if the column had empty cells."""
    default: Any = None
    if column.flagged or column.name == schema.CONSTANT:
        default = np.full(column.shape, np.nan if column.flagged else 0)
    elif "" in (column.labels or ()):
        default = np.full(column.shape, "", object)
    feature = of_spec(column.name, column.raw_spec, default)
    if column.dtype != "float64":
        return feature
    if column.labels:
        return feature._replace(restore=lambda x: _exact_labels(x, column))
    # Numbers that float32 cannot hold precisely, such as timestamps, are sent as text.
    scale = np.asarray(column.scale)
    if np.all((np.abs(column.centre) < 1e5 * scale) & (scale > 1e-30) & (scale < 1e30)):
        return feature
    texts = None if default is None else default.astype(str).astype(object)
    return Feature(
        column.name,
        tf.io.FixedLenFeature(column.shape, tf.string, texts),
        lambda x: tf.strings.to_number(x, tf.float64),
    )


def _exact_labels(values: tf.Tensor, column: schema.Column) -> tf.Tensor:
    """Recovers float64 labels, such as 0.1, from their float32 roundings."""
    labels = np.array(column.labels, np.float64)
    rounded = schema.Column(
        column.name, "float32", labels=labels.astype(np.float32).tolist()
    )
    places = rounded.find(values)
    found = tf.gather(labels, tf.maximum(places, 0))
    return tf.where(places < 0, tf.cast(values, tf.float64), found)


def parse(serialized: tf.Tensor, features: Sequence[Feature]) -> list[tf.Tensor]:
    """A batch of each feature."""
    parsed = tf.io.parse_example(serialized, {x.name: x.stored for x in features})
    return [x.restore(parsed[x.name]) for x in features]
