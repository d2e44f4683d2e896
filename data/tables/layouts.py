"""Maps a table's columns to specs: through a schema, or to fit given specs."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from sestet.data.logged.logged_data import Specs
from sestet.data.logged.schema import RESERVED, Column, Schema
from sestet.data.tables import schemas, statistics
from sestet.data.tables.cells import Cells, held
from sestet.data.tables.frame import Frame
from sestet.data.tables.roles import Roles
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


class Layout(NamedTuple):
    """The columns to read, and how they become observations and actions.

    Attributes:
        specs: The observation and action specs.
        features: The columns of the observation, as the table spells them.
        prepare: From a feature's index, and its cells or those of its `next_` column,
            to an array with an entry for each row.
        observe: From some rows of each prepared feature, and the number of those rows,
            to observations.
        actions: The actions of all rows.
        foreign_action: The error message for the first action that the specs lack.
        notes: What each column was taken for, the action's first.
        imputed: The number of rows with a missing value, for each feature that had none
            in training. Those rows get the training mean.
    """

    specs: Specs
    features: Sequence[str]
    prepare: Callable[[int, Cells], np.ndarray]
    observe: Callable[[Sequence[np.ndarray], int], Nest]
    actions: Nest
    foreign_action: str | None
    notes: Sequence[str]
    imputed: Mapping[str, int]


def _places(column: Column, cells: Cells) -> np.ndarray:
    values, codes = statistics.raw_labels(column, cells)
    return held(column.find(tf.constant(values, column.dtype)).numpy()[codes])


def _rows_to_impute(column: Column, cells: Cells) -> int:
    if column.flagged or not column.width or column.dtype == "bool":
        return 0
    values = cells.lists(column.shape) if column.shape else cells.numbers
    return int(np.isnan(values).reshape(len(values), -1).any(1).sum())


def by_schema(frame: Frame, schema: Schema, roles: Roles) -> Layout:
    """The layout of a table that a policy has been, or will be, trained on."""
    names = schemas.feature_names(schema, frame)

    def prepare(index: int, cells: Cells) -> np.ndarray:
        column = schema.features[index]
        if column.labels is not None:
            return _places(column, cells)
        may_miss = column.dtype != "bool" and column.name.lower() not in RESERVED
        values = statistics.raw_numbers(column, cells, may_miss)
        if not column.flagged and np.isnan(values).any():
            centre = np.reshape(
                column.centre, column.shape if np.ndim(column.centre) else ()
            )
            values = held(np.where(np.isnan(values), centre, values))
        return values

    def observe(arrays: Sequence[np.ndarray], size: int) -> Nest:
        encoded = [
            x + 1 if c.labels is not None else c.encode(tf.constant(x.astype(c.dtype)))
            for c, x in zip(schema.features, arrays or [np.zeros(size)], strict=True)
        ]
        return tf.nest.map_structure(np.asarray, schema.join(encoded))

    cells, known = [frame[x] for x in roles.action], schema.specs()
    if schema.action.labels is None:
        actions = schemas.continuous_actions(schema.action, cells).astype(np.float32)
        foreign = _outside(cells, actions, known.action)
    else:
        places = [_places(schema.action, x) for x in cells]
        actions = np.stack(places, 1) if cells[1:] else places[0]
        fault = (
            "is not among the policy's actions. To add it, go on from the run with "
            "--start_from or load_data(like=run), or list all actions in Table.actions"
        )
        faults = (x.complaint(p < 0, fault) for x, p in zip(cells, places, strict=True))
        foreign = next(filter(None, faults), None)
    described = schemas.describe(schema.action, is_action=True)
    notes = [f"{', '.join(roles.action)}: the action, {described}"]
    grouped: dict[str, list[str]] = {}
    imputed = {}
    for column, name in zip(schema.features, names, strict=False):
        is_percent = (
            column.labels is None
            and not column.shape
            and frame[name].numerals.unit == "%"
        )
        words = schemas.describe(column) + ", with 50% read as 0.5" * is_percent
        if column.labels and (unseen := (_places(column, frame[name]) < 0).sum()):
            words += f", and {unseen:,} rows with other labels, which count as unseen"
        if missing := _rows_to_impute(column, frame[name]):
            imputed[column.name] = missing
            words += (
                f", and {missing:,} rows with no value, which get the training mean"
            )
        grouped.setdefault(words, []).append(name)
    notes += [f"{', '.join(x)}: {words}" for words, x in grouped.items()]
    return Layout(known, names, prepare, observe, actions, foreign, notes, imputed)


def _outside(cells: Sequence[Cells], actions: Nest, spec: Nest) -> str | None:
    """The error message for the first scalar action that is out of bounds."""
    if cells[1:] or cells[0].shape or tf.nest.is_nested(spec):
        return None
    low, high = spec.minimum.min(), spec.maximum.max()
    fault = f"is outside the actions, {low:g} to {high:g}"
    return cells[0].complaint((actions < low) | (actions > high), fault)


def _numbers(_: int, cells: Cells) -> np.ndarray:
    return statistics.raw_numbers(Column(cells.name, "float64", cells.shape), cells)


def _fit(
    frame: Frame, names: Sequence[str], spec: Nest, root: str
) -> tuple[list[str], Callable[[Sequence[np.ndarray], int], Nest], list[str]]:
    """Assigns columns to leaves by name; a spec with a single leaf takes them all."""
    leaves, groups, notes = nests.flatten_with_paths(spec), [], []
    for path, leaf in leaves:
        name = ".".join(re.escape(str(key)) for key in path)
        pattern = rf"({root}.)?{name}(.?\d+)?" if leaves[1:] else ".*"
        own = [x for x in names if re.fullmatch(pattern, x, re.I)]
        size = sum(math.prod(frame[x].shape) for x in own)
        where, listed = nests.path_name(root, path), ", ".join(own)
        if size != math.prod(leaf.shape):
            raise SestetError(
                f"{frame.name}: {where} has {math.prod(leaf.shape)} numbers, but its "
                f"columns ({listed or 'none is named after it':.400}) have {size}. "
                f"Choose them with Table.{root}."
            )
        groups.append(own)
        notes.append(f"{listed}: {where}")

    def assemble(arrays: Sequence[np.ndarray], size: int) -> Nest:
        values = (x.reshape(size, -1) for x in arrays)
        flat = [
            np.concatenate([next(values) for _ in group], 1).reshape(-1, *leaf.shape)
            for group, (_, leaf) in zip(groups, leaves, strict=True)
        ]
        nest = tf.nest.pack_sequence_as(spec, flat)
        nest = specs.conform(nest, spec, 1, f"{frame.name}: {root}")
        return tf.nest.map_structure(np.asarray, nest)

    return [x for group in groups for x in group], assemble, notes


def fitted(frame: Frame, roles: Roles, names: Sequence[str], known: Specs) -> Layout:
    """The layout of a table that holds an environment's observations and actions."""
    wanted = sum(math.prod(x.shape) for x in tf.nest.flatten(known.observation))
    if sum(math.prod(frame[x].shape) for x in names) > wanted:
        names = [x for x in names if x != roles.step]
    features, observe, notes = _fit(frame, names, known.observation, "observation")
    columns, act, more = _fit(frame, roles.action, known.action, "action")
    cells = [frame[x] for x in columns]
    actions = act([_numbers(0, x) for x in cells], frame.size)
    foreign = _outside(cells, actions, known.action)
    return Layout(
        known, features, _numbers, observe, actions, foreign, more + notes, {}
    )
