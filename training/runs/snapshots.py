"""What a checkpoint holds: the agent, the runner, the task, and two policies."""

import functools
import json
import math
import pathlib
import shutil
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training.distribution import workers
from sestet.training.loop.base import Runner
from sestet.training.policies.saved_policy import SavedPolicy
from sestet.training.policies.teams import Teams
from sestet.training.runs import files, last_cost, restoring, variable_files
from sestet.training.runs.evaluated_task import EvaluatedTask
from sestet.training.runs.experiment_record import apply_settings
from sestet.training.runs.run_directory import BEST_POLICY, LAST_POLICY, RunDirectory
from sestet.training.runs.task_state import TaskState
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names


class _SavedTeams:
    """Like `SavedPolicy`, but saves each team's policy in a subfolder."""

    def __init__(self, teams: Teams) -> None:
        self._policies = {team: SavedPolicy(x) for team, x in teams.members.items()}
        self.variables = [v for x in self._policies.values() for v in x.variables]

    def save(self, path: pathlib.Path) -> None:
        for team, policy in self._policies.items():
            policy.save(path / team)


class Snapshots:
    """Saves and restores one worker's part of a run."""

    def __init__(
        self,
        run: RunDirectory,
        agent: Agent,
        runner: Runner,
        env: Environment | None,
        evaluated: EvaluatedTask,
    ) -> None:
        self.task, self._evaluated = TaskState(agent, env), evaluated
        self._run, self._checkpoints = run, run.checkpoints
        self._agent, self._runner = agent, runner
        self._parts = {"agent": agent, "runner": runner.state}
        self._best: dict[str, Any] | None = None
        self._best_weights: dict[str, Any] | None = None

    @functools.cached_property
    def _policy(self) -> SavedPolicy | _SavedTeams:
        agent = self._agent
        return _SavedTeams(agent) if isinstance(agent, Teams) else SavedPolicy(agent)

    @functools.cached_property
    def _weights(self) -> dict[str, tf.Variable]:
        """The agent's weights by name, and any other variables its policy reads."""
        named = checkpoint_names.weights(self._agent)
        known = set(map(id, named.values()))
        others = [x for x in self._policy.variables if id(x) not in known]
        return named | {
            f"policy{checkpoint_names.OF}{i}": x for i, x in enumerate(others)
        }

    @property
    def best_step(self) -> int | None:
        """The step of the best policy so far."""
        return self._best["step"] if self._best else None

    def prepare(self) -> None:
        """Traces the policy now, so that the first save or evaluation need not."""
        _ = self._policy

    def offer_best(self, step: int, score: float, cost: float | None) -> None:
        """Keeps the present policy for the next checkpoint, if none was better.

        If the agent has a `cost_limit`, the policy's `cost` must be within it. If the
        evaluated task has changed, the earlier best policy is dropped, since its score
        and cost were for another task.
        """
        self._drop_best_over_limit()
        task = dict(self._evaluated.checksums)
        if self._best and task.items() - self._best.setdefault("task", task).items():
            self.forget_best()
        offer: dict[str, Any] = {"step": step, "score": score, "task": task}
        offer |= {} if cost is None else {"cost": cost}
        is_better = self._best is None or score >= self._best["score"]
        if is_better and self._is_within_limit(offer):
            self._best = offer
            self._best_weights = {
                name: variable.numpy() for name, variable in self._weights.items()
            }

    def forget_best(self) -> None:
        """Makes the next offered policy the best, whatever its score."""
        self._best = self._best_weights = None

    def _is_within_limit(self, best: dict[str, Any]) -> bool:
        constraint = self._agent.data_request.constraint
        return not constraint or best.get("cost", math.inf) <= constraint.limit

    def _drop_best_over_limit(self) -> None:
        """The limit may have been lowered since the best policy was chosen."""
        if self._best and not self._is_within_limit(self._best):
            self._best = self._best_weights = None

    def save(self, step: int) -> None:
        self._drop_best_over_limit()
        if self._agent.reducer.index == 0:
            self._run.upgrade()
        with self._checkpoints.create(step) as folder:
            for name, part in self._parts.items():
                variable_files.save(folder / name, part)
            self.task.save(folder)
            if self._agent.reducer.index == 0:
                self._policy.save(folder / LAST_POLICY)
                self._save_best(folder, step)
            progress = {"step": step, "totals": self._runner.totals, "best": self._best}
            progress["task"] = self._evaluated.checksums
            if last := last_cost.of_agent(self._agent):
                progress["last"] = last._asdict()
            files.write_json(folder / "progress.json", progress)
        self._best_weights = None
        # Wait for all workers before pruning: the older checkpoints may be the only
        # ones that another worker has.
        workers.gather(self._agent.reducer, [step])
        self._checkpoints.prune(step)
        shutil.rmtree(self._run.rescued.root, ignore_errors=True)

    def rescue_best(self) -> None:
        """After a failure, writes any best policy that no checkpoint has yet."""
        rescued = self._run.rescued
        if self._best and self._best_weights and self.best_step not in rescued.steps():
            self._run.upgrade()
            with rescued.create(self._best["step"]) as folder:
                self._save_best(folder, step=None)
                files.write_json(folder / "progress.json", {"best": self._best})
            rescued.prune(self._best["step"])

    def _save_best(self, folder: pathlib.Path, step: int | None) -> None:
        if self._best is None:
            return
        prefix = folder / restoring.BEST_WEIGHTS
        if self._best_weights is not None:
            variable_files.write(prefix, self._best_weights, self._agent)
        if self._best["step"] == step:
            shutil.copytree(folder / LAST_POLICY, folder / BEST_POLICY)
        elif self._best_weights is not None:
            present = {name: x.numpy() for name, x in self._weights.items()}
            try:
                _assign(self._weights, self._best_weights)
                self._policy.save(folder / BEST_POLICY)
            finally:
                _assign(self._weights, present)
        elif (earlier := self._checkpoints.newest_whole("best_")) is not None and (
            source := self._checkpoints.path(earlier) / BEST_POLICY
        ).is_dir():
            shutil.copytree(source, folder / BEST_POLICY)
            weights = variable_files.read_weights(
                source.with_name(prefix.name), self._weights
            )
            variable_files.write(prefix, weights, self._agent)
        else:
            self._best = None

    def latest(self) -> int:
        """The newest step for which every worker has an intact checkpoint, or 0."""
        checkpoints, reducer = self._checkpoints, self._agent.reducer
        step = float("inf")
        while True:
            own = checkpoints.newest_whole(at_most=step) or 0
            newest = workers.gather(reducer, [own])
            step = int(newest.min())
            if step == newest.max():
                break
        held = [len(checkpoints.steps()), checkpoints.root.is_dir()]
        counts, have_begun = workers.gather(reducer, held).T
        # Starting afresh loses nothing if a worker was killed before its first save.
        in_first_save = counts.min() == 0 and counts.max() == 1 and have_begun.all()
        if not step and counts.any() and not in_first_save:
            shared = " for every worker" if reducer.workers > 1 else ""
            raise SestetError(
                f"No checkpoint in {checkpoints.root} is whole{shared}. Restore one "
                "from a copy, or start again in another run directory."
            )
        return step

    def restore(
        self, step: int, record: dict[str, Any], new_task_settings: Collection[str]
    ) -> None:
        """Restores the checkpoint at `step` (none for 0), and removes later ones.

        `record` is the run's run.json. The agent's settings, and the task's
        `new_task_settings`, win over the checkpoint.
        """
        if step:
            folder = self._checkpoints.path(step)
            for name, part in self._parts.items():
                restoring.load(folder / name, part)
            apply_settings(self._agent, record, step)
            with restoring.advising(folder):
                self.task.restore(folder, new_task_settings)
            progress = json.loads((folder / "progress.json").read_text("utf-8"))
            self._runner.totals.clear()
            self._runner.totals.update(progress["totals"])
            self._best, self._best_weights = progress["best"], None
            self._evaluated.restore(progress.get("task", {}))
            if last := progress.get("last"):
                last_cost.note(self._agent, last["cost"])
        if rescued := self._run.rescued.newest_whole():
            folder = self._run.rescued.path(rescued)
            self._best = json.loads((folder / "progress.json").read_bytes())["best"]
            self._best_weights = variable_files.read_weights(
                folder / restoring.BEST_WEIGHTS, self._weights
            )
        self._drop_best_over_limit()
        self._checkpoints.prune(step)


def _assign(variables: dict[str, tf.Variable], values: dict[str, Any]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
