"""A run directory: which experiment it holds, and where its parts are."""

import dataclasses
import importlib.metadata
import json
import pathlib
import platform
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training import files
from sestet.training.checkpoints import Checkpoints
from sestet.utils import nests
from sestet.utils.errors import SestetError

FORMAT_VERSION = 1
LAST_POLICY, BEST_POLICY = "policy", "best_policy"

_PACKAGES = (
    "sestet",
    "tensorflow",
    "tensorflow-probability",
    "dm-sonnet",
    "gin-config",
    "gymnasium",
    "numpy",
)
# What a trainer leaves if it is killed before it has written run.json.
_EARLY_FILES = {".lock", "workers", "config.gin"}
_MAY_CHANGE = ("debug_summaries",)


def describe_specs(holder: Agent | Environment) -> dict[str, str]:
    """The shape and dtype of each leaf, and the bounds of those of the action."""
    observation = {
        nests.path_name("observation", path): f"{spec.dtype.name} {list(spec.shape)}"
        for path, spec in nests.flatten_with_paths(holder.observation_spec)
    }
    return observation | {
        nests.path_name("action", path): f"{spec.dtype.name} {list(spec.shape)} from "
        f"{spec.minimum.tolist()} to {spec.maximum.tolist()}"
        for path, spec in nests.flatten_with_paths(holder.action_spec)
    }


def _settings(name: str, value: Any) -> dict[str, Any]:
    """The settings in a dataclass, flat."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        flat = {name: type(value).__name__}
        for field in dataclasses.fields(value):
            if not field.name.endswith("_spec") and field.name not in _MAY_CHANGE:
                flat |= _settings(f"{name}.{field.name}", getattr(value, field.name))
        return flat
    return {name: value}


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Sequence):
        return list(value)
    return getattr(value, "__name__", type(value).__name__)


def describe_experiment(agent: Agent, env: Environment, seed: int) -> dict[str, Any]:
    """All that must stay the same for a run to be resumed, as JSON would give it back.

    Networks and functions are known by their names only.
    """
    experiment = (
        {"agent": type(agent).__name__, "environment": env.name}
        | {"environment_options": getattr(env, "options", {}), "backend": env.backend}
        | {"num_envs": env.num_envs, "workers": agent.reducer.workers, "seed": seed}
        | describe_specs(env)
        | _settings("agent", agent)
    )
    return json.loads(json.dumps(experiment, default=_for_json, skipkeys=True))


class RunDirectory:
    """The files of one run, as one worker sees them.

    Attributes:
        path: The run directory.
        own: Where this worker keeps its lock and checkpoints; `path` for the chief.
    """

    def __init__(self, path: files.PathLike, worker: int = 0) -> None:
        self.path = pathlib.Path(path)
        self.own = self.path / "workers" / str(worker) if worker else self.path
        self.checkpoints = Checkpoints(self.own / "checkpoints")
        self.config_path = self.path / "config.gin"
        self.metrics_path = self.path / "metrics.jsonl"
        self._record_path = self.path / "run.json"

    def exists(self) -> bool:
        """Whether a run has been started here."""
        with files.writing(self.path):
            return self._record_path.is_file()

    def read(self) -> dict[str, Any]:
        """The contents of run.json."""
        if not self.exists():
            raise SestetError(
                f"{self.path} is not a run directory: it has no run.json. Give the "
                "--run_dir of a `sestet train` command."
            )
        try:
            record = json.loads(self._record_path.read_text("utf-8"))
            version = int(record["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SestetError(
                f"{self._record_path} cannot be read ({error}). Restore it from a "
                "copy, or choose another run directory."
            ) from error
        if version > FORMAT_VERSION:
            raise SestetError(
                f"{self.path} has format version {version}, and this Sestet reads up "
                f"to {FORMAT_VERSION}. Upgrade Sestet."
            )
        return record

    def require_free_for(self, experiment: dict[str, Any]) -> None:
        """Raises an error unless the folder is new, empty, or holds this experiment."""
        advice = "Choose another run directory"
        if self.exists():
            # Only what the run recorded counts: a later release may add settings.
            for name, value in self.read()["experiment"].items():
                if experiment.get(name) != value:
                    raise SestetError(
                        f"{self.path} holds another experiment: its {name} is "
                        f"{value!r}, not {experiment.get(name)!r}. {advice}, or repeat "
                        "its settings."
                    )
        elif self.path.exists():
            with files.writing(self.path):
                names = {
                    p.name.removesuffix(files.PARTIAL) for p in self.path.iterdir()
                }
            if (
                ".lock" not in names and names - {"workers"}
            ) or names - _EARLY_FILES - {"run.json"}:
                raise SestetError(
                    f"{self.path} holds files that are not a run's. {advice}."
                )

    def create(self, experiment: dict[str, Any], env: Environment) -> None:
        """Records a new run; leaves an existing one as it is."""
        if self.exists():
            return
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            try:
                versions[package] = importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:
                versions[package] = "unknown"
        record = {
            "format_version": FORMAT_VERSION,
            "experiment": experiment,
            "environment_is_loadable": getattr(env, "loadable", False),
            "versions": versions,
        }
        with files.writing(self.path):
            files.replace_file(self.config_path, gin.operative_config_str())
            files.replace_file(self._record_path, json.dumps(record, indent=2) + "\n")

    def policy_path(self, best: bool = False) -> pathlib.Path:
        """The SavedModel of the last or the best policy. Nothing else is read."""
        self.read()
        name = BEST_POLICY if best else LAST_POLICY
        step = self.checkpoints.newest_whole(name + "/")
        if step is None:
            raise SestetError(
                f"{self.path} has no whole checkpoint yet. Train it first."
            )
        if not (path := self.checkpoints.path(step) / name).is_dir():
            raise SestetError(
                f"{self.path} has no best policy, since it has not been evaluated. Use "
                "the last policy, or train on with evaluation."
            )
        return path


def load_policy(run_dir: files.PathLike, best: bool = False) -> Any:
    """The last or the best policy of a run, as `tf.saved_model.load` gives it."""
    policy = tf.saved_model.load(str(RunDirectory(run_dir).policy_path(best)))
    # A function holds its variables weakly, which would break `load_policy(...).act()`.
    for function in vars(policy).values():
        if isinstance(function, tf.types.experimental.PolymorphicFunction):
            function.weights = policy.weights
    return policy
