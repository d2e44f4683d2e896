"""Which files a path, a folder or a glob stands for."""

import glob
import itertools
import os
import pathlib
import re
from typing import NamedTuple

from sestet.utils.errors import SestetError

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


class TableFile(NamedTuple):
    """A file, and the names of the folders between the source and it."""

    path: pathlib.Path
    folders: tuple[str, ...] = ()

    @property
    def format(self) -> str | None:
        name = re.sub(r"\.(gz|zst)$", "", self.path.name.lower())
        return FORMATS.get(os.path.splitext(name)[1])


def expand(text: str) -> list[TableFile]:
    """The files of a source, in natural order: `part-2` comes before `part-10`."""
    source = pathlib.Path(text)
    if source.exists() and not source.is_dir():
        return [TableFile(source)]
    root, matches = source, [source]
    if not source.exists():
        fixed = itertools.takewhile(lambda x: glob.escape(x) == x, source.parts)
        root = pathlib.Path(*fixed)
        matches = list(map(pathlib.Path, glob.glob(text, recursive=True)))
    found = set()
    for match in matches:
        for path in match.rglob("*") if match.is_dir() else [match]:
            *folders, name = path.relative_to(root).parts
            file = TableFile(path, tuple(folders))
            # As in Spark, a name that starts with . or _ is not part of the data.
            is_hidden = any(x[0] in "._" and "=" not in x for x in (*folders, name))
            if path.is_file() and not is_hidden and (file.format or path is match):
                found.add(file)
    if not found:
        what = "holds no table or recording" if matches else "does not exist"
        raise SestetError(f"{text} {what}.")
    return sorted(found, key=_natural_order)


def _natural_order(file: TableFile) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", str(file.path))
    return [int(x) if i % 2 else x for i, x in enumerate(pieces)], str(file.path)
