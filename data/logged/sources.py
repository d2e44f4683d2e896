"""Telling what kind of logged data a source is."""

import glob
import os
import pathlib
import re
import sys
from typing import Any

import tensorflow as tf

from sestet.data.logged import datasets, recordings, table_files, table_reader
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.table import Table
from sestet.utils.errors import SestetError

_MINARI_ID = re.compile(r"minari:(.+)|([\w/-]+-v\d+)")


def read(source: Any, known: Specs | None, needs_reward: bool = True) -> LoggedData:
    """Any source, for `known` specs or for its own."""
    if isinstance(source, tf.data.Dataset):
        return datasets.from_dataset(source, known)
    if isinstance(source, getattr(sys.modules.get("minari"), "MinariDataset", ())):
        return datasets.from_minari(source, known)
    table = source if isinstance(source, Table) else None
    given = table.source if table else source
    given = given if isinstance(given, list | tuple) else [given]
    if not given or not all(isinstance(x, str | os.PathLike) for x in given):
        raise SestetError(
            "Expected a path, a training.Table, a tf.data.Dataset or a Minari dataset; "
            f"got {source!r:.200}."
        )
    texts = [os.path.expanduser(x) for x in given]
    name = ", ".join(texts)
    if datasets.is_minari_folder(name):
        return datasets.from_minari(name, known)
    if not os.path.exists(name) and (match := _MINARI_ID.fullmatch(name)):
        return datasets.from_minari(match[1] or match[2], known)
    paths = [path for text in texts for path in _expand(text)]
    if all(path.name == recordings.INDEX for path in paths):
        return recordings.read(name, [path.parent for path in paths], known)
    for path in paths:
        if table_files.format_of(path) is None:
            raise SestetError(
                f"{path} is not a table: its name must end in one of "
                f"{', '.join(table_files.FORMATS)}, with or without .gz. For "
                "TFRecords, give a tf.data.Dataset from Python."
            )
        if table_files.format_of(path) != table_files.format_of(paths[0]):
            raise SestetError(f"{paths[0]} and {path} are not of one format.")
    return table_reader.read(name, paths, table or Table(source), known, needs_reward)


def _expand(text: str) -> list[pathlib.Path]:
    """The files that a path or a glob stands for; for a recording, its index."""
    found: list[pathlib.Path] = []
    matches = [text] if os.path.exists(text) else glob.glob(text, recursive=True)
    for path in map(pathlib.Path, sorted(matches)):
        if not path.is_dir():
            found.append(path)
            continue
        # As in Spark, a name that starts with . or _ is not part of the data.
        found += [
            x
            for x in sorted(path.rglob("*"))
            if x.is_file()
            and table_files.format_of(x)
            and not any(p[0] in "._" for p in x.relative_to(path).parts)
        ]
    if not found:
        what = "holds no table or recording" if matches else "does not exist"
        raise SestetError(f"{text} {what}.")
    return list(dict.fromkeys(found))
