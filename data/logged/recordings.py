"""The folder that `sestet record` writes: NumPy archives, and their specs as JSON."""

import json
import pathlib
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged import logged_data, store
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.store import Rows
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import transition_spec

INDEX = "recording.json"

_VERSION = 1
_BYTES_A_PART = 2**26


def _to_json(spec: Nest) -> Any:
    if isinstance(spec, specs.Spec):
        return specs.to_record(spec)
    if isinstance(spec, Mapping):
        return {"dict": {key: _to_json(part) for key, part in spec.items()}}
    return {"tuple": list(map(_to_json, spec))}


def _from_json(record: Any) -> Nest:
    if "dict" in record:
        return {key: _from_json(part) for key, part in record["dict"].items()}
    if "tuple" in record:
        return tuple(map(_from_json, record["tuple"]))
    return specs.Spec(**record)


def _array_names(steps: Nest) -> list[str]:
    return ["/".join(map(str, path)) for path, _ in nests.flatten_with_paths(steps)]


def write(
    folder: pathlib.Path, episodes: Iterable[Rows], known: Specs, environment: str
) -> None:
    """Makes `folder`, with whole episodes in each of its parts."""
    folder.mkdir()
    parts: list[str] = []
    waiting: list[Rows] = []
    size, signal_names = 0, []

    def flush() -> None:
        rows = store.concatenate(waiting)
        leaves = tf.nest.flatten(rows.steps)
        arrays = dict(zip(_array_names(rows.steps), leaves, strict=True))
        parts.append(f"part-{len(parts):05}.npz")
        np.savez_compressed(folder / parts[-1], **arrays, propensity=rows.propensity)
        waiting.clear()

    for episode in episodes:
        waiting.append(episode)
        signal_names = sorted(episode.steps.signals)
        size += sum(leaf.nbytes for leaf in tf.nest.flatten(episode))
        if size > _BYTES_A_PART * (len(parts) + 1):
            flush()
    if waiting:
        flush()
    index = {"format_version": _VERSION, "environment": environment, "parts": parts}
    index |= {name: _to_json(spec) for name, spec in known._asdict().items()}
    index["signals"] = signal_names
    (folder / INDEX).write_text(json.dumps(index, indent=2) + "\n", "utf-8")


def _index(folder: pathlib.Path) -> tuple[Specs, list[str], set[str]]:
    """The specs, the parts' files and the signals."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["format_version"] <= _VERSION:
            both = (_from_json(index[name]) for name in Specs._fields)
            return Specs(*both), list(index["parts"]), set(index.get("signals", ()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SestetError(f"{folder / INDEX} cannot be read ({error}).") from error
    raise SestetError(f"{folder} has a newer format. Upgrade Sestet.")


def read(name: str, folders: Sequence[pathlib.Path], known: Specs | None) -> LoggedData:
    """The rows of one or more recordings, with the signals that all of them have."""
    indices = {folder: _index(folder) for folder in folders}
    wanted = known or indices[folders[0]][0]
    signal_names = set.intersection(*(names for *_, names in indices.values()))
    marks: list[str] = []

    def chunks() -> Iterator[Rows]:
        for folder, (own, parts, _) in indices.items():
            layout = transition_spec(*own, (), signal_names)
            for path in (folder / part for part in parts):
                try:
                    with np.load(path) as arrays:
                        leaves = [arrays[x] for x in _array_names(layout)]
                        propensity = arrays["propensity"]
                except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
                    raise SestetError(f"{path} cannot be read ({error}).") from error
                marks.append(logged_data.mark_of(path))
                steps = tf.nest.pack_sequence_as(layout, leaves)
                rows = Rows(steps, propensity, np.ones(len(propensity), bool))
                yield logged_data.conformed(rows, wanted, str(folder))

    return logged_data.gather(name, chunks(), wanted, marks=marks)
