"""A table's files in DuckDB.

Queries know a column only by its place, as `c0`, and the files only as a view. So no
name or path ever becomes part of one.
"""

import contextlib
import glob
import itertools
import os
import pathlib
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from sestet.utils.errors import SestetError, import_extra, suggest

FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
}
_NOTHING = "('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'null', 'none', '-', '?')"
_ROWS_AT_ONCE = 2**16
_MEMORY = "512MB"


def format_of(path: pathlib.Path) -> str | None:
    name = re.sub(r"\.(gz|zst)$", "", path.name.lower())
    return FORMATS.get(os.path.splitext(name)[1])


@contextlib.contextmanager
def opened(name: str, paths: Sequence[pathlib.Path], comma: bool) -> Iterator["Frame"]:
    """The files as one table, with a decimal `comma` or not."""
    import_extra("pyarrow", "A table", "tables")
    duckdb = import_extra("duckdb", "A table", "tables")
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"memory_limit": _MEMORY, "autoinstall_known_extensions": False}
        try:
            with duckdb.connect(os.path.join(scratch, "db"), config=settings) as db:
                db.execute("SET enable_progress_bar = false")
                yield Frame(db, name, paths, comma)
        except duckdb.Error as error:
            cause = str(error).split("\n\n")[0].replace("\n", " ")
            raise SestetError(f"{name} cannot be read: {cause:.500}") from error


class Frame:
    """Gives SQL for a column's values, and runs queries on all rows that are not empty.

    Attributes:
        name: What to call the files.
        names: Those of the columns.
        types: DuckDB's. In a CSV file all are "VARCHAR".
        is_text: Whether the files are CSV, and so do not say what type a value has.
    """

    def __init__(
        self, db: Any, name: str, paths: Sequence[pathlib.Path], comma: bool
    ) -> None:
        self._db, self.name, self._paths, self._comma = db, name, paths, comma
        # DuckDB takes each path for a glob.
        files, kind = (
            [glob.escape(str(x.absolute())) for x in paths],
            format_of(paths[0]),
        )
        self.is_text = kind == "csv"
        if kind == "csv":
            relation = db.read_csv(
                files,
                header=True,
                all_varchar=True,
                union_by_name=True,
                null_padding=True,
                comment="",
                quotechar='"',
            )
        elif kind == "json":
            relation = db.read_json(files, union_by_name=True, sample_size=-1)
        else:
            relation = db.read_parquet(files, union_by_name=True)
        self.names = [x.strip() for x in relation.columns]
        self.types = list(map(str, relation.types))
        relation.create_view("files")
        places = range(len(self.names))
        self._rows = f"files AS t({', '.join(f'c{i}' for i in places)})"
        if kind != "parquet":  # Text is parsed once, and kept.
            db.execute(f"CREATE TABLE logs AS SELECT * FROM {self._rows}")
            self._rows = "logs"
        if self.is_text:  # As where files were joined.
            values = ", ".join(f"trim(c{i})" for i in places)
            db.execute(f"DELETE FROM logs WHERE [{values}] = ?", [self.names])
        self._labels: Sequence[Any] = ()
        self._filled = " OR ".join(
            f"trim(c{i}) <> ''" if self.types[i] == "VARCHAR" else f"c{i} IS NOT NULL"
            for i in places
        )

    def beyond_the_header(self) -> list[str]:
        """The columns that only rows with too many values have."""
        names = itertools.takewhile(
            re.compile(r"column\d+").fullmatch, self.names[::-1]
        )
        return list(names)[::-1] if self.is_text else []

    def find(self, name: str) -> int | None:
        lower = [x.lower() for x in self.names]
        return (
            lower.index(name.strip().lower()) if name.strip().lower() in lower else None
        )

    def place(self, name: str, setting: str = "") -> int:
        """Where a column is; if it is missing, an error that names the `setting`."""
        if (place := self.find(name)) is None:
            advice = f" Table.{setting} names another." if setting else ""
            raise SestetError(
                f"{self.name} has no column {name!r}.{suggest(name, self.names)} Its "
                f"columns are {', '.join(self.names):.400}.{advice}"
            )
        return place

    def text(self, name: str) -> str:
        """The values as text, with '' for a missing one."""
        place = self.place(name)
        value = f"c{place}" + (" ->> '$'" if self.types[place] == "JSON" else "")
        return f"coalesce(trim(CAST({value} AS VARCHAR)), '')"

    def holds_text(self, name: str) -> bool:
        return self.types[self.place(name)] in ("VARCHAR", "JSON")

    def number(self, name: str) -> str:
        """The values as doubles, with NULL for any that is missing or is no number."""
        place = self.place(name)
        if self.types[place].startswith(("TIMESTAMP", "DATE")):
            return f"epoch(c{place})"
        value = f"TRY_CAST(c{place} AS DOUBLE)"
        if self.holds_text(name):
            text = self.text(name)
            digits = f"replace({text}, ',', '.')" if self._comma else text
            value = (
                f"coalesce(TRY_CAST({digits} AS DOUBLE), CASE lower({text}) "
                f"WHEN 'true' THEN 1 WHEN 'false' THEN 0 "
                f"ELSE epoch({self.time(name)}) END)"
            )
        return f"nullif({value}, 'nan'::DOUBLE)"

    def time(self, name: str) -> str:
        """Text as timestamps, with NULL for any other."""
        text = self.text(name)
        return (
            f"CASE WHEN {text} LIKE '____-__-%' THEN TRY_CAST({text} AS TIMESTAMP) END"
        )

    def integer(self, name: str) -> str:
        """The values as exact 64-bit integers, or NULL."""
        value = self.text(name) if self.holds_text(name) else f"c{self.place(name)}"
        is_whole = f"{self.number(name)} % 1 = 0"
        return f"CASE WHEN {is_whole} THEN TRY_CAST({value} AS BIGINT) END"

    def array(self, name: str, rank: int) -> str:
        """Lists of so many levels, each as one flat list of doubles; or NULL."""
        value = f"c{self.place(name)}"
        if self.holds_text(name):
            value = (
                f"replace(replace(lower({self.text(name)}), 'true', '1'), 'false', '0')"
            )
        value = f"TRY_CAST({value} AS DOUBLE{'[]' * rank})"
        return "flatten(" * (rank - 1) + value + ")" * (rank - 1)

    def missing(self, name: str) -> str:
        """Whether a value that should be a number is left out."""
        place = self.place(name)
        if self.holds_text(name):
            return f"lower({self.text(name)}) IN {_NOTHING}"
        if self.types[place] in ("FLOAT", "DOUBLE"):
            return f"coalesce(isnan(c{place}), true)"
        return f"c{place} IS NULL"

    def hold_labels(self, labels: Sequence[Any]) -> None:
        """Makes them the table `labels`, for queries to read."""
        self._labels = labels
        self._db.execute("CREATE TABLE labels AS SELECT unnest(?)", [list(labels)])

    def query(self, columns: Sequence[str], rest: str = "") -> list[Any]:
        """The rows of a SELECT, with `rest` after its WHERE clause."""
        return self._select(columns, rest).fetchall()

    def _select(self, columns: Sequence[str], rest: str) -> Any:
        rows = f"{self._rows} WHERE ({self._filled})"
        return self._db.sql(f"SELECT {', '.join(columns)} FROM {rows} {rest}")

    def batches(
        self, columns: Sequence[str], episode: str | None
    ) -> Iterator[list[Any]]:
        """Arrow arrays of all rows, in the files' order within each episode."""
        order = ""
        if episode is not None:
            keys = self.integer(episode), self.text(episode), "row_number() OVER ()"
            order = f"ORDER BY {', '.join(keys)}"
        for batch in self._select(columns, order).to_arrow_reader(_ROWS_AT_ONCE):
            if len(batch):
                yield batch.columns

    def complaint(
        self, column: str, is_faulty: Callable[["Frame"], str], fault: str
    ) -> str:
        """Names the first file and row where the SQL of `is_faulty` holds."""
        for path in self._paths:
            with opened(str(path), [path], self._comma) as file:
                if column in set(self.beyond_the_header()) - set(file.names):
                    continue
                if self._labels:
                    file.hold_labels(self._labels)
                row = file._db.execute(
                    f"SELECT n, {file.text(column)} FROM (SELECT row_number() OVER () "
                    f"AS n, * FROM {file._rows}) WHERE ({file._filled}) AND "
                    f"({is_faulty(file)}) ORDER BY n LIMIT 1"
                ).fetchone()
            if row:
                value = repr(f"{row[1]:.60}") if row[1] else "an empty value"
                if re.fullmatch(r"-?[\d.]+,\d+", row[1]) and not self._comma:
                    fault += ". If its comma is a decimal one, set Table.decimal=','"
                return f"{path}, column {column!r}, row {row[0]}: {value} {fault}."
        return f"{self.name}, column {column!r}: a value {fault}."

    def refuse(
        self, column: str, is_faulty: Callable[["Frame"], str], fault: str
    ) -> NoReturn:
        raise SestetError(self.complaint(column, is_faulty, fault))

    def require_none(
        self, faults: Sequence[tuple[str, Callable[["Frame"], str], str]]
    ) -> None:
        """Raises the `complaint` about the first of these that any row has."""
        if faults:
            found = self.query([f"bool_or({test(self)})" for _, test, _ in faults])[0]
            for fault, is_found in zip(faults, found, strict=True):
                if is_found:
                    self.refuse(*fault)
