"""The two ways from a table's columns to specs: by a schema, or to fit given ones."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.data.logged import column_inference
from sestet.data.logged import roles as role_finder
from sestet.data.logged import schema as schemas
from sestet.data.logged.logged_data import Specs
from sestet.data.logged.roles import Roles
from sestet.data.logged.schema import Column, Schema
from sestet.data.logged.table import Table
from sestet.data.logged.table_files import Frame
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


class Layout(NamedTuple):
    """The columns to read, and how they become an observation and an action.

    Attributes:
        specs: Those of the result.
        features: The columns of the observation.
        actions: Those of the action.
        observe: From an Arrow array for each of the features to NumPy arrays [N].
        act: Likewise, for the actions.
        notes: What each column was taken for.
    """

    specs: Specs
    features: Sequence[Column]
    actions: Sequence[Column]
    observe: Callable[[Sequence[Any]], Nest]
    act: Callable[[Sequence[Any]], Nest]
    notes: Sequence[str]


def _numpy(column: Column, array: Any) -> np.ndarray:
    """With NaN for a missing number."""
    if not column.shape:
        return array.to_numpy(zero_copy_only=False).astype(column.dtype, copy=False)
    values = np.full([len(array), math.prod(column.shape)], np.nan)
    present = array.is_valid().to_numpy(zero_copy_only=False)
    entries = array.flatten().to_numpy(zero_copy_only=False)
    values[present] = entries.reshape(-1, values.shape[1])
    return values.reshape(-1, *column.shape).astype(column.dtype)


def _through(function: Callable[..., Any], column: Column, array: Any) -> Any:
    """A function of a column's raw values, which sees each string only once."""
    if column.dtype != "string":
        return function(tf.constant(_numpy(column, array)))
    array = array.dictionary_encode()
    results = function(tf.constant(array.dictionary.to_pylist(), tf.string))
    return results.numpy()[array.indices.to_numpy()]


def _chosen(
    frame: Frame, table: Table, roles: Roles
) -> tuple[list[column_inference.Survey], list[column_inference.Survey], list[str]]:
    """Surveys of the features and of the action, and notes of what is left out."""
    names = role_finder.candidates(frame, table, roles)
    found = column_inference.survey(frame, [*names, *roles.action])
    kept, reasons = [], []
    for x in found[: len(names)]:
        if table.observation is None and (
            why := column_inference.why_left_out(frame, x)
        ):
            reasons.append(f"{x.name!r} ({why})")
        else:
            kept.append(x)
    if reasons:
        warnings.warn(
            f"{frame.name}: the policy will not see {', '.join(reasons)}. To choose "
            "its columns, list them in Table.observation.",
            stacklevel=2,
        )
    return kept, found[len(names) :], [f"left out: {x}" for x in reasons]


def _grouped(pairs: Sequence[tuple[str, str]]) -> list[str]:
    """A line for each description, with all the columns that it is of."""
    names: dict[str, list[str]] = {}
    for name, description in pairs:
        names.setdefault(description, []).append(name)
    return [f"{', '.join(x)}: {description}" for description, x in names.items()]


def inferred(frame: Frame, table: Table, roles: Roles) -> Layout:
    """The layout that a table's own values suggest."""
    seen, done, notes = _chosen(frame, table, roles)
    features = [column_inference.feature(frame, x, table) for x in seen]
    described = [x for x in features if x.name.lower() in schemas.RESERVED]
    choices = described[0].shape[0] if described else None
    schema = Schema(
        features or [Column(schemas.CONSTANT, "float32")],
        column_inference.action(frame, done, table, choices),
        roles._asdict() | {"decimal": table.decimal},
        [frame.names[frame.place(x)] for x in table.known_before],
    )
    layout = by_schema(schema, roles)
    return layout._replace(notes=[*layout.notes, *notes])


def by_schema(schema: Schema, roles: Roles) -> Layout:
    """The layout of a table that a policy has been, or will be, trained on."""
    whole = schema.action
    actions = [Column(x, whole.dtype) for x in roles.action]
    if len(actions) == 1:
        actions = [Column(roles.action[0], whole.dtype, whole.shape, whole.labels)]

    def observe(arrays: Sequence[Any]) -> Nest:
        pairs = zip(schema.features, arrays, strict=True)
        encoded = schema.join([_through(x.encode, x, array) for x, array in pairs])
        return tf.nest.map_structure(np.asarray, encoded)

    def act(arrays: Sequence[Any]) -> Nest:
        if whole.labels is not None:
            return np.asarray(_through(whole.find, whole, arrays[0]))
        return np.stack(list(map(_numpy, actions, arrays)), 1).reshape(-1, *whole.shape)

    described = column_inference.describe(whole, True)
    notes = [f"{', '.join(roles.action)}: the action, {described}"]
    notes += _grouped([(x.name, column_inference.describe(x)) for x in schema.features])
    return Layout(schema.specs(), schema.features, actions, observe, act, notes)


def _fit(
    frame: Frame, found: Sequence[column_inference.Survey], spec: Nest, root: str
) -> tuple[list[Column], Callable[[Sequence[Any]], Nest], list[str]]:
    """A single leaf takes all the columns; one of several, those named after it."""
    leaves, groups, notes = nests.flatten_with_paths(spec), [], []
    for path, leaf in leaves:
        name = ".".join(re.escape(str(key)) for key in path)
        pattern = rf"({root}.)?{name}(.?\d+)?" if leaves[1:] else ".*"
        own = [x for x in found if re.fullmatch(pattern, x.name, re.I)]
        size, where = sum(math.prod(x.shape) for x in own), nests.path_name(root, path)
        listed = ", ".join(x.name for x in own)
        if size != math.prod(leaf.shape):
            raise SestetError(
                f"{frame.name}: {where} has {math.prod(leaf.shape)} numbers, but its "
                f"columns ({listed or 'none is named after it':.400}) have {size}. "
                f"Choose them with Table.{root}."
            )
        groups.append([Column(x.name, "float64", x.shape) for x in own])
        notes.append(f"{listed}: {where}")
    columns = [column for group in groups for column in group]

    def assemble(arrays: Sequence[Any]) -> Nest:
        values = (x.reshape(len(x), -1) for x in map(_numpy, columns, arrays))
        flat = [
            np.concatenate([next(values) for _ in group], 1).reshape(-1, *leaf.shape)
            for group, (_, leaf) in zip(groups, leaves, strict=True)
        ]
        nest = tf.nest.pack_sequence_as(spec, flat)
        nest = specs.conform(nest, spec, 1, f"{frame.name}: {root}")
        return tf.nest.map_structure(np.asarray, nest)

    return columns, assemble, notes


def fitted(frame: Frame, table: Table, roles: Roles, known: Specs) -> Layout:
    """The layout of a table of the numbers that an environment gives and takes."""
    seen, done, left_out = _chosen(frame, table, roles)
    features, observe, notes = _fit(frame, seen, known.observation, "observation")
    actions, act, more = _fit(frame, done, known.action, "action")
    return Layout(known, features, actions, observe, act, [*more, *notes, *left_out])
