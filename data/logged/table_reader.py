"""Reading a table: checks that name a row, and its rows as episodes."""

import dataclasses
import itertools
import math
import pathlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged import column_inference, layouts, logged_data, schema, store
from sestet.data.logged import roles as role_finder
from sestet.data.logged import table_files as frames
from sestet.data.logged.layouts import Layout
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.roles import Roles
from sestet.data.logged.schema import Column
from sestet.data.logged.store import Rows
from sestet.data.logged.table import Table
from sestet.data.logged.table_files import Frame
from sestet.utils.errors import SestetError
from sestet.utils.transition import Transition

Fault = tuple[str, Callable[[Frame], str], str]

_LARGEST = float(np.finfo(np.float32).max)


def read(
    name: str,
    paths: Sequence[pathlib.Path],
    table: Table,
    known: Specs | None,
    needs_reward: bool = True,
) -> LoggedData:
    """The rows of a table's files, for `known` specs or for their own."""
    earlier = known and schema.schema_of(known.action)
    settings = earlier.roles if earlier else {}
    comma = (table.decimal or settings.get("decimal")) == ","
    with frames.opened(name, paths, comma) as frame:
        if not frame.query(["1"], "LIMIT 1"):
            raise SestetError(f"{name} has no rows.")
        frame.require_none(list(map(_surplus, frame.beyond_the_header())))
        roles = role_finder.find(frame, table, settings, needs_reward)
        frame.require_none(_role_faults(roles))
        if earlier:
            layout = layouts.by_schema(earlier, roles)
        elif known:
            layout = layouts.fitted(frame, table, roles, known)
        else:
            layout = layouts.inferred(frame, table, roles)
        later = _next_features(frame, layout)
        frame.require_none(_value_faults(frame, roles, layout, later))
        notes = [f"{x}: the {role}" for role, x in [*roles._asdict().items()][1:] if x]
        if later:
            notes.append(f"{', '.join(x.name for x in later)}: the next observation")
        chunks = _episodes(frame, roles, layout, later)
        if isinstance(chance := table.propensity, int | float):
            chunks = (
                x._replace(propensity=np.full(len(x.complete), float(chance)))
                for x in chunks
            )
        return logged_data.gather(
            name,
            chunks,
            layout.specs,
            [layout.notes[0], *notes, *layout.notes[1:]],
            [logged_data.mark_of(path) for path in paths],
            _foreign_action(frame, layout) if known or table.actions else None,
        )


def _next_features(frame: Frame, layout: Layout) -> list[Column]:
    """The columns of the next observation, if each feature has one."""
    names = [role_finder.next_column(frame, x.name) for x in layout.features]
    pairs = zip(layout.features, names, strict=True)
    return [dataclasses.replace(x, name=n) for x, n in pairs if n and all(names)]


def _unless(name: str, holds: str, fault: str) -> Fault:
    """The fault of a row whose number `x` does not satisfy some SQL."""
    return (
        name,
        lambda f: f"NOT coalesce({holds.format(x=f.number(name))}, false)",
        fault,
    )


def _surplus(name: str) -> Fault:
    return name, lambda f: f"{f.text(name)} <> ''", "is beyond the header's columns"


def _role_faults(roles: Roles) -> list[Fault]:
    def empty(name: str, role: str) -> Fault:
        def test(frame: Frame) -> str:
            text = frame.holds_text(name)
            return f"{frame.text(name)} = ''" if text else frame.missing(name)

        return name, test, f"is no {role}"

    faults = [empty(name, "action") for name in roles.action]
    if roles.episode:
        faults.append(empty(roles.episode, "episode"))
    if roles.reward:
        faults.append(
            _unless(roles.reward, f"abs({{x}}) < {_LARGEST}", "is no finite number")
        )
    for name in filter(None, (roles.terminated, roles.truncated)):
        faults.append(_unless(name, "{x} IN (0, 1)", "is neither true nor false"))
    return faults


def _number_fault(column: Column, may_miss: bool) -> Fault:
    name, size = column.name, math.prod(column.shape)
    limit = "'inf'::DOUBLE" if column.dtype == "float64" else _LARGEST

    def test(frame: Frame) -> str:
        sound = f"abs({frame.number(name)}) < {limit}"
        if column.shape:
            sound = f"len({frame.array(name, len(column.shape))}) = {size}"
        return f"NOT coalesce({sound}, {frame.missing(name) if may_miss else 'false'})"

    if column.shape:
        return name, test, f"is no list of shape {list(column.shape)}"
    advice = ". To take the column as labels, add it to Table.labels" * may_miss
    return name, test, f"is no finite number{advice}"


def _value_faults(
    frame: Frame, roles: Roles, layout: Layout, later: Sequence[Column]
) -> list[Fault]:
    faults = [_number_fault(x, False) for x in layout.actions if x.labels is None]
    has_schema = schema.schema_of(layout.specs.action) is not None
    for x in (*layout.features, *later):
        is_absent = x.name == schema.CONSTANT and frame.find(x.name) is None
        if x.labels is None and not is_absent:
            may_miss = x.dtype != "bool" and x.name.lower() not in schema.RESERVED
            faults.append(_number_fault(x, has_schema and may_miss))
    if name := roles.propensity:
        if any(x.dtype.is_floating for x in tf.nest.flatten(layout.specs.action)):
            faults.append(_unless(name, "{x} > 0 AND isfinite({x})", "is no density"))
        else:
            faults.append(_unless(name, "{x} > 0 AND {x} <= 1", "is outside (0, 1]"))
    return faults


def _foreign_action(frame: Frame, layout: Layout) -> str | None:
    """The complaint about the first action of one column that the specs do not have."""
    column, spec = layout.actions[0], layout.specs.action
    if layout.actions[1:] or column.shape or tf.nest.is_nested(spec):
        return None
    if column.labels is None:
        low, high = float(spec.minimum.min()), float(spec.maximum.max())
        inside = f"{{x}}::FLOAT BETWEEN '{low}'::FLOAT AND '{high}'::FLOAT"
        fault = _unless(
            column.name, inside, f"is outside the actions, {low:g} to {high:g}"
        )
    else:
        frame.hold_labels(column.labels)
        fault = (
            column.name,
            lambda f: f"{column_inference.raw_values(f, column)} NOT IN (FROM labels)",
            "is not among the policy's actions. To have room for more, train anew with "
            "them all in Table.actions",
        )
    is_found = frame.query([f"bool_or({fault[1](frame)})"])[0][0]
    return frame.complaint(*fault) if is_found else None


def _chunks(
    frame: Frame, roles: Roles, layout: Layout, later: Sequence[Column]
) -> Iterator[dict[str, Any]]:
    groups = layout.features, later, layout.actions
    columns = [column_inference.raw_values(frame, x) for x in itertools.chain(*groups)]
    others = {
        role: frame.text(name) if role == "episode" else frame.number(name)
        for role, name in [*roles._asdict().items()][1:]
        if name
    }
    for batch in frame.batches([*columns, *others.values()], roles.episode):
        arrays = iter(batch)
        seen, reached, done = ([next(arrays) for _ in group] for group in groups)
        chunk = {"observation": layout.observe(seen), "action": layout.act(done)}
        if later:
            chunk["next_observation"] = layout.observe(reached)
        yield chunk | {x: next(arrays).to_numpy(zero_copy_only=False) for x in others}


def _episodes(
    frame: Frame, roles: Roles, layout: Layout, later: Sequence[Column]
) -> Iterator[Rows]:
    """An episode's last row terminates it, unless the table says that it does not."""
    chunks = _chunks(frame, roles, layout, later)
    if not (roles.episode or later):
        if roles.terminated or roles.truncated:
            warnings.warn(
                f"{frame.name} has no episode column, so each row is an episode of its "
                "own. If rows follow one another, add one, or set Table.episode.",
                stacklevel=2,
            )
        for chunk in chunks:
            ends = np.ones(len(tf.nest.flatten(chunk)[0]), bool)
            yield _rows(chunk, ends, ~ends, None, ends)
        return
    for chunk, after, is_last in store.with_successors(chunks):
        last = np.full(len(tf.nest.flatten(chunk)[0]), is_last or not roles.episode)
        if roles.episode:
            last |= chunk["episode"] != after["episode"]
        cut = chunk["truncated"] > 0 if roles.truncated else np.zeros_like(last)
        ended = chunk["terminated"] > 0 if roles.terminated else last & ~cut
        cut = (cut | last) & ~ended
        reached = chunk.get("next_observation")
        if not later:
            reached = tf.nest.map_structure(
                lambda own, following, done=ended | cut: np.where(
                    done.reshape(-1, *[1] * (own.ndim - 1)), own, following
                ),
                chunk["observation"],
                after["observation"],
            )
        yield _rows(chunk, ended, cut, reached, ~cut | bool(later))


def _rows(
    chunk: dict[str, Any],
    terminated: np.ndarray,
    truncated: np.ndarray,
    reached: Any,
    complete: np.ndarray,
) -> Rows:
    reward = chunk.get("reward", np.zeros(len(complete))).astype(np.float32)
    steps = Transition(
        chunk["observation"], chunk["action"], reward, terminated, truncated, reached
    )
    return Rows(steps, chunk.get("propensity", np.full(len(reward), np.nan)), complete)
