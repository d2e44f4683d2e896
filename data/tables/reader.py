"""Reading a table: from its files to checked rows of logged data."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged import fingerprints, logged_data
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.schema import ANY_CASE, Column, Growth, schema_of
from sestet.data.logged.store import Rows
from sestet.data.logged.table import Table
from sestet.data.logged.table_files import TableFile
from sestet.data.tables import (
    column_inference,
    episodes,
    formats,
    layouts,
    schemas,
    statistics,
)
from sestet.data.tables import roles as role_finder
from sestet.data.tables.cells import Cells
from sestet.data.tables.episodes import Episodes
from sestet.data.tables.formats import Part
from sestet.data.tables.frame import Frame
from sestet.data.tables.layouts import Layout
from sestet.data.tables.roles import Roles
from sestet.utils import nests
from sestet.utils.errors import SestetError, suggest
from sestet.utils.transition import Transition

_NUMBERS_AT_ONCE = 2**22
_MOST_ROWS_BY_CHANCE = 32


def read(
    name: str,
    files: Sequence[TableFile],
    table: Table,
    known: Specs | None,
    growth: Growth | None = None,
    signal_names: Sequence[str] = (),
) -> LoggedData:
    """The rows of some files or, with none, of the data frame `table.source`.

    Args:
        name: What to call the table.
        files: Its files.
        table: Its settings.
        known: The specs to read it for. By default they come from the table.
        growth: How the table extends the schema of `known`; by default not at all.
        signal_names: Unless `known` has a schema, columns of these names are signals.
    """
    schema = known and schema_of(known.action)
    earlier = schema.roles if schema else {}
    if signal_names and not schema:
        earlier = {"signals": {x: x for x in signal_names}}
    marks = {file: logged_data.mark_of(file.path) for file in files}
    if growth and files and set(marks.values()) <= set(growth.marks):
        files, table = _as_read_before(files, table, marks, growth.marks)
    if files:
        is_action = role_finder.action_test(table, earlier)
        parts = formats.from_files(files, table.encoding, is_action)
    else:
        parts = [formats.from_data_frame(name, table.source)]
    missing = [*table.missing, *earlier.get("missing", ())]
    frame = Frame(name, parts, missing, table.decimal, earlier.get("decimal"))
    own_marks = _telling_marks(files, parts, marks)
    settled = [x.name for x in schema.features] if schema else table.observation
    roles = role_finder.find(frame, table, earlier, settled)
    no_rewards = None if roles.reward else frame.lacks("reward", "reward")
    if no_rewards and suggest("reward", frame.names) and not schema:
        raise SestetError(no_rewards)
    if schema:
        schemas.require_agreement(schema, table, name)
        names = schemas.feature_names(schema, frame)
        others = role_finder.candidates(frame, table, roles)
        left_out = {x: "the policy has no such input" for x in others if x not in names}
    else:
        names, left_out = _features(frame, table, roles)
    for column in (*names, *roles.hidden):
        frame.require_everywhere(column)
    found = episodes.arrange(frame, table, roles, names, settled is not None)
    names = [x for x in names if x not in found.next_columns.values()]
    if settled is None and set(names) - set(found.next_columns) == {roles.step}:
        names = [x for x in names if x != roles.step or not found.next_columns]
    for column in roles.action:
        _require_actions(frame[column])
    rewards = _rewards(frame, roles)
    signals = {key: _numbers(frame[x]) for key, x in roles.signals.items()}
    fingerprint = _fingerprint(frame, roles, names)
    if known and not schema:
        layout = layouts.fitted(frame, roles, names, known)
    else:
        if not schema:
            schema = schemas.inferred(frame, table, roles, names)
        elif growth and table.grow and fingerprint.digest not in growth.digests:
            schema = schemas.grown(schema, frame, table, roles, growth.rescale)
        schema = schemas.with_known_before(schema, table)
        layout = layouts.by_schema(frame, schema, roles)
    propensities = _propensities(frame, table, roles, layout.specs)
    return logged_data.gather(
        name,
        _rows(frame, layout, found, rewards, signals, propensities),
        layout.specs,
        _notes(table, roles, layout, found, left_out),
        own_marks,
        layout.foreign_action,
        no_rewards=no_rewards,
        fingerprint=fingerprint,
        table=table,
        imputed=layout.imputed,
    )


def _as_read_before(
    files: Sequence[TableFile],
    table: Table,
    marks: Mapping[TableFile, str],
    order: Sequence[str],
) -> tuple[list[TableFile], Table]:
    """Rereads a run's own files in their original order, if the run has no digest."""
    places = {mark: i for i, mark in enumerate(order)}
    spans = table.episodes_span_files is not False
    table = dataclasses.replace(
        table, step=table.step or False, episodes_span_files=spans, grow=False
    )
    return sorted(files, key=lambda file: places[marks[file]]), table


def _telling_marks(
    files: Sequence[TableFile], parts: Sequence[Part], marks: Mapping[TableFile, str]
) -> list[str]:
    """Marks of the files too long to match by chance; if none is, of all files.

    Raises:
        SestetError: If one such file is a copy of another.
    """
    seen: dict[tuple[str, ...], TableFile] = {}
    for file, part in zip(files, parts, strict=False):
        key = marks[file], *(x for x in file.folders if "=" in x)
        if (
            len(part.table) > _MOST_ROWS_BY_CHANCE
            and seen.setdefault(key, file) != file
        ):
            raise SestetError(
                f"{file.path} is a copy of {seen[key].path}, so its rows would count "
                "twice. Remove one of them, or give a glob that leaves it out."
            )
    pairs = zip(files, parts, strict=False)
    return [x[0] for x in seen] or [marks[x] for x, part in pairs if len(part.table)]


def _features(
    frame: Frame, table: Table, roles: Roles
) -> tuple[list[str], dict[str, str]]:
    """The columns that may be features, and why each of the others is left out."""
    names = role_finder.candidates(frame, table, roles)
    if table.observation is not None:
        return names, {}
    reasons = {x: column_inference.why_left_out(frame[x], table) for x in names}
    # A feature that counts up is not an index if it has a `next_` column.
    for name in names:
        later = role_finder.next_column(frame, name)
        if later in reasons and column_inference.is_index(frame[name]):
            reasons[name] = reasons[later] = None
    left_out = {x: why for x, why in reasons.items() if why}
    if listed := ", ".join(f"{x!r} ({why})" for x, why in left_out.items()):
        warnings.warn(
            f"{frame.name}: the policy will not see {listed}. List such columns in "
            "Table.ignore, or choose the features with Table.observation.",
            stacklevel=2,
        )
    return [x for x in names if x not in left_out], left_out


def _require_actions(cells: Cells) -> None:
    """Raises an error for an empty action. "none" and the like may be labels."""
    if not cells.shape and (missing := cells.is_missing).any():
        cells.refuse(
            cells.match("^$") if cells.is_text else missing, "is not an action"
        )


def _rewards(frame: Frame, roles: Roles) -> np.ndarray:
    if roles.reward is None:
        return np.zeros(frame.size, np.float32)
    cells = frame[roles.reward]
    cells.refuse(
        cells.is_missing,
        "is not a finite number. If such rewards are still to come, set "
        "Table.skip_missing_rewards=True to leave their episodes out",
    )
    return _numbers(cells)


def _numbers(cells: Cells) -> np.ndarray:
    cells.refuse(cells.is_missing, "is not a finite number")
    return statistics.raw_numbers(Column(cells.name, "float32"), cells).astype("f")


def _propensities(frame: Frame, table: Table, roles: Roles, known: Specs) -> np.ndarray:
    """Each row's propensity, or NaN if it is unknown."""
    is_density = any(x.dtype.is_floating for x in tf.nest.flatten(known.action))
    if roles.propensity is None:
        if table.one_propensity > 1 and not is_density:
            raise SestetError(
                f"Table.propensity must be at most 1; got {table.propensity}."
            )
        return np.full(frame.size, table.one_propensity)
    values = frame[roles.propensity].numbers
    sound = (values > 0) & (np.isfinite(values) if is_density else values <= 1)
    fault = "is not a probability density" if is_density else "is outside (0, 1]"
    frame[roles.propensity].refuse(~sound, fault)
    return values


def _rows(
    frame: Frame,
    layout: Layout,
    found: Episodes,
    rewards: np.ndarray,
    signals: dict[str, np.ndarray],
    propensities: np.ndarray,
) -> Iterator[Rows]:
    """Yields the rows. A feature with no `next_` column reads the next row instead."""
    seen = [layout.prepare(i, frame[x]) for i, x in enumerate(layout.features)]
    reached = {
        i: layout.prepare(i, frame[found.next_columns[x]])
        for i, x in enumerate(layout.features)
        if x in found.next_columns
    }
    has_every_next = 0 < len(reached) == len(seen)
    width = sum(math.prod(x.shape[1:]) for x in seen) + 8
    for start in range(0, frame.size, size := max(_NUMBERS_AT_ONCE // width, 1)):
        rows = np.s_[start : start + size]
        ended, cut = found.terminated[rows], found.truncated[rows]
        later = None
        if found.are_marked:
            following = start + np.arange(len(cut)) + ~(ended | cut)
            arrays = [
                reached[i][rows] if i in reached else x[following]
                for i, x in enumerate(seen)
            ]
            later = layout.observe(arrays, len(cut))
        observation = layout.observe([x[rows] for x in seen], len(cut))
        action = nests.index(layout.actions, rows)
        steps = Transition(observation, action, rewards[rows], ended, cut, later)
        steps = steps._replace(signals=nests.index(signals, rows))
        yield Rows(steps, propensities[rows], ~cut | has_every_next)


def _hashable(cells: Cells) -> np.ndarray:
    """Integers [N, ...] that are the same for a value in any format or spelling."""
    if cells.shape:
        values: Any = cells.lists(cells.shape)
    elif cells.numerals.is_word.any() and np.isnan(cells.numerals.values).any():
        texts, codes = cells.texts
        return statistics.keys_of(Column("", "string", match=ANY_CASE), texts)[codes]
    else:
        values = cells.numerals.values
    with np.errstate(all="ignore"):  # A file may have been saved as float32.
        rounded = np.where(
            np.floor(values) == values, values, values.astype(np.float32)
        )
    return np.nan_to_num(rounded + 0.0, nan=np.pi).view(np.int64)


def _fingerprint(
    frame: Frame, roles: Roles, names: Sequence[str]
) -> fingerprints.Fingerprint:
    """The table's fingerprint. It includes times, which tell equal rows apart."""
    rewards = [roles.reward] if roles.reward else []
    seen = sorted(names, key=str.lower)
    stamps = [
        x
        for x in sorted(frame.names, key=str.lower)
        if x not in (*seen, *roles.action, *rewards)
        and column_inference.is_time(frame[x])
    ]
    return fingerprints.Fingerprint(
        (_hashable(frame[x]) for x in seen),
        (_hashable(frame[x]) for x in roles.action),
        (_hashable(frame[x]) for x in rewards),
        {x.lower(): _hashable(frame[x]) for x in stamps},
    )


def _notes(
    table: Table,
    roles: Roles,
    layout: Layout,
    found: Episodes,
    left_out: dict[str, str],
) -> list[str]:
    """The schema, in a line for each column or group of columns."""
    named = roles._replace(step=None).named.items()
    notes = [layout.notes[0]]
    words = {"terminated": "flag of termination", "truncated": "flag of truncation"}
    words["episode_start"] = "flag of an episode's start"
    notes += [f"{x}: the {words.get(role, role)}" for role, x in named]
    notes += [f"{x}: the signal {key!r}" for key, x in roles.signals.items()]
    if table.one_propensity > 0:
        notes.append(f"every row has the propensity {table.one_propensity:.4g}")
    if not roles.reward:
        notes.append("no column is the reward")
    if found.next_columns:
        notes.append(f"{', '.join(found.next_columns.values())}: the next observation")
    notes += [*layout.notes[1:], *found.notes]
    used = {roles.step, *found.next_columns.values()}
    notes += [
        f"left out: {x!r} ({why})" for x, why in left_out.items() if x not in used
    ]
    return notes + [f"ignored: {', '.join(table.ignore)}"] * bool(table.ignore)
