"""Where a table's episodes start and end, and the order of their rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sestet.data.logged.table import Table
from sestet.data.tables import column_inference
from sestet.data.tables.cells import Cells
from sestet.data.tables.frame import Frame
from sestet.data.tables.roles import Roles, next_column
from sestet.utils.errors import SestetError

_LARGEST_STEP = 1e7  # Anything larger is a time.
_NO_INTEGER = np.iinfo(np.int64).max


class Episodes(NamedTuple):
    """How the frame's rows form episodes.

    Attributes:
        terminated: A flag for each row.
        truncated: A flag for each row. No row has both flags.
        next_columns: For some features, the column of the value after the decision.
        notes: How the episodes were found, in words.
        are_marked: False if the table says nothing of episodes.
    """

    terminated: np.ndarray
    truncated: np.ndarray
    next_columns: Mapping[str, str]
    notes: Sequence[str]
    are_marked: bool


def arrange(
    frame: Frame, table: Table, roles: Roles, names: Sequence[str], is_settled: bool
) -> Episodes:
    """Puts the frame's rows in the order of their episodes, and finds the ends.

    Args:
        frame: The table, whose selection of rows this changes.
        table: Its settings.
        roles: Its columns' roles.
        names: The columns that may be features.
        is_settled: Whether the user or an earlier schema has confirmed them as
            features.
    """
    step = _step(frame, table, roles)
    if roles.episode:
        last = _sort_by_episode(frame, table, roles, step)
    else:
        last = _last_without_ids(frame, table, roles, step)
    notes = [f"{step}: the order of an episode's rows"] if step else []
    is_marked = bool(roles.episode or roles.flags or step)
    pairs = _next_columns(frame, roles, names, is_settled, last, is_marked)
    broken = np.zeros(frame.size, bool)
    if pairs and not roles.episode:
        broken = ~np.all([_leads_on(frame, *x) for x in pairs.items()], 0)
        if not is_marked and broken[:-1].sum() * 2 >= frame.size - 1:
            if not is_settled:
                raise _doubt(frame, *min(pairs.items()))
            broken[:] = True
    elif not is_marked:
        last[:] = True
    last |= broken
    if not (roles.episode or step or pairs) and is_marked:
        last |= _ends_with_files(frame, table, last)
    cut = _flags(frame, roles.truncated)
    ended = _flags(frame, roles.terminated) if roles.terminated else last & ~cut
    if roles.ends_are_done:
        ended = ended & ~cut
    if is_marked and not roles.terminated:  # Shuffled rows do not end their episodes.
        ended &= ~broken | (np.arange(frame.size) == frame.size - 1)
    episodes = Episodes(ended, last & ~ended, pairs, notes, is_marked or bool(pairs))
    return _with_rewards(frame, table, roles, episodes)


def _flags(frame: Frame, name: str | None) -> np.ndarray:
    if name is None:
        return np.zeros(frame.size, bool)
    values = frame[name].numbers
    frame[name].refuse((values != 0) & (values != 1), "is neither true nor false")
    return values == 1


def _flagged_ends(frame: Frame, roles: Roles) -> np.ndarray:
    before_a_start = np.append(_flags(frame, roles.episode_start)[1:], True)
    ends = _flags(frame, roles.terminated) | _flags(frame, roles.truncated)
    return ends | before_a_start


def _changes(values: np.ndarray) -> np.ndarray:
    """Whether each row is the last of a run of equal values."""
    return np.append(values[1:] != values[:-1], True)


def _step(frame: Frame, table: Table, roles: Roles) -> str | None:
    """The step column, or None if its name suggests one but its values do not."""
    if roles.step is None:
        return None
    steps = frame[roles.step].numbers
    if isinstance(table.step, str) or (roles.episode and roles.step.lower() != "t"):
        frame[roles.step].refuse(
            np.isnan(steps),
            "is not a number or an ISO time, so it cannot order an episode. Set "
            "Table.step to another column, or to False for the order of the files",
        )
        return roles.step
    restarts = steps[1:] == steps.min()
    counts = (np.diff(steps) == 1) | restarts
    if roles.episode:
        is_count = (steps % 1 == 0).all() and steps.min() in (0, 1)
        return roles.step if is_count else None
    is_count = counts.all() and 0 < restarts.sum() < len(restarts)
    return (
        roles.step if is_count and (roles.flags or roles.step.lower() != "t") else None
    )


def _last_without_ids(
    frame: Frame, table: Table, roles: Roles, step: str | None
) -> np.ndarray:
    last = _flagged_ends(frame, roles)
    if step:
        last[:-1] |= np.diff(frame[step].numbers) <= 0
    if table.episodes_span_files is False:
        last |= _changes(frame.files)
    return last


def _ends_with_files(frame: Frame, table: Table, last: np.ndarray) -> np.ndarray:
    """Flags the files' last rows, if they end episodes that no flag column ends."""
    unflagged = _changes(frame.files) & ~last
    if unflagged.any() and table.episodes_span_files is None:
        raise SestetError(
            f"{frame.name}: a file ends in the middle of an episode. If the next file "
            "continues it, set Table.episodes_span_files=True; otherwise False."
        )
    return unflagged & (not table.episodes_span_files)


def _episode_ranks(cells: Cells) -> np.ndarray:
    """Each row's rank by episode id: integers in numeric order, then other texts."""
    texts, codes = cells.texts
    cells.refuse(np.isin(texts, ("", "nan", "NaN"))[codes], "is not an episode id")
    integers = cells.integers(_NO_INTEGER, _NO_INTEGER).values
    return np.argsort(np.lexsort([texts.astype(str), integers]))[codes]


def _has_repeats(*keys: np.ndarray) -> bool:
    order = np.lexsort(keys)
    return bool(np.all([np.diff(x[order]) == 0 for x in keys], 0).any())


def _sort_by_episode(
    frame: Frame, table: Table, roles: Roles, step: str | None
) -> np.ndarray:
    """Sorts the rows by episode, and flags each episode's last row."""
    assert roles.episode is not None
    ids, files = _episode_ranks(frame[roles.episode]), frame.files
    steps = frame[step].numbers if step else None
    is_count = steps is not None and np.abs(steps).max() < _LARGEST_STEP
    spans = table.episodes_span_files
    if spans is None and steps is not None:
        spans = not (is_count and _has_repeats(ids, steps))
    elif spans is None:
        spans = _ids_span_files(frame, roles, ids, files)
    keys = ids if spans else files * (ids.max() + 1) + ids
    is_reused = steps is not None and is_count and _has_repeats(keys, steps)
    order = np.lexsort([keys] if steps is None or is_reused else [steps, keys])
    frame.select(order)
    last = _changes(keys[order]) | _flagged_ends(frame, roles)
    # A reused id starts a new episode wherever its step count restarts.
    if step and steps is not None and is_reused:
        falls = np.append(False, (np.diff(steps[order]) <= 0) & ~last[:-1])
        frame[step].refuse(
            falls
            & (
                (steps[order] != steps.min())
                | (np.roll(steps[order], 1) == steps.min())
            ),
            "repeats a step of its episode. Remove the repeated rows, or set "
            "Table.step=False to keep the order of the files",
        )
        last[:-1] |= falls[1:]
    if step is None and table.step is None:
        _require_times_in_order(frame, table, last)
    return last


def _ids_span_files(
    frame: Frame, roles: Roles, ids: np.ndarray, files: np.ndarray
) -> bool:
    """Whether an id in two files is one episode, in a table with no step column."""
    order = np.argsort(ids, kind="stable")
    flagged = _flags(frame, roles.terminated) | _flags(frame, roles.truncated)
    starts = _flags(frame, roles.episode_start)
    here, there = order[:-1], order[1:]
    open_ended = (ids[here] == ids[there]) & (files[here] != files[there])
    open_ended &= ~flagged[here] & ~starts[there]
    all_ends_are_flagged = roles.episode_start or roles.ends_are_done
    if all_ends_are_flagged or (roles.terminated and roles.truncated):
        return True
    # One long log that was cut into parts has an id on both sides of each cut.
    is_cut_log = (there == here + 1)[open_ended].all() and ids.max() > 0
    if open_ended.any() and not is_cut_log:
        assert roles.episode is not None
        frame[roles.episode].refuse(
            np.isin(np.arange(len(ids)), there[open_ended]),
            "is also in an earlier file. If the episode continues across the files, "
            "set Table.episodes_span_files=True; if each file numbers its own "
            "episodes, set it to False",
        )
    return True


def _require_times_in_order(frame: Frame, table: Table, last: np.ndarray) -> None:
    """Raises an error if every time column goes backwards within some episode."""
    falling = []
    for name in frame.names:
        if name not in map(frame.find, table.ignore) and column_inference.is_time(
            frame[name]
        ):
            gaps = np.where(last[:-1], 0, np.diff(frame[name].numbers))
            if (gaps < 0).any():
                falling.append((name, np.append(False, gaps < 0)))
            elif (gaps > 0).any():
                return
    for name, falls in falling:
        frame[name].refuse(
            falls,
            "is earlier than the row before it in its episode. Set "
            f"Table.step={name!r} to sort by it, or Table.step=False to keep the order "
            "of the files",
        )


def _comparable(cells: Cells) -> np.ndarray:
    if cells.shape:
        return cells.lists(cells.shape).reshape(len(cells.is_missing), -1)
    if not cells.numerals.is_word.any():
        return cells.numbers[:, None]
    texts, codes = cells.texts
    return np.array([x.lower() for x in texts], object)[codes, None]


def _leads_on(frame: Frame, name: str, later: str, shift: int = 1) -> np.ndarray:
    """Whether each row's `later` column equals the column `name` of the next row."""
    reached, seen = (
        _comparable(frame[later]),
        np.roll(_comparable(frame[name]), -shift, 0),
    )
    if reached.shape != seen.shape or reached.dtype != seen.dtype:
        return np.zeros(frame.size, bool)
    if reached.dtype == object:
        return (reached == seen).all(1)
    return np.isclose(reached, seen, 1e-6, 1e-9, equal_nan=True).all(1)


def _next_columns(
    frame: Frame,
    roles: Roles,
    names: Sequence[str],
    is_settled: bool,
    last: np.ndarray,
    is_marked: bool,
) -> dict[str, str]:
    """The `next_` columns that hold the next observation, and so are not features."""
    pairs = {x: n for x in names if (n := next_column(frame, x))}
    pairs = {x: n for x, n in pairs.items() if not (is_settled and n in names)}
    if set(names) <= {*pairs, *pairs.values(), roles.step}:
        return pairs
    found, inner = {}, ~last
    for name, later in pairs.items():
        share = _leads_on(frame, name, later)[inner].mean() if inner.any() else 0.0
        by_chance = _leads_on(frame, name, later, frame.size // 2 + 1).mean()
        if is_marked and share >= 0.9:
            found[name] = later
        elif not (is_settled or roles.episode) and (
            is_marked or share > by_chance + 0.4
        ):
            raise _doubt(frame, name, later)
    return found


def _doubt(frame: Frame, name: str, later: str) -> SestetError:
    return frame[later].error(
        f"it may be a feature, or the value of {name!r} after the decision. If it is a "
        "feature, list the features in Table.observation. If not, mark the episodes "
        "with Table.episode or Table.terminated, or list it in Table.ignore."
    )


def _with_rewards(
    frame: Frame, table: Table, roles: Roles, episodes: Episodes
) -> Episodes:
    """Leaves out the episodes that lack a reward, if the settings say so."""
    if not (roles.reward and table.skip_missing_rewards):
        return episodes
    done = episodes.terminated | episodes.truncated
    numbers = np.cumsum(done) - done
    kept = ~np.isin(numbers, numbers[frame[roles.reward].is_missing])
    if not kept.any():
        raise frame[roles.reward].error("no episode has all its rewards.")
    frame.select(np.flatnonzero(kept))
    return episodes._replace(
        terminated=episodes.terminated[kept],
        truncated=episodes.truncated[kept],
        notes=[
            *episodes.notes,
            f"left out: {(~kept).sum():,} rows of episodes with missing rewards",
        ],
    )
