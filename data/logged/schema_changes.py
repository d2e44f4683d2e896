"""Matching the columns and labels of two schemas by name."""

import math

import numpy as np
import tensorflow as tf

from sestet.data.logged.schema import Column, Schema
from sestet.utils.errors import SestetError
from sestet.utils.schema_change import SchemaChange


def between(old: Schema, new: Schema, actions: bool = True) -> SchemaChange:
    """Maps `old`'s labels and numbers to `new`'s, and with `actions` its actions.

    Raises:
        SestetError: If they differ in their columns, or in what those hold.
    """
    before, now = ({x.name.lower(): x for x in s.features} for s in (old, new))
    for name in sorted(before.keys() ^ now.keys()):
        raise SestetError(f"only one of them sees the column {name!r}")
    pairs = [(x, now[name]) for name, x in before.items()]
    for first, second in pairs + [(old.action, new.action)] * actions:
        if _kind(first) != _kind(second):
            raise SestetError(
                f"its {first.name!r} holds {_kind(first)}, not {_kind(second)}"
            )
    labels = {
        second.name: np.append(0, np.where((x := _places(first, second)) < 0, x, x + 1))
        for first, second in pairs
        if first.labels is not None
    }
    change = SchemaChange(labels, _number_map(old, new), None)
    if not actions:
        return change
    if old.action.labels is not None:
        return change._replace(actions=_places(old.action, new.action))
    low, high = np.array(old.action.bounds, np.float32)
    return change._replace(old_bounds=(low, high))


def _kind(column: Column) -> str:
    shape = f" of shape {list(column.shape)}" if column.shape else ""
    return ("numbers" if column.labels is None else f"{column.dtype} labels") + shape


def _places(old: Column, new: Column) -> np.ndarray:
    return new.find(tf.constant(old.labels, old.dtype)).numpy()


def _starts(schema: Schema) -> dict[str, int]:
    ends = np.cumsum([x.width for x in schema.features])
    pairs = zip(schema.features, ends, strict=True)
    return {x.name.lower(): end - x.width for x, end in pairs}


def number_places(old: Schema, new: Schema) -> np.ndarray:
    """For each old entry of the observation's "numbers", its new index, or -1."""
    starts, widths = _starts(new), {x.name.lower(): x.width for x in new.features}
    places = [
        starts[x.name.lower()] + i if i < widths[x.name.lower()] else -1
        for x in old.features
        for i in range(x.width)
    ]
    return np.array(places, np.int64)


def _number_map(old: Schema, new: Schema) -> np.ndarray:
    """The matrix of `SchemaChange.numbers`. A missing number stays 0, and flagged."""
    places, starts = number_places(old, new), _starts(old)
    matrix = np.zeros([len(places) + 1, sum(x.width for x in new.features)])
    now = {x.name.lower(): x for x in new.features}
    for first in (x for x in old.features if x.width):
        second, size = now[first.name.lower()], math.prod(first.shape)
        rows = starts[first.name.lower()] + np.arange(size)
        shift = np.subtract(first.centre, second.centre) / second.scale
        matrix[rows, places[rows]] = np.divide(first.scale, second.scale)
        matrix[-1, places[rows]] = shift
        if first.flagged:
            matrix[rows + size, places[rows]] = -shift
        if first.flagged and second.flagged:
            matrix[rows + size, places[rows + size]] = 1
    return matrix
