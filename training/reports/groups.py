"""Grouping runs that differ only in seed, and naming groups by how they differ."""

import json
import pathlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sestet.training.configuration import bindings
from sestet.training.reports.logs import read_metrics
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory

_SEED = re.compile(r"(Run\.|agent\.(team_\w+\.)?)?seed")
_OF_ONE_START = ("Run.", "Trainer.")


class Group(NamedTuple):
    """Runs on one task, which is an environment or logged data."""

    task: str
    name: str
    runs: list[pathlib.Path]


class _Run(NamedTuple):
    path: pathlib.Path
    seed: int
    settings: dict[str, Any]


def _inside(folder: pathlib.Path) -> Iterator[pathlib.Path]:
    if (folder / "run.json").is_file():
        yield folder
    elif folder.is_dir():
        for path in sorted(folder.iterdir()):
            yield from _inside(path)


def runs_in(folders: Sequence[files.PathLike]) -> list[pathlib.Path]:
    """The runs at any depth in these folders. A folder with none is kept as it is."""
    paths = (RunDirectory(folder).path for folder in folders)
    found = (run for path in paths for run in list(_inside(path)) or [path])
    return list({run.resolve(): run for run in found}.values())


def _split(
    runs: list[_Run], more: Callable[[_Run], dict[str, Any]]
) -> list[list[_Run]]:
    """Splits runs into groups by their settings, and by those that `more` gives.

    A setting from `more` counts only if every run has it and some runs differ in it.
    """
    found, parts = list(map(more, runs)), {}  # type: ignore[var-annotated]
    names = [x for x in found[0] if all(x in other for other in found)]
    names = [x for x in names if any(other[x] != found[0][x] for other in found)]
    for run, values in zip(runs, found, strict=True):
        own = run.settings | {name: values[name] for name in names}
        parts.setdefault(json.dumps(own, sort_keys=True), []).append(
            run._replace(settings=own)
        )
    return list(parts.values())


def _bound(run: _Run, of_one_start: bool) -> dict[str, Any]:
    """A run's `Run` and `Trainer` bindings if `of_one_start`; else all the others."""
    folder = RunDirectory(run.path)
    found = bindings.resolved(folder.config()) if folder.config_path.is_file() else {}
    return {
        name: value
        for name, value in found.items()
        if not _SEED.fullmatch(name) and name.startswith(_OF_ONE_START) == of_one_start
    }


def _read(path: pathlib.Path) -> _Run:
    record = RunDirectory(path).read()
    settings = {k: x for k, x in record["experiment"].items() if not _SEED.fullmatch(k)}
    if changes := record.get("changes"):
        settings["changes"] = "; ".join(
            f"{x['from']} until step {x['step']}" for x in changes
        )
    return _Run(path, record["experiment"]["seed"], settings)


def _task(settings: dict[str, Any]) -> str:
    return settings["environment"] or "Logged data"


def _name(own: dict[str, Any], others: list[dict[str, Any]]) -> str:
    """The agent, plus the settings that differ from its other runs on the same task."""
    others = [x for x in others if (x["agent"], _task(x)) == (own["agent"], _task(own))]
    names = [k for k, v in own.items() if any(x.get(k, v) != v for x in others)]
    return ", ".join(
        [own["agent"], *(f"{x.removeprefix('agent.')}={own[x]}" for x in names)]
    )


def _one_for_each_seed(runs: list[_Run]) -> list[_Run]:
    """Among runs with the same settings and seed, keeps the one trained longest."""

    def last_step(run: _Run) -> float:
        return max((line["step"] for line in read_metrics(run.path)), default=0)

    kept: dict[int, _Run] = {}
    for run in runs:
        if (first := kept.setdefault(run.seed, run)) is not run:
            kept[run.seed], other = sorted((first, run), key=last_step, reverse=True)
            warnings.warn(
                f"{other.path} is left out: it repeats {kept[run.seed].path}, with the "
                "same settings and seed.",
                stacklevel=2,
            )
    return list(kept.values())


def groups(runs: Sequence[pathlib.Path]) -> list[Group]:
    parts = _split(list(map(_read, runs)), lambda _: {}) if runs else []
    parts = [x for part in parts for x in _split(part, lambda run: _bound(run, False))]
    # Runs of one group may differ in trainer settings, such as length or log period.
    # Split by those only if a seed occurs twice.
    parts = [
        _one_for_each_seed(x)
        for part in parts
        for x in (
            [part]
            if len({run.seed for run in part}) == len(part)
            else _split(part, lambda run: _bound(run, True))
        )
    ]
    everyone, found = [part[0].settings for part in parts], []
    names = [(_task(x), _name(x, everyone)) for x in everyone]
    for (task, name), part in zip(names, parts, strict=True):
        place = f" ({part[0].path})" if names.count((task, name)) > 1 else ""
        found.append(Group(task, name + place, [run.path for run in part]))
    return found
