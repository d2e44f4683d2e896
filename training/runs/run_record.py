"""Writing a run's settings, and checking that a resumed run has the same ones."""

import platform
import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training.configuration import bindings
from sestet.training.configuration.run_bindings import RunBindings
from sestet.training.distribution import workers
from sestet.training.runs import experiment_record, files, run_directory, trust
from sestet.training.runs.run_directory import RunDirectory
from sestet.training.runs.snapshots import Snapshots
from sestet.utils import configurables
from sestet.utils.errors import SestetError

_PACKAGES = (
    "sestet",
    "tensorflow-probability",
    "dm-sonnet",
    "gin-config",
    "gymnasium",
    "numpy",
)
# The settings that `allow_changes` covers. The others determine a checkpoint's
# variables, or identify the run.
_MAY_CHANGE = re.compile(
    r"(?!agent\.(team_\w+\.)?(seed|encoder_version|optimizer)$)(agent|bonus|gin)\..+"
    r"|environment_options|opponents|self_play\.(freeze|swap)_every"
)
# What a trainer leaves if it is killed before it has written run.json.
_EARLY_FILES = {".lock", "workers", "config.gin", "run.json"}
_ADVICE = "Choose another run directory"

Settings = dict[str, Any]


def require_same(
    run: RunDirectory, saved: Settings, present: Settings, allow_changes: bool = False
) -> None:
    """Raises an error that names the first setting with a forbidden change."""
    for key, words in (
        ("data", "logged data is"),
        ("demonstrations", "demonstrations are"),
    ):
        old, new = (x.get(key, "none") for x in (saved, present))
        if old != new:
            raise SestetError(
                f"{run.path} holds another experiment: its {words} {old}, not {new}. "
                f"{_ADVICE}; with --start_from, the new run starts from this run's "
                "weights."
            )
    for name in experiment_record.differences(saved, present):
        may = bool(_MAY_CHANGE.fullmatch(name))
        if not (allow_changes and may):
            raise SestetError(
                f"{run.path} holds another experiment: its "
                f"{name.replace('gin.', 'gin binding ', name.startswith('gin.'))} is "
                f"{saved.get(name)!r}, not {present.get(name)!r}. {_ADVICE}, or repeat "
                f"its settings{', or give --allow_changes' * may}."
            )


class RunRecord:
    """The run.json and config.gin of one trainer's run.

    Args:
        run: The run directory.
        experiment: From `experiment_record.describe_experiment`.
        agent: The agent.
        env: What the run records as its environment.
        others: Further objects and configurables whose gin bindings are the run's.
    """

    def __init__(
        self,
        run: RunDirectory,
        experiment: Settings,
        agent: Agent,
        env: Environment | None,
        others: Sequence[Any],
    ) -> None:
        self._run, self._experiment = run, experiment
        self._agent, self._env = agent, env
        self._bindings = RunBindings([agent, env, *others])
        self._called: set[str] | None = None

    def _saved_and_present(self) -> tuple[Settings, Settings]:
        """The settings on the disk and this trainer's, with bindings as "gin.NAME"."""
        found = self._bindings.compare(self._run.config(), type(self._agent))
        old, new = ({f"gin.{k}": x for k, x in values.items()} for values in found)
        return self._run.read()["experiment"] | old, self._experiment | new

    def require_free(self, allow_changes: bool) -> None:
        """Raises an error unless the folder is new, empty, or holds this experiment."""
        path = self._run.path
        if self._run.exists():
            require_same(self._run, *self._saved_and_present(), allow_changes)
        elif path.exists():
            with files.writing(path):
                names = {x.name.removesuffix(files.PARTIAL) for x in path.iterdir()}
            if (".lock" not in names and names - {"workers"}) or names - _EARLY_FILES:
                raise SestetError(
                    f"{path} holds files that are not a run's. {_ADVICE}."
                )

    def open(self, marks: Sequence[str]) -> None:
        """Records a new run, with its data's `marks`. An existing one is untouched."""
        self._called = configurables.called()
        if self._run.exists():
            return
        versions = {"python": platform.python_version()}
        versions |= {name: run_directory.version_of(name) for name in _PACKAGES}
        versions["tensorflow"] = tf.__version__  # The package may be tensorflow-cpu.
        record = {
            "format_version": run_directory.FORMAT_VERSION,
            "experiment": self._experiment,
            "environment_is_loadable": bool(self._env and self._env.loadable),
            "versions": versions,
        }
        self._write(record | ({"data_marks": list(marks)} if marks else {}))

    def withdraw(self) -> None:
        """Frees the folder of a run that was rejected before its first step."""
        path = self._run.path
        with files.writing(path):
            if not self._run.metrics_path.exists():
                self._run.checkpoints.root.rmdir()
                (path / "run.json").unlink()

    def restore(self, snapshots: Snapshots, step: int) -> None:
        """Restores a checkpoint, keeping this trainer's settings."""
        if not step:  # Another worker may not have written run.json yet.
            snapshots.restore(0, {}, ())
            return
        # A worker on a separate disk has no run.json, so the chief sends it.
        reducer = self._agent.reducer
        record, changed, of_task = workers.from_chief(
            reducer, self._changes_since(step) if reducer.index == 0 else None
        )
        try:
            snapshots.restore(step, record, of_task)
        except SestetError as error:
            if not changed:
                raise
            names = ", ".join(changed)
            raise SestetError(
                f"Cannot resume with another {names:.90}. {error}"
            ) from None
        if "opponents" in changed:  # Scores against other opponents are not comparable.
            snapshots.forget_best()

    def _changes_since(self, step: int) -> tuple[Settings, list[str], list[str]]:
        """run.json, the settings changed since `step`, and the task's among them."""
        record, (saved, present) = self._run.read(), self._saved_and_present()
        saved = experiment_record.settings_at(record, step, saved)
        changed = list(experiment_record.differences(saved, present))
        old, new = (x["environment_options"] or {} for x in (saved, present))
        of_task = [name for name in old | new if old.get(name) != new.get(name)]
        of_task += [x.rpartition(".")[2] for x in changed if x.startswith("gin.")]
        return record, changed, of_task

    def write_changes(self, step: int) -> None:
        """Records any changed settings, as in force from `step` on."""
        saved, present = self._saved_and_present()
        if names := experiment_record.differences(saved, present):
            record = self._run.read()
            change = {
                "step": step,
                "from": {name: saved[name] for name in names if name in saved},
                "to": {name: present[name] for name in names if name in present},
            }
            record["changes"] = [*record.get("changes", []), change]
            self._write(record | {"experiment": self._experiment})

    def add_new_bindings(self) -> None:
        """Records configurables first called since `open`. Only acts once."""
        if self._called is None or self._env is None:
            return
        configurables.note_calls(self._env.name, self._called)
        self._called = None
        before = self._bindings.text()
        self._bindings.update()
        if (text := self._bindings.text()) != before:
            saved = bindings.resolved(self._run.config())
            if bindings.resolved(text).keys() - saved.keys():
                self._write(self._run.read())

    def _write(self, record: dict[str, Any]) -> None:
        config = self._bindings.text()
        self._run.write(record | {"signature": trust.signature(record, config)}, config)
