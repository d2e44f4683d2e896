"""A task's part of a checkpoint: variables, changed parameters and opponents."""

import contextlib
import json
import pathlib
from collections.abc import Collection
from typing import Any

import numpy as np

from sestet.agents.base import Agent
from sestet.envs import graph_parameters
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.envs.host import attributes, environment
from sestet.training.opponents import frozen
from sestet.training.runs import files, variable_files
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names

_VARIABLES, _PARAMETERS = "task", "parameters.json"
_UNMOVED, _UNSAVED = "unmoved.json", "unsaved.json"
_CONTAINERS = {"list": list, "tuple": tuple, "dict": dict}


def encoded(value: Any) -> Any:
    """A parameter's value in JSON's types; raises `TypeError` if it has none."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return {"array": value.tolist(), "dtype": value.dtype.str}
    if type(value) in _CONTAINERS.values():
        parts = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: list(map(encoded, parts))}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"], value["dtype"])[()]
    ((kind, parts),) = value.items()
    return _CONTAINERS[kind](map(_decoded, parts))


class TaskState:
    """Saves and restores an environment's parameters, and an agent's frozen copies.

    Attributes:
        restored: The parameters that the last `restore` has changed.
    """

    def __init__(self, agent: Agent, env: Environment | None) -> None:
        self._agent, self._env = agent, env
        in_graph = isinstance(env, GraphEnvironment)
        self._own = graph_parameters.all_variables(env) if in_graph else {}
        self._initial = {name: x.numpy() for name, x in self._own.items()}
        self.restored: list[str] = []

    def _variables(self) -> dict[str, Any]:
        known = set(map(id, self._own.values()))
        copies = checkpoint_names.everything({"frozen": frozen.copies_of(self._agent)})
        return self._own | {k: x for k, x in copies.items() if id(x) not in known}

    def save(self, folder: pathlib.Path) -> None:
        env, variables = self._env, self._variables()
        if isinstance(env, GraphEnvironment):
            untouched = graph_parameters.is_untouched
            variables = {k: x for k, x in variables.items() if not untouched(env, k)}
        if variables:
            variable_files.write(folder / _VARIABLES, variables)
            files.write_json(folder / _UNMOVED, self._unmoved())
        if isinstance(env, environment.HostEnvironment) and env.changed_parameters:
            self._save_parameters(env, folder)

    def _unmoved(self) -> list[str]:
        """The task's variables that still have their initial values."""
        return [
            name
            for name, first in self._initial.items()
            if np.array_equal(first, self._own[name].numpy())
            and name not in self._env.changed_parameters  # type: ignore[union-attr]
        ]

    def _save_parameters(
        self, env: environment.HostEnvironment, folder: pathlib.Path
    ) -> None:
        found, unsaved = {}, {}
        for name in env.changed_parameters:
            try:
                found[name] = list(map(encoded, env.reach("get", name)))
            except (SestetError, TypeError) as error:
                unsaved[name] = str(error)
        files.write_json(folder / _PARAMETERS, found)
        if unsaved:
            files.write_json(folder / _UNSAVED, unsaved)

    def _require_set_again(self, path: pathlib.Path, given: Collection[str]) -> None:
        """Raises an error if a changed parameter was neither saved nor set again."""
        if self._env is None or not path.exists():
            return
        for name, reason in json.loads(path.read_bytes()).items():
            if name not in given and name not in self._env.changed_parameters:
                raise SestetError(
                    f"{self._env.name}: the run had changed {name}, which is not in "
                    f"its checkpoint ({reason}). Set it again before the run resumes."
                )

    def restore(self, folder: pathlib.Path, new_settings: Collection[str]) -> None:
        """Restores the task. Anything that the checkpoint lacks stays as it is.

        Parameters named in `new_settings` also stay. If there are any new settings, so
        do the variables that the run never changed.
        """
        env, self.restored, given = self._env, [], set(new_settings)
        self._require_set_again(folder / _UNSAVED, given)
        if given and (folder / _UNMOVED).exists():
            given.update(json.loads((folder / _UNMOVED).read_text("utf-8")))
        if (folder / f"{_VARIABLES}.index").exists():
            wanted = {k: x for k, x in self._variables().items() if k not in given}
            changed = variable_files.load_any(folder / _VARIABLES, wanted)
            frozen.note_change()
            self.restored = [name for name in changed if "/" not in name]
            if env is not None:
                env.note_changed(*self.restored)
        if (
            isinstance(env, environment.HostEnvironment)
            and (folder / _PARAMETERS).exists()
        ):
            saved = json.loads((folder / _PARAMETERS).read_text("utf-8"))
            for name in (name for name in saved if name not in given):
                rows = list(map(_decoded, saved[name]))
                # The attribute may not exist yet, if a call added it.
                with contextlib.suppress(SestetError):
                    if attributes.is_same(env.reach("get", name), rows):
                        env.note_changed(name)
                        continue
                env.set_rows(name, rows)
                self.restored.append(name)
