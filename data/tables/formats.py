"""From CSV, JSON and Parquet files, and from data frames, to Arrow tables.

CSV and JSON values arrive as the text that the file has. Temporary files have no name,
so nothing of a table is left behind, however the process ends.
"""

import contextlib
import csv
import io
import itertools
import mmap
import pathlib
import re
import shutil
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sestet.data.logged.table_files import TableFile
from sestet.data.tables.numerals import BLANKS
from sestet.utils.errors import SestetError

IsAction = Callable[[str], bool]
"""Whether a name is that of an action's column, by which a header is recognised."""

END_OF_FILE = "\x1a"
"""The character that some programs for Windows end a file with."""

_ROWS_AT_ONCE = 2**15
_MOST_TITLE_LINES = 100
_SPARE_COLUMNS = 8
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    """One file of a table.

    Attributes:
        name: What to call it.
        table: Its rows. The header's names may be empty, or occur twice.
        untyped: The columns that are text here though the file does not say so.
        separator: The separator, for a CSV file.
        is_sparse: Whether a column may be absent because it has no values, as in JSON.
    """

    name: str
    table: pa.Table
    untyped: frozenset[str] = frozenset()
    separator: str | None = None
    is_sparse: bool = False


_Opened = tuple[Part, Iterator[pa.RecordBatch]]
"""A part whose table is still empty, and the batches of its rows."""


def from_data_frame(name: str, source: Any) -> Part:
    """A pandas, Polars or Arrow table, or any other with Arrow's stream interface."""
    try:
        return Part(name, pa.table(source))
    except (pa.ArrowException, ValueError, TypeError) as error:
        cause = "; ".join(map(str, error.args))
        raise SestetError(f"{name} cannot be read: {cause:.300}") from error


def from_files(
    files: Sequence[TableFile], encoding: str, is_action: IsAction
) -> list[Part]:
    """The files' rows, mapped from a temporary file, so that they may exceed memory."""
    parts, offsets = [], [0]
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
    }
    with tempfile.TemporaryFile() as spool, duckdb.connect(config=settings) as db:
        db.execute("SET enable_progress_bar = false")
        for file in files:
            with _naming(file.path, encoding), tempfile.TemporaryFile() as scratch:
                if file.format == "parquet":
                    part, batches = _parquet(file.path)
                elif file.format == "json":
                    part, batches = _json(db, file.path, encoding, scratch)
                else:
                    part, batches = _csv(db, file.path, encoding, scratch, is_action)
                with pa.ipc.new_stream(spool, part.table.schema) as writer:
                    for batch in batches:
                        writer.write_batch(batch)
            parts.append(part)
            offsets.append(spool.tell())
        spool.flush()
        whole = pa.py_buffer(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    tables = (
        pa.ipc.open_stream(whole[start:stop]).read_all()
        for start, stop in itertools.pairwise(offsets)
    )
    return [
        _with_partitions(part._replace(table=table), file.folders)
        for part, table, file in zip(parts, tables, files, strict=True)
    ]


@contextlib.contextmanager
def _naming(path: pathlib.Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise SestetError(
            f"{path} is not {encoding} text. Name its encoding in Table.encoding: "
            'files from Excel on Windows often have "cp1252" or "utf-16".'
        ) from error
    except (duckdb.Error, pa.ArrowException, OSError, csv.Error) as error:
        lines = str(error).partition("Possible fixes")[0].strip().splitlines()
        cause = " ".join(f"{line:.150}" for line in lines[:2] + lines[2:][-1:])
        cause = re.sub(r'Invalid Input Error: | in file "/dev/fd/\d+"', "", cause)
        raise SestetError(f"{path} cannot be read: {cause}") from error


def _with_partitions(part: Part, folders: Sequence[str]) -> Part:
    """Adds a column for each folder such as `country=NO`, unless the file has it."""
    for folder in folders:
        name, equals, value = map(urllib.parse.unquote, folder.partition("="))
        if equals and name.lower() not in map(str.lower, part.table.column_names):
            text = pa.array(["" if value == _HIVE_NULL else value])
            zeros = np.zeros(part.table.num_rows, np.int8)
            column = pa.DictionaryArray.from_arrays(zeros, text)
            table = part.table.append_column(name, column)
            part = part._replace(table=table, untyped=part.untyped | {name})
    return part


def _parquet(path: pathlib.Path) -> _Opened:
    file = pq.ParquetFile(pa.OSFile(str(path)))
    empty = pa.Table.from_batches([], file.schema_arrow)
    return Part(str(path), empty), file.iter_batches(_ROWS_AT_ONCE)


def _text(path: pathlib.Path, encoding: str) -> io.TextIOWrapper:
    """The file's text, with all line endings converted to line feeds."""
    compression = _COMPRESSIONS.get(path.suffix.lower())
    return io.TextIOWrapper(pa.input_stream(str(path), compression), encoding)


def _as_utf_8(
    head: Sequence[str], rest: io.TextIOWrapper, scratch: Any, tail: str = ""
) -> str:
    """Copies text to `scratch`, and gives the path by which DuckDB can open that."""
    with open(scratch.fileno(), "w", encoding="utf-8", closefd=False) as out:
        out.writelines(head)
        shutil.copyfileobj(rest, out)
        out.write(tail)
    scratch.seek(0)
    return f"/dev/fd/{scratch.fileno()}"


def _text_table(names: Sequence[str]) -> pa.Table:
    return pa.Table.from_batches([], pa.schema([(x, pa.string()) for x in names]))


def _header(lines: Sequence[str], is_action: IsAction) -> tuple[list[str], str, int]:
    """The header's names, the separator, and the number of lines up to its end.

    It is the first line that names the action. Lines above it are titles.
    """
    found = []
    for start, separator in itertools.product(range(len(lines)), ",;\t|"):
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        names = [x.strip(BLANKS) for x in next(reader)]
        rank = any(map(is_action, names)), len(names) > 1, -start, len(names)
        found.append((rank, names, separator, start + reader.line_num))
        if separator == "|" and max(found)[0][:2] == (True, True):
            break
    return max(found)[1:] if found else ([], ",", 0)


def _csv(
    db: Any, path: pathlib.Path, encoding: str, scratch: Any, is_action: IsAction
) -> _Opened:
    with _text(path, encoding) as text:
        head = itertools.islice(text, _MOST_TITLE_LINES)
        lines = [line.removeprefix("\ufeff") for line in head]
        names, separator, skipped = _header(lines, is_action)
        # Blank lines in place of the header keep the line numbers in DuckDB's errors
        # right. DuckDB silently drops everything after an unclosed quote unless it
        # meets another quote, so the copy ends with a quoted line, which is then
        # filtered out.
        lines = ["\n" * skipped, *lines[skipped:]]
        copy = _as_utf_8(lines, text, scratch, f'\n"{END_OF_FILE}"\n')
    part = Part(str(path), _text_table(names), frozenset(names), separator)
    columns = {f"c{i}": "VARCHAR" for i in range(len(names) + _SPARE_COLUMNS)}
    rows = db.read_csv(
        copy,
        auto_detect=False,
        header=False,
        columns=columns,
        sep=separator,
        quotechar='"',
        escapechar='"',
        null_padding=True,
        parallel=False,  # DuckDB cannot otherwise pad rows that have quoted line ends.
    ).filter(f"c0 IS DISTINCT FROM chr({ord(END_OF_FILE)})")

    def batches() -> Iterator[pa.RecordBatch]:
        before = 0
        for batch in rows.to_arrow_reader(_ROWS_AT_ONCE):
            for spare in batch.columns[len(names) :]:
                filled = pc.not_equal(pc.utf8_trim(spare, BLANKS), "")
                if (row := pc.index(filled, True).as_py()) >= 0:
                    raise SestetError(
                        f"{path}, row {before + row + 1} has more values than the "
                        f"header's {len(names)}. Quote values that hold {separator!r}."
                    )
            before += len(batch)
            yield pa.record_batch(batch.columns[: len(names)], schema=part.table.schema)

    return part, batches()


def _json(db: Any, path: pathlib.Path, encoding: str, scratch: Any) -> _Opened:
    """Reads values as text, since DuckDB's type inference rewrites times and UUIDs."""
    with _text(path, encoding) as text:
        copy = _as_utf_8([text.read(1).removeprefix("\ufeff")], text, scratch)
    objects = "read_json_objects($file, format = 'auto')"

    def query(sql: str, **parameters: Any) -> Any:
        scratch.seek(0)
        return db.sql(sql, params={"file": copy, **parameters})

    orders = query(
        f"SELECT keys FROM (SELECT json_keys(json) AS keys, row_number() OVER () AS n "
        f"FROM {objects}) GROUP BY keys ORDER BY min(n)"
    ).fetchall()
    names = list(dict.fromkeys(key for (keys,) in orders for key in keys or ()))
    if not names:
        return Part(str(path), _text_table([])), iter(())
    pointers = ["/" + x.replace("~", "~0").replace("/", "~1") for x in names]
    kinds = query(
        f"SELECT DISTINCT list_transform(json_type(json, $keys), lambda x: x = "
        f"'VARCHAR') FROM {objects}",
        keys=pointers,
    ).fetchall()
    untyped = (x for i, x in enumerate(names) if not any(k[i] for (k,) in kinds if k))
    part = Part(str(path), _text_table(names), frozenset(untyped), is_sparse=True)
    rows = query(
        f"SELECT json_extract_string(json, $keys) FROM {objects}", keys=pointers
    )

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows.to_arrow_reader(_ROWS_AT_ONCE):
            columns = [pc.list_element(batch[0], i) for i in range(len(names))]
            yield pa.record_batch(columns, schema=part.table.schema)

    return part, batches()
