"""A table's schema: worked out afresh, or grown from that of earlier tables."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sestet.data.logged.schema import CONSTANT, RESERVED, Column, Schema
from sestet.data.logged.table import Table
from sestet.data.tables import column_inference, statistics
from sestet.data.tables.cells import Cells
from sestet.data.tables.column_inference import is_listed
from sestet.data.tables.frame import Frame, key_of
from sestet.data.tables.roles import Roles
from sestet.utils.errors import SestetError


def feature_names(schema: Schema, frame: Frame) -> list[str]:
    """The features that are columns of the table."""
    names = [x.name for x in schema.features]
    is_stand_in = names == [CONSTANT] and frame.find(CONSTANT) is None
    return [] if is_stand_in else [frame.require(x) for x in names]


def inferred(frame: Frame, table: Table, roles: Roles, names: Sequence[str]) -> Schema:
    """The schema that the table's own values suggest, with the features `names`."""
    features = [column_inference.feature(frame[x], table) for x in names]
    cells = [frame[x] for x in roles.action]
    action = column_inference.action(cells, table, _choices(features))
    settings = {
        role: False if getattr(table, role) is False else name
        for role, name in roles._asdict().items()
    }
    has_commas = any(frame[x].numerals.mark == "," for x in (*names, *roles.hidden))
    settings["decimal"] = table.decimal or ("," if has_commas else None)
    empty = Schema(features or [Column(CONSTANT, "float32")], action, settings)
    return grown(empty, frame, table, roles, rescale=True)


def grown(
    schema: Schema, frame: Frame, table: Table, roles: Roles, rescale: bool
) -> Schema:
    """`schema` with the table's new labels and, with `rescale`, updated scales."""
    features = [
        statistics.with_numbers(x, frame[x.name], rescale)
        if x.labels is None
        else statistics.with_labels(x, [frame[x.name]], table.max_labels)
        for x in schema.features[: len(feature_names(schema, frame))]
    ]
    cells = [frame[x] for x in roles.action]
    action = _grown_action(schema.action, cells, table, _choices(schema.features))
    features = features or list(schema.features)
    missing = dict.fromkeys([*schema.roles.get("missing", ()), *table.missing])
    settings = {**schema.roles, "missing": list(missing)}
    return dataclasses.replace(schema, features=features, action=action, roles=settings)


def with_known_before(schema: Schema, table: Table) -> Schema:
    """`schema` with the features of `Table.known_before` added to its list."""
    vouched = [*schema.known_before, *table.known_before]
    names = [x.name for x in schema.features if is_listed(x.name, vouched)]
    return dataclasses.replace(schema, known_before=names)


def _choices(features: Sequence[Column]) -> int | None:
    """The number of actions, if a mask or action features give it."""
    return next((x.shape[0] for x in features if x.name.lower() in RESERVED), None)


def continuous_actions(column: Column, cells: Sequence[Cells]) -> np.ndarray:
    """Float64 [N, ...], from one column or from one for each entry."""
    each = dataclasses.replace(column, shape=()) if cells[1:] else column
    if cells[1:] and list(column.shape) != [len(cells)]:
        raise cells[0].error(f"the action has the shape {list(column.shape)}.")
    values = [statistics.raw_numbers(each, x) for x in cells]
    return np.stack(values, 1) if cells[1:] else values[0]


def _grown_action(
    column: Column, cells: Sequence[Cells], table: Table, choices: int | None
) -> Column:
    if column.labels is None:
        return statistics.with_bounds(column, continuous_actions(column, cells))
    if choices and column.labels:
        return column
    if table.actions is not None:
        added = [x for x in table.actions if x not in column.labels]
        column = dataclasses.replace(column, labels=[*column.labels, *added])
    else:
        column = statistics.with_labels(column, cells, statistics.MOST_ACTIONS + 1)
    labels = column.labels or ()
    if choices and column.dtype == "int64" and set(labels) < set(range(choices)):
        return dataclasses.replace(column, labels=list(range(choices)))
    if len(labels) > statistics.MOST_ACTIONS or choices not in (None, len(labels)):
        wanted = f"at most {statistics.MOST_ACTIONS:,} different actions"
        wanted = f"the {choices} actions that are described" if choices else wanted
        raise cells[0].error(
            f"expected {wanted}. List them in Table.actions, or add the column to "
            "Table.numbers."
        )
    return column


def require_agreement(schema: Schema, table: Table, name: str) -> None:
    """Raises an error if a setting contradicts the schema that a policy has."""
    columns = {key_of(x.name): x for x in schema.features if x.name != CONSTANT}
    wanted = set(map(key_of, table.observation or columns))
    wanted -= set(map(key_of, table.ignore))
    faults = {
        f"{'sees' if x in columns else 'does not see'} the column {x!r}"
        for x in wanted ^ columns.keys()
    }
    for x in (*columns.values(), schema.action):
        others = [*table.labels, *table.ids] if x.labels is None else table.numbers
        if is_listed(x.name, others):
            faults.add(
                f"reads {x.name!r} as {'numbers' if x.labels is None else 'labels'}"
            )
    if faults:
        raise SestetError(
            f"{name} is read for a policy that {min(faults)}, but the settings of "
            "Table say otherwise. Remove that setting, or train a new policy with it."
        )


def describe(column: Column, is_action: bool = False) -> str:
    """What a column was taken for, in words."""
    if column.labels is not None:
        shown = (" ".join(f"{x!s:.24}".split()) or '""' for x in column.labels[:4])
        some, count = ", ".join(shown), len(column.labels)
        more = ", ..." if column.labels[4:] else ""
        picks = f"{column.shape[0] if column.shape else 'one'} of " * is_action
        return f"{picks}{count:,} label{'s' * (count != 1)} ({some}{more})"
    if column.bounds is not None:
        return f"continuous, from {column.bounds[0]} to {column.bounds[1]}"
    kind = "flags" if column.dtype == "bool" else "numbers"
    kind = f"lists of shape {list(column.shape)}" if column.shape else kind
    return kind + ", some missing" * column.flagged
