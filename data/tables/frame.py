"""All the files of a table as one, with a selection and an order of its rows."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sestet.data.tables.cells import Cells, as_text, held, is_number_type
from sestet.data.tables.formats import END_OF_FILE, Part
from sestet.data.tables.numerals import BLANKS, as_numpy
from sestet.utils.errors import SestetError, suggest

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def key_of(name: str) -> str:
    """A column's name, normalised so that different spellings match."""
    return name.strip(BLANKS).lower()


class Frame:
    """A table's columns by name. Empty rows and repeated headers are left out.

    Attributes:
        name: What to call the table.
        names: The names of its columns.
        missing: The user's words for a missing number.
        size: How many rows are selected.
    """

    def __init__(
        self,
        name: str,
        parts: Sequence[Part],
        missing: Sequence[str] = (),
        decimal: str | None = None,
        earlier_decimal: str | None = None,
    ) -> None:
        self.name, self.missing = name, missing
        self._decimal, self._earlier_decimal = decimal, earlier_decimal
        self._parts = [x for x in parts if x.table.num_rows and x.table.num_columns]
        self._places = list(map(_places, self._parts))
        spelled: dict[str, str] = {}
        for part, places in zip(self._parts, self._places, strict=True):
            for key, place in places.items():
                spelled.setdefault(key, _names(part)[place])
        self._spelled, self.names = spelled, list(spelled.values())
        self._rows = list(map(_real_rows, self._parts))
        self._starts = np.cumsum([0, *map(len, self._rows)])
        self.size = int(self._starts[-1])
        self._order: np.ndarray | None = None
        self._cells: dict[str, Cells] = {}
        if not self.size:
            raise SestetError(f"{name} has no rows.")

    def find(self, name: str) -> str | None:
        """A column's name as the table spells it, if the table has that column."""
        return self._spelled.get(key_of(name))

    def require(self, name: str, setting: str = "") -> str:
        """As `find`, but raises an error that names the `setting` of `Table`."""
        if (found := self.find(name)) is None:
            raise SestetError(self.lacks(name, setting))
        return found

    def lacks(self, name: str, setting: str = "") -> str:
        advice = f" Table.{setting} names another." if setting else ""
        return (
            f"{self.name} has no column {name!r}.{suggest(name, self.names)} Its "
            f"columns are {', '.join(self.names):.400}.{advice}"
        )

    def __getitem__(self, name: str) -> Cells:
        name = self.require(name)
        if name not in self._cells:
            self._cells[name] = self._column(name)
        return self._cells[name]

    def _column(self, name: str) -> Cells:
        places = [x.get(key_of(name)) for x in self._places]
        kinds, is_typed, is_categorical = set(), False, False
        for part, place in zip(self._parts, places, strict=True):
            if place is None or part.table[place].null_count == part.table.num_rows:
                continue
            field = part.table.field(place)
            kinds.add(kind := _plain_type(field.type))
            if field.name not in part.untyped:
                is_typed |= kind == pa.large_string()
                is_categorical |= pa.types.is_dictionary(field.type)
        kind = _common_type(kinds)

        def fetch() -> pa.Array:
            pieces = []
            for part, place, rows in zip(self._parts, places, self._rows, strict=True):
                if place is None or part.table[place].null_count == part.table.num_rows:
                    pieces.append(pa.nulls(len(rows), kind))
                    continue
                chunks = [_converted(x, kind) for x in part.table[place].chunks]
                piece = pa.concat_arrays(chunks)
                pieces.append(piece if len(rows) == len(piece) else piece.take(rows))
            return pa.concat_arrays(pieces) if pieces[1:] else pieces[0]

        return Cells(self, name, fetch, (kind, is_typed, is_categorical))

    def require_everywhere(self, name: str) -> None:
        """Raises an error if a file lacks the column, unless its format is sparse."""
        for part, places in zip(self._parts, self._places, strict=True):
            if key_of(name) not in places and not part.is_sparse:
                raise SestetError(
                    f"{part.name} has no column {name!r}, which other files have. Add "
                    "the column there, or list it in Table.ignore."
                )

    def select(self, rows: np.ndarray) -> None:
        """Keeps these of the selected rows, in this order."""
        if not np.array_equal(rows, np.arange(self.size)):
            self._order = rows if self._order is None else self._order[rows]
            self.size = len(rows)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """The selected entries of an array that has one for each row of the files."""
        return values if self._order is None else held(values[self._order])

    @property
    def files(self) -> np.ndarray:
        """The number of each row's file."""
        return self.pick(np.repeat(np.arange(len(self._rows)), np.diff(self._starts)))

    def where(self, row: int, column: str) -> str:
        """A selected row's file and row number, counted after the header."""
        row = row if self._order is None else self._order[row]
        file = int(np.searchsorted(self._starts, row, "right")) - 1
        number = self._rows[file][row - self._starts[file]] + 1
        return f"{self._parts[file].name}, column {column!r}, row {number}"

    @functools.cached_property
    def _proven_marks(self) -> set[str]:
        found = (self[x].numerals for x in self.names if self[x].is_text)
        return {x.mark for x in found if x.mark and not x.is_word.any()}

    def decimal_mark(self, has_commas: bool) -> str | None:
        """The decimal mark for ambiguous numbers such as 1.200; None if unknown."""
        separators = {x.separator for x in self._parts}
        if self._decimal:
            return self._decimal
        if not has_commas and separators <= {",", None}:
            return "."
        if len(self._proven_marks) == 1:
            return min(self._proven_marks)
        doubtful = has_commas or ";" in separators or self._proven_marks
        return self._earlier_decimal or (None if doubtful else ".")


def _names(part: Part) -> list[str]:
    names = part.table.column_names
    return [x.strip(BLANKS) or f"column{i}" for i, x in enumerate(names)]


def _places(part: Part) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, name in enumerate(_names(part)):
        if _PANDAS_INDEX.fullmatch(name):
            continue
        if places.setdefault(key_of(name), place) != place:
            raise SestetError(
                f"{part.name} has two columns named {name!r}. Rename or remove one."
            )
    return places


def _plain_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_kept = is_number_type(kind) or pa.types.is_boolean(kind)
    is_kept |= pa.types.is_temporal(kind) and not pa.types.is_time(kind)
    return kind if is_kept or pa.types.is_nested(kind) else pa.large_string()


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return kinds.pop()
    if kinds and all(map(pa.types.is_signed_integer, kinds)):
        return pa.int64()
    if kinds and all(map(pa.types.is_floating, kinds)):
        return pa.float64()
    return pa.large_string()


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return _converted(array.dictionary, kind).take(array.indices)
    if array.type == kind:
        return array
    return as_text(array) if kind == pa.large_string() else array.cast(kind)


def _real_rows(part: Part) -> np.ndarray:
    """The rows that are neither empty nor a repeated header from joined files."""
    table = part.table
    own = [
        (name, column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not (name in part.untyped and pa.types.is_dictionary(column.type))
        and not _PANDAS_INDEX.fullmatch(name)
    ]
    is_real = np.ones(table.num_rows, bool)
    for is_header in (False, True)[: 2 if part.separator else 1]:
        rows = np.arange(table.num_rows)
        for name, column in own:
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                column = column if len(rows) == len(column) else column.take(rows)
                texts = pc.utf8_trim(column.fill_null(""), BLANKS + END_OF_FILE)
                same = as_numpy(pc.equal(texts, name if is_header else ""))
            else:  # Arrow cannot take rows of every type.
                same = as_numpy(column.is_null(nan_is_null=True))[rows]
            if not len(rows := rows[same]):
                break
        is_real[rows] = False
    return np.flatnonzero(is_real)
