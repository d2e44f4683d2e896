"""A run directory: which experiment it holds, and where its parts are."""

import contextlib
import importlib.metadata
import json
import pathlib
from typing import Any

import tensorflow as tf

from sestet.training.policies import file_ops, policy_specs
from sestet.training.policies.table_policy import NamingColumns
from sestet.training.runs import files, migrations
from sestet.training.runs.checkpoints import Checkpoints
from sestet.training.runs.last_cost import LastCost, is_checked, require_within_limit
from sestet.training.runs.migrations import FORMAT_VERSION
from sestet.utils.errors import SestetError

LAST_POLICY, BEST_POLICY = "policy", "best_policy"
_MODEL = "saved_model.pb"


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # As under Bazel.
        return "unknown"


class RunDirectory:
    """The files of one run, as one worker sees them.

    Attributes:
        path: The run directory.
        own: Where this worker keeps its lock and checkpoints; `path` for the chief.
        checkpoints: This worker's checkpoints.
        rescued: Holds only a best policy, if the run failed before it could save one.
    """

    def __init__(self, path: files.PathLike, worker: int = 0) -> None:
        if url := files.url(path):
            raise SestetError(
                f"{url} cannot be a run directory, which needs locks and atomic "
                "renames. Use a local or mounted folder; an export can go to a URL."
            )
        self.path = files.local_path(path)
        self.own = self.path / "workers" / str(worker) if worker else self.path
        self.checkpoints = Checkpoints(self.own / "checkpoints")
        self.rescued = Checkpoints(self.own / "rescued")
        self.config_path = self.path / "config.gin"
        self.metrics_path = self.path / "metrics.jsonl"
        self._record_path = self.path / "run.json"

    def exists(self) -> bool:
        """Whether a run has been started here."""
        with files.writing(self.path):
            return self._record_path.is_file()

    def read(self) -> dict[str, Any]:
        """The contents of run.json, in the current format."""
        migrations.upgrade_record(record := self._read_as_stored(), self.path)
        return record

    def config(self) -> str:
        """The text of config.gin, in the current format."""
        version = self._read_as_stored()["format_version"]
        try:
            text = self.config_path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise SestetError(
                f"{self.config_path} cannot be read ({error}). Restore it from a copy."
            ) from error
        return migrations.upgrade_config(text, version, self.read())

    def _read_as_stored(self) -> dict[str, Any]:
        if not self.exists():
            raise SestetError(
                f"{self.path} is not a run directory: it has no run.json. Give the "
                "--run_dir of a `sestet train` command."
            )
        try:
            record = json.loads(self._record_path.read_text("utf-8"))
            version = record["format_version"] = int(record["format_version"])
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

    def write(self, record: dict[str, Any], config: str) -> None:
        """Replaces config.gin and then run.json, each atomically."""
        with files.writing(self.path):
            files.replace_file(self.config_path, config)
            files.sync(self.path)
            files.replace_file(self._record_path, json.dumps(record, indent=2) + "\n")
            files.sync(self.path)

    def upgrade(self) -> None:
        """Rewrites an older run's run.json and config.gin in the current format.

        This must precede a new checkpoint, so that older releases refuse the run.
        """
        if self._read_as_stored()["format_version"] < FORMAT_VERSION:
            self.write(self.read(), self.config())

    def specs(self) -> policy_specs.Leaves:
        """The specs that the run was trained with, as far as it has recorded them."""
        return policy_specs.from_experiment(self.read()["experiment"])

    def cost_limit(self) -> float | None:
        """The `cost_limit` of the run's agent, if it has one."""
        return self.read()["experiment"].get("agent.cost_limit")

    def last_cost(self, checkpoint: pathlib.Path | None = None) -> LastCost | None:
        """The cost of the last policy, or a `checkpoint`'s, if there is a limit."""
        if (limit := self.cost_limit()) is None:
            return None
        folder, saved = checkpoint or self.policy_path().parent, {}
        with contextlib.suppress(OSError, ValueError):  # Only the policy is intact.
            saved = json.loads((folder / "progress.json").read_bytes()).get("last", {})
        # The checkpoint has any limit that a callback set, unless a resume changed it.
        changes = self.read().get("changes", [])
        later = (x["to"] for x in changes if x["step"] >= int(folder.name))
        if not any("agent.cost_limit" in x for x in later):
            limit = saved.get("limit", limit)
        return LastCost(saved.get("cost"), limit)

    def teams(self) -> list[str]:
        """The names of the run's teams; empty unless it has a policy for each."""
        names = self.read()["experiment"].get("agent.teams", [])
        # They are used as folder names.
        if not all(str(name).isidentifier() for name in names):
            raise SestetError(f"{self._record_path} is damaged: its teams are {names}.")
        return names

    def last_checkpoint(self, part: str) -> pathlib.Path:
        """The newest checkpoint whose files with the prefix `part` are intact."""
        self.read()
        if part.startswith("best_") and (step := self.rescued.newest_whole()):
            return self.rescued.path(step)
        step = self.checkpoints.newest_whole(part)
        if step is None:
            raise SestetError(
                f"{self.path} has no whole checkpoint yet. Train it first."
            )
        return self.checkpoints.path(step)

    def policy_path(self, best: bool = False) -> pathlib.Path:
        """The SavedModel of the last or the best policy. Nothing else is read."""
        name = BEST_POLICY if best else LAST_POLICY
        if not (path := self.last_checkpoint(name + "/") / name).is_dir():
            if (limit := self.cost_limit()) is not None:
                raise SestetError(
                    f"{self.path} has no best policy, since no evaluation has kept to "
                    f"its cost_limit of {limit:g}. Train for longer, or raise the "
                    "limit."
                )
            raise SestetError(
                f"{self.path} has no best policy, since it has not been evaluated. Use "
                "the last policy, or resume training with evaluation."
            )
        return path


def load_saved(folder: pathlib.Path) -> Any:
    file_ops.require_none(folder)
    with files.plain_path(folder) as plain:
        return tf.saved_model.load(str(plain))


def load_policy(
    run_dir: files.PathLike, best: bool = False, *, last: bool = False
) -> Any:
    """The last or the best policy of a run, as `tf.saved_model.load` gives it.

    A run with several teams gives a dict of their policies.

    Args:
        run_dir: A run directory, or the folder of an exported SavedModel.
        best: Whether to take the best policy instead of the last.
        last: Whether to take the last policy even if no evaluation has shown that it
            keeps to the run's `cost_limit`. By default, such a policy is refused.
    """
    if is_checked(best, last) and (run := RunDirectory(run_dir)).exists():
        require_within_limit(run.last_cost(), run.path)
    return read_policy(run_dir, best)


def read_policy(path: files.PathLike, best: bool = False) -> Any:
    """`load_policy` for measuring a policy, which may be over its `cost_limit`."""
    run = RunDirectory(path)
    if not (best or run.exists()):
        if (run.path / _MODEL).is_file():
            return _usable(load_saved(run.path))
        folders = sorted(x.parent for x in run.path.glob(f"*/{_MODEL}"))
        if len(folders) > 1 and all(x.name.isidentifier() for x in folders):
            return {x.name: _usable(load_saved(x)) for x in folders}  # By team.
    if teams := run.teams():
        return {x: _loaded(run, run.policy_path(best) / x) for x in teams}
    return _loaded(run, run.policy_path(best))


def _loaded(run: RunDirectory, folder: pathlib.Path) -> Any:
    policy = load_saved(folder)
    policy_specs.attach(policy, run.specs())
    if (limit := run.cost_limit()) is not None:
        policy.cost_limit = limit  # An evaluation then asks for the cost.
    return _usable(policy)


def _usable(policy: Any) -> Any:
    # A function holds only weak references to its variables. Keep them alive, or
    # `load_policy(...).act()` would break.
    for function in vars(policy).values():
        if isinstance(function, tf.types.experimental.PolymorphicFunction):
            function.weights = getattr(policy, "weights", ())
    if schema := policy_specs.schema_in(policy):
        for name in vars(policy).keys() & {
            "act",
            "step",
            "sample",
            "log_prob",
            "scores",
        }:
            setattr(policy, name, NamingColumns(getattr(policy, name), schema))
    return policy
