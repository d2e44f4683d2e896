"""What a table's columns hold, and so what each is taken for."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sestet.data.logged import schema
from sestet.data.logged.schema import Column
from sestet.data.logged.table import Table
from sestet.data.logged.table_files import Frame
from sestet.utils import masks
from sestet.utils.errors import SestetError

_UNNAMED = re.compile(r"column\d+|unnamed: \d+|__index_level_\d+__|", re.I)
_ID = re.compile(r"(?i:(.*[ _.-])?(id|sku|zip|zip_?code|postcode))|.*[a-z]I[dD]")
_COUNTER = re.compile(r"index|idx|row|row_?(id|number)|id", re.I)
_TIME = re.compile(r"(.*[ _.-])?(time_?stamp|date_?time|date|time|ts|at)(_\w?s)?", re.I)
_SIMPLE = re.compile(r"U?\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN|TIMESTAMP.*|DATE")
_FEW = 32
_MOST_ACTIONS = 2**16


class Survey(NamedTuple):
    """Counts of a column's values, and statistics of those that are numbers."""

    name: str
    shape: tuple[int, ...]
    is_typed_text: bool
    rows: int
    missing: int
    numbers: int
    distinct: int
    times: int
    flags: int
    codes: int
    commas: int
    is_whole: bool
    least: float
    greatest: float
    mean: float
    deviation: float

    @property
    def present(self) -> int:
        return self.rows - self.missing

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers, with at most some strays."""
        if self.is_typed_text or self.codes:
            return False
        numbers = self.numbers + self.commas
        return numbers == self.present or (
            numbers >= 0.9 * self.present
            and (self.distinct > _FEW or not self.is_whole)
        )


def _shape(frame: Frame, name: str) -> tuple[int, ...]:
    """That of the first value, if it is a list of numbers."""
    kind = frame.types[frame.place(name)]
    if not (kind.endswith("]") or frame.is_text):
        return ()
    text = frame.text(name)
    first = frame.query([text], f"AND NOT {frame.missing(name)} LIMIT 1")
    rank = len(first[0][0]) - len(first[0][0].lstrip("[")) if first else 0
    if rank not in (1, 2):
        return ()
    flat = frame.query([frame.array(name, rank)], f"AND {text} LIKE '[%' LIMIT 1")[0][0]
    if not flat or all(x is None for x in flat):
        return ()
    outer = first[0][0].count("[") - 1
    return (len(flat),) if rank == 1 else (outer, len(flat) // outer)


def survey(frame: Frame, names: Sequence[str]) -> list[Survey]:
    """Reads the columns through, in one query."""
    heads, sums = [], []
    for name in names:
        kind, shape = frame.types[frame.place(name)], _shape(frame, name)
        is_text = frame.holds_text(name)
        if not shape and re.match(r"STRUCT|MAP|UNION|BLOB|.*\]$", kind):
            raise SestetError(
                f"{frame.name}, column {name!r}: its type {kind:.80} cannot be read. "
                "Flatten it into columns, or leave it out of Table.observation."
            )
        is_simple = bool(_SIMPLE.fullmatch(kind))
        typed_text = not (frame.is_text or is_simple or kind == "JSON")
        heads.append((name, shape, typed_text))
        text, missing = frame.text(name), frame.missing(name)
        value = frame.number(name) if (is_text or is_simple) else "NULL::DOUBLE"
        finite = f"CASE WHEN isfinite({value}) THEN {value} END"
        present = f"count_if(NOT {missing})"
        if shape:
            entries = frame.array(name, len(shape))
            gaps = f"list_transform({entries}, lambda x: coalesce(isnan(x), true))"
            missing += f" OR list_bool_or({gaps})"

        def count(pattern: str, text: str = text, is_text: bool = is_text) -> str:
            return (
                f"count_if(regexp_full_match({text}, '{pattern}'))" if is_text else "0"
            )

        sums += [
            "count(*)",
            f"count_if({missing})",
            f"count({value})",
            f"approx_count_distinct(c{frame.place(name)})"
            if is_text or not is_simple or "INT" in kind
            else f"approx_count_distinct({value})",
            present
            if kind.startswith(("TIME", "DATE"))
            else count(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}([ T]\d\d?:.*)?"),
            present if kind == "BOOLEAN" else count("(?i)true|false"),
            count(r"0\d+"),
            f"{count('-?[0-9.]+,[0-9]+')} * (count({value}) < {present})::INT",
            f"coalesce(bool_and({finite} = round({finite})), false)",
            *(
                f"coalesce({x}({finite}), 0)"
                for x in ("min", "max", "avg", "stddev_pop")
            ),
        ]
    found = frame.query(sums)[0] if sums else ()
    width = len(Survey._fields) - 3
    return [Survey(*x, *found[i * width :][:width]) for i, x in enumerate(heads)]


def _is_in(name: str, names: Sequence[str]) -> bool:
    return name.lower() in (x.strip().lower() for x in names)


def why_left_out(frame: Frame, x: Survey) -> str | None:
    """What a column is, if it tells of the logs and not of the decisions."""
    if _UNNAMED.fullmatch(x.name):
        return "it has no name, like an index"
    if not x.present:
        return "it is empty"
    if x.shape:
        return None
    is_late = x.is_numeric and x.least > 1e7
    if x.times >= 0.9 * x.present or (_TIME.fullmatch(x.name) and is_late):
        return "it is a time"
    counts = x.is_numeric and x.is_whole and x.greatest - x.least + 1 == x.rows
    is_label = _ID.fullmatch(x.name) or not x.is_numeric
    if (counts or is_label) and x.distinct > x.rows / 2:  # That count is a rough one.
        distinct = frame.query([f"count(DISTINCT {frame.text(x.name)})"])[0][0]
        enough = x.rows >= 20 or _COUNTER.fullmatch(x.name)
        if enough and distinct >= (0.95 * x.rows if is_label else x.rows):
            return "its rows all differ, like an index"
    return None


def _label_type(x: Survey) -> str:
    if not x.is_numeric or x.numbers < x.present or x.times:
        return "string"
    if x.flags == x.rows:
        return "bool"
    if x.is_whole:
        return "int64" if max(-x.least, x.greatest) < 2**63 else "string"
    return "float64"


def raw_values(frame: Frame, column: Column) -> str:
    """SQL for a column as the export takes it; a missing id is -1."""
    name = column.name
    if name == schema.CONSTANT and frame.find(name) is None:
        return "0::FLOAT"
    if column.shape:
        return frame.array(name, len(column.shape))
    if column.dtype == "string":
        return frame.text(name)
    if column.dtype == "int64":
        return f"coalesce({frame.integer(name)}, -1)"
    return frame.number(name)


def _vocabulary(frame: Frame, x: Survey, most: int, fewest_rows: int) -> Column:
    column = Column(x.name, _label_type(x), labels=())
    found = frame.query(
        [f"{raw_values(frame, column)} AS label"],
        f"GROUP BY label HAVING count(*) >= {fewest_rows} AND label IS NOT NULL "
        f"ORDER BY count(*) DESC, label LIMIT {most}",
    )
    labels = sorted(bool(v) if column.dtype == "bool" else v for (v,) in found)
    return Column(x.name, column.dtype, labels=labels)


def feature(frame: Frame, x: Survey, table: Table) -> Column:
    """How a column of the observation is to be read."""
    if x.name.lower() in schema.RESERVED:
        is_mask = x.name.lower() == masks.MASK_KEY
        if len(x.shape) != 2 - is_mask:
            raise SestetError(
                f"{frame.name}, column {x.name!r}: expected a list with "
                f"{'a flag' if is_mask else 'a list of numbers'} for each action."
            )
        return Column(x.name, "bool" if is_mask else "float32", x.shape)
    if x.shape:
        return Column(x.name, "float32", x.shape, flagged=bool(x.missing))
    is_id = bool(_ID.fullmatch(x.name)) and x.is_whole
    if not _is_in(x.name, table.numbers) and (
        _is_in(x.name, table.labels) or is_id or not x.is_numeric
    ):
        # Values that occur once share the label of unseen ones, which so is learned.
        return _vocabulary(frame, x, table.max_labels, 2)
    # Rounded, since the last digits of a sum depend on the order of the rows.
    scale = float(f"{x.deviation:.3g}") if x.greatest > x.least else 1.0
    centre = round(x.mean / scale, 2) * scale
    is_far = abs(centre) > 1e3 * scale or not 1e-30 < scale < 1e30
    dtype = "bool" if x.flags == x.rows else "float64" if is_far else "float32"
    return Column(x.name, dtype, (), None, centre, scale, bool(x.missing))


def action(
    frame: Frame, found: Sequence[Survey], table: Table, choices: int | None
) -> Column:
    """How the action is to be read. `choices` is the length of any mask."""
    x, labels = found[0], table.actions
    if labels is not None:
        dtype = {str: "string", bool: "bool", int: "int64"}.get(type(labels[0]))
        return Column(x.name, dtype or "float64", labels=list(labels))
    are_few = x.distinct <= _FEW and x.rows >= 10 * x.distinct
    seems_discrete = not x.is_numeric or x.is_whole or are_few
    if _is_in(x.name, table.labels) or (
        seems_discrete and not (found[1:] or x.shape or _is_in(x.name, table.numbers))
    ):
        column = _vocabulary(frame, x, _MOST_ACTIONS + 1, 1)
        count = len(column.labels or ())
        if choices and column.dtype == "int64" and count < choices:
            return Column(x.name, "int64", labels=list(range(choices)))
        if count > _MOST_ACTIONS or choices not in (None, count):
            raise SestetError(
                f"{frame.name}, column {x.name!r}: expected "
                + (
                    f"the {choices} actions that are described"
                    if choices
                    else f"at most {_MOST_ACTIONS:,} different actions"
                )
                + ". List them in Table.actions, or add the column to Table.numbers."
            )
        return column
    bounds: Any = [[x.least for x in found], [x.greatest for x in found]]
    if x.shape:
        entries = frame.array(x.name, len(x.shape))
        places = [f"{entries}[{i + 1}]" for i in range(x.shape[0])]
        bounds = [frame.query([f"{f}({p})" for p in places])[0] for f in ("min", "max")]
    shape = x.shape[:1] or ((len(found),) if found[1:] else ())
    bounds = [list(bound) if shape else bound[0] for bound in bounds]
    return Column(x.name, "float32", shape, bounds=bounds)


def describe(column: Column, is_action: bool = False) -> str:
    """What a column was taken for, in words."""
    if column.labels is not None:
        some = ", ".join(f"{x!s:.12}" for x in column.labels[:4])
        more = ", ..." if column.labels[4:] else ""
        return f"{'one of ' * is_action}{len(column.labels):,} labels ({some}{more})"
    if column.bounds is not None:
        return f"continuous, from {column.bounds[0]} to {column.bounds[1]}"
    kind = f"lists of shape {list(column.shape)}" if column.shape else "numbers"
    return kind + ", some missing" * column.flagged
