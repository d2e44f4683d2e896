"""A run as `sestet train` describes it, to be built here or in another process."""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import gin

from sestet.agents.base import Agent
from sestet.experiments.process_pool import NeedsNewProcessError
from sestet.training import experiment
from sestet.training.compiling import compilation
from sestet.training.configuration import config, presets, threads
from sestet.training.reports.logs import read_metrics
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory
from sestet.training.trainer import Trainer
from sestet.utils.errors import SestetError, suggest


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The arguments of `experiment.configure`, except the run directory."""

    agent: str
    env: str | None
    gin_files: tuple[str, ...]
    gin_params: tuple[str, ...]
    overrides: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        agent: str,
        env: str | None,
        gin_files: Sequence[files.PathLike],
        gin_params: Sequence[str],
        flags: Mapping[str, Any],
    ) -> Self:
        """From the arguments of a public function, whose `flags` are those of `Run`."""
        if not (isinstance(agent, str) and isinstance(env, str | None)):
            raise SestetError(
                f"Expected the names of an agent and an environment, got {agent!r} and "
                f"{env!r}. One of your own is named as 'module:Name'."
            )
        for name, given in (("gin_files", gin_files), ("gin_params", gin_params)):
            if not isinstance(given, list | tuple):
                raise SestetError(f"{name} must be a list; got {given!r}.")
        known = [x.name for x in dataclasses.fields(experiment.Run)]
        for name in flags.keys() - set(known):
            raise SestetError(f"There is no flag {name!r}.{suggest(name, known)}")
        overrides = {
            f"Run.{name}": os.fspath(x) if isinstance(x, os.PathLike) else x
            for name, x in flags.items()
            if x is not None
        }
        paths = tuple(os.fspath(x) for x in gin_files)
        return cls(agent, env, paths, tuple(gin_params), overrides)

    def varied(self, values: Mapping[str, Any], seed: int) -> Self:
        """With more values by gin name, which override its own bindings."""
        return dataclasses.replace(
            self,
            gin_params=(*self.gin_params, *as_bindings(values)),
            overrides={**self.overrides, "Run.seed": seed},
        )

    def configure(self, run_dir: pathlib.Path | None) -> experiment.Configuration:
        return experiment.configure(
            self.agent,
            self.env,
            run_dir,
            self.gin_files,
            self.gin_params,
            dict(self.overrides),
        )

    def build(self, run_dir: pathlib.Path | None, **more: Any) -> tuple[Trainer, int]:
        given = self.configure(run_dir).given
        made = experiment.make_trainer(
            self.agent, self.env, run_dir, given=given, **more
        )
        config.warn_if_unused(given)
        return made


def as_bindings(values: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {value!r}" for name, value in values.items()]


class Prepared(NamedTuple):
    """The objects that `sestet train` builds before it calls `trainer.run(steps)`."""

    agent: Agent
    env: Any
    trainer: Trainer
    steps: int


def prepare(
    agent: str,
    env: str | None = None,
    run_dir: files.PathLike | None = None,
    *,
    gin_files: Sequence[files.PathLike] = (),
    gin_params: Sequence[str] = (),
    **flags: Any,
) -> Prepared:
    """Builds a run from its preset, as `sestet train` does, and seeds the process.

    Existing gin bindings override the preset. The bindings that this call makes for
    Sestet's names are undone when it returns.

    Args:
        agent: A built-in agent's name, or "module:Class".
        env: As for `envs.load`.
        run_dir: As for `Trainer`. An existing run brings its own settings.
        gin_files: Gin files, which override the preset, in order.
        gin_params: Bindings, which override the files.
        **flags: `steps`, `seed`, `data` and the other settings of gin's `Run`.
    """
    recipe = Recipe.of(agent, env, gin_files, gin_params, flags)
    with config.for_now():
        trainer, steps = recipe.build(
            None if run_dir is None else RunDirectory(run_dir).path
        )
    return Prepared(trainer.agent, trainer.env, trainer, steps)


def list_agents() -> dict[str, list[str]]:
    """Each built-in agent's name, with the environments and tasks of its presets."""
    return {x: presets.tasks_of(x) for x in sorted(experiment.built_in_agents())}


def train(
    recipe: Recipe,
    run_dir: pathlib.Path,
    report: Callable[[dict[str, float]], bool] | None = None,
) -> list[dict[str, Any]]:
    """Trains a run in a pool's process, and returns its log. `report` is a callback."""

    def choose_threads(*run: Any) -> None:
        # Floating-point sums may depend on the thread count. A sweep's run must equal a
        # single run, but a tuning trial (which has `report`) need not.
        if not threads.choose(*run) and report is None:
            raise NeedsNewProcessError

    gin.clear_config()
    compilation.share_with_the_last_run()
    trainer, steps = recipe.build(run_dir, before_building=choose_threads)
    trainer.progress = False
    trainer.callbacks = [*trainer.callbacks, *filter(None, [report])]
    with experiment.closing(trainer):
        trainer.run(steps)
    return read_metrics(run_dir)
