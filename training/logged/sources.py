"""Detecting the kind of a source of logged data, and reading it."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from sestet.data.logged import datasets, recordings, table_files
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.schema import Growth
from sestet.data.logged.table import Table
from sestet.data.logged.table_files import TableFile
from sestet.utils.errors import SestetError, import_extra

_MINARI_ID = re.compile(r"minari:(.+)|([\w/-]+-v\d+)")


def is_data_frame(source: Any) -> bool:
    """Whether it is a pandas, Polars or Arrow table, or another that Arrow can read."""
    pandas = getattr(sys.modules.get("pandas"), "DataFrame", ())
    return hasattr(source, "__arrow_c_stream__") or isinstance(source, pandas)


def read(
    source: Any,
    known: Specs | None,
    growth: Growth | None = None,
    signals: Sequence[str] = (),
) -> LoggedData:
    """Reads any source, with `known` specs or its own. `growth` applies to tables.

    A table's columns and Minari's `infos` are signals if `signals` names them.
    """
    if isinstance(source, tf.data.Dataset):
        return datasets.from_dataset(source, known)
    if isinstance(source, getattr(sys.modules.get("minari"), "MinariDataset", ())):
        return datasets.from_minari(source, known, signals)
    table = source if isinstance(source, Table) else Table(source)
    if is_data_frame(table.source):
        return _read_table("the data frame", [], table, known, growth, signals)
    given = table.source if isinstance(table.source, list | tuple) else [table.source]
    if not given or not all(isinstance(x, str | os.PathLike) for x in given):
        raise SestetError(
            "Expected a path, a training.Table, a data frame, a tf.data.Dataset or a "
            f"Minari dataset; got {table.source!r:.200}."
        )
    texts = [os.path.expanduser(x) for x in given]
    name = ", ".join(texts)
    if datasets.is_minari_folder(name):
        return datasets.from_minari(name, known, signals)
    if not os.path.exists(name) and (match := _MINARI_ID.fullmatch(name)):
        return datasets.from_minari(match[1] or match[2], known, signals)
    found = (x for text in texts for x in table_files.expand(text))
    files = list({x.path.resolve(): x for x in found}.values())
    if all(x.path.name == recordings.INDEX for x in files):
        return recordings.read(name, [x.path.parent for x in files], known)
    for file in files:
        if file.format is None:
            raise SestetError(
                f"{file.path} is not a table: its name must end in one of "
                f"{', '.join(table_files.FORMATS)}, with or without .gz. For "
                "TFRecords, give a tf.data.Dataset from Python."
            )
        if file.format != files[0].format:
            raise SestetError(
                f"{files[0].path} and {file.path} have different formats."
            )
    return _read_table(name, files, table, known, growth, signals)


def _read_table(name: str, files: Sequence[TableFile], *arguments: Any) -> LoggedData:
    for package in ("pyarrow", "duckdb"):
        import_extra(package, "A table", "tables")
    from sestet.data.tables import reader  # Needs pyarrow and duckdb.

    return reader.read(name, files, *arguments)
