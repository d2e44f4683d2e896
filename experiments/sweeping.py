"""Sweeps: an ordinary run for each seed and each point of a hyperparameter grid."""

import itertools
import math
import pathlib
import re
import zlib
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sestet.experiments import comparison, recipes
from sestet.experiments.process_pool import Pool
from sestet.experiments.recipes import Recipe
from sestet.training.reports import final_scores
from sestet.training.reports.progress import Progress
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError
from sestet.utils.settings import Count, require

_MOST_MEMBERS = 100_000
_MOST_ORDERS = 720  # Every order of six settings.


class Member(NamedTuple):
    """One run of a sweep.

    Attributes:
        run_dir: The run's directory.
        seed: Its seed.
        settings: Its hyperparameters from the grid, by gin name.
        error: Why it failed; None if it did not.
    """

    run_dir: pathlib.Path
    seed: int
    settings: dict[str, Any]
    error: str | None = None


def sweep(
    agent: str,
    env: str | None = None,
    *,
    run_dir: files.PathLike,
    seeds: int = 5,
    grid: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    progress: bool = True,
    gin_files: Sequence[files.PathLike] = (),
    gin_params: Sequence[str] = (),
    **flags: Any,
) -> list[Member]:
    """Trains each combination of hyperparameters on each seed, or resumes doing so.

    The runs take place in other processes, which see none of this process's gin
    bindings.

    Args:
        agent: As for `prepare`.
        env: As for `prepare`.
        run_dir: The folder for all the runs.
        seeds: The number of seeds, which count up from the flag `seed`.
        grid: The values to try for each hyperparameter, by gin name.
        jobs: How many runs train at once; by default one for each core.
        progress: Whether to print a line for each run that ends, on standard error.
        gin_files: As for `prepare`.
        gin_params: As for `prepare`.
        **flags: As for `prepare`.
    """
    require(Count, seeds=seeds)
    recipe = Recipe.of(agent, env, gin_files, gin_params, flags)
    grid = {name: _values(name, x, recipe) for name, x in (grid or {}).items()}
    if (count := seeds * math.prod(map(len, grid.values()))) > _MOST_MEMBERS:
        raise SestetError(f"A sweep may have {_MOST_MEMBERS:,} runs, not {count:,}.")
    points = [
        dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())
    ]
    folder, first = folder_for_runs(run_dir), flags.get("seed") or 0
    existing = {path.name for path in folder.iterdir()}
    members = [
        Member(folder / name / f"seed-{seed}", seed, settings)
        for name, settings in ((_folder_name(x, existing), x) for x in points)
        for seed in range(first, first + seeds)
    ]
    with Pool(jobs, count) as pool:
        return train_all(pool, recipe, members, progress)


def folder_for_runs(path: files.PathLike) -> pathlib.Path:
    if (run := RunDirectory(path)).exists():
        raise SestetError(
            f"{path} is a single run. Choose another folder for a set of runs."
        )
    with files.writing(path):
        run.path.mkdir(parents=True, exist_ok=True)
    return run.path


def require_free(name: str, recipe: Recipe) -> None:
    """Raises an error if values for a gin name would be overridden."""
    if name == "Run.seed" or name in recipe.overrides:
        flag = "seeds" if name == "Run.seed" else name.removeprefix("Run.")
        raise SestetError(f"{name} cannot be varied, since --{flag} sets it.")


def _values(name: str, values: Any, recipe: Recipe) -> list[Any]:
    require_free(name, recipe)
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not (isinstance(values, list | tuple | range) and values):
        raise SestetError(
            f"The grid needs a list of values for {name}; got {values!r}."
        )
    values = [x.item() if isinstance(x, np.generic) else x for x in values]
    if len(set(map(repr, values))) < len(values):
        raise SestetError(f"The grid has a value of {name} twice, in {values!r}.")
    return values


def _folder_name(settings: Mapping[str, Any], existing: Container[str]) -> str:
    """The settings in alphabetical order, or in an existing folder's order."""
    orders = itertools.islice(itertools.permutations(settings.items()), _MOST_ORDERS)
    found = (name for name in map(_name, orders) if name in existing)
    return next(found, _name(sorted(settings.items())))


def _name(settings: Iterable[tuple[str, Any]]) -> str:
    """A folder name for settings, with a checksum if they had to be altered to fit."""
    text = ",".join(f"{name}={value!r}" for name, value in settings)
    plain = re.sub(r"[^\w.,=+-]+", "_", text, flags=re.A)[:120]
    return plain if plain == text else f"{plain}-{zlib.crc32(text.encode()):08x}"


def train_all(
    pool: Pool, recipe: Recipe, members: Sequence[Member], progress: bool
) -> list[Member]:
    """Trains the members, and returns them with the errors of any that failed."""
    screen, numbers = Progress(len(members), progress), itertools.count(1)

    def train(member: Member) -> Member:
        own = recipe.varied(member.settings, member.seed)
        try:
            lines = pool.call(recipes.train, own, member.run_dir)
        except SestetError as error:
            member, outcome = member._replace(error=str(error)), f"failed: {error}"
        else:
            metric = comparison.usual_metric([lines])
            final = final_scores.of_run(lines, metric)
            outcome = f"{metric} {final.score:.4g}" if final else "done"
            if final and final.is_over:
                outcome += ", over the cost limit"
        if not pool.is_closed:
            screen.say(f"{next(numbers)}/{len(members)} {member.run_dir}: {outcome}")
        return member

    return list(pool.map(train, members))
