"""A run's periodic evaluations, on a copy of its environment or on `eval_env`."""

import functools
import statistics
import weakref
from collections.abc import Mapping
from typing import Any

from sestet.agents.base import Agent
from sestet.envs import graph_parameters
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.envs.host import environment
from sestet.training.compiling.compilation import Mode
from sestet.training.evaluation.matches import Match, Matches
from sestet.training.evaluation.scoring import Evaluation, Evaluator
from sestet.utils.distribute import devices, replicas
from sestet.utils.errors import SestetError
from sestet.utils.seeds import Seed

_MOST_ROWS = 10


def by_name(eval_env: Any) -> dict[str, Environment]:
    """`Trainer.eval_env` as a dict by name. A single environment is named ""."""
    if not isinstance(eval_env, Mapping):
        return {} if eval_env is None else {"": eval_env}
    if not eval_env or not all(isinstance(x, str) and x for x in eval_env):
        raise SestetError(
            "Trainer.eval_env must be an environment, or a dict of one or more by "
            f"name; got the names {list(eval_env)}."
        )
    return dict(eval_env)


def _rates(result: Evaluation) -> dict[str, float]:
    if not isinstance(result, Match):
        return {}
    counts = {"win": result.wins, "draw": result.draws, "loss": result.losses}
    return {f"eval_{name}_rate": x / result.episodes for name, x in counts.items()}


class PeriodicEvaluation:
    """Evaluates an agent on each `given` environment, or else on a copy of `task`.

    Before each evaluation, the copy takes its parameters from an evenly spread sample
    of the task's environments. With `opponents`, an evaluation is a match against each.
    """

    def __init__(
        self,
        agent: Agent,
        task: Environment | None,
        given: dict[str, Environment],
        mode: Mode,
        episodes: int,
        sample: bool,
        opponents: Mapping[str, Any],
    ) -> None:
        self._opponents = opponents
        self._task, self._given, self._episodes = task, given, episodes
        self._agent, self._mode, self._sample = agent, mode, sample

    @property
    def are_in_graph(self) -> bool:
        envs = self._given.values() if self._given else [self._task]
        return all(env and env.backend == "graph" for env in envs)

    @functools.cached_property
    def _copy(self) -> Environment | None:
        task, count = self._task, min(self._episodes, _MOST_ROWS)
        if self._given or task is None:
            return None
        if isinstance(task, GraphEnvironment):
            resizes = graph_parameters.can_resize_safely(task)
            return task.clone(count if resizes else task.num_envs)
        if copy := task.clone(count):
            weakref.finalize(self, copy.close)
        return copy

    @functools.cached_property
    def _evaluators(self) -> dict[str, Evaluator | Matches]:
        def make() -> dict[str, Evaluator | Matches]:
            with devices.scope(self._agent.steps.device):
                envs = {"": self._copy} if self._copy else self._given
                needs_cost = self._agent.data_request.constraint is not None
                options = self._mode, self._sample, needs_cost
                if self._opponents:
                    return {
                        f"{name}/{rival}".lstrip("/"): Matches(
                            self._agent, env, *options, opponent=opponent
                        )
                        for name, env in envs.items()
                        for rival, opponent in self._opponents.items()
                    }
                return {
                    name: Evaluator(self._agent, env, *options)
                    for name, env in envs.items()
                }

        return replicas.outside(make)

    def compile(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.compile()

    def __call__(self, seed: Seed) -> dict[str, float]:
        """The metrics of each named environment, and their means."""
        evaluators, copy, task = self._evaluators, self._copy, self._task
        if isinstance(copy, GraphEnvironment):
            graph_parameters.follow(copy, task)
        elif isinstance(copy, environment.HostEnvironment):
            assert isinstance(task, environment.HostEnvironment)
            copy.follow(task)
        found: dict[str, dict[str, float]] = {}
        for name, evaluator in evaluators.items():
            result = evaluator(self._episodes, seed)
            for metric, value in (
                ("eval_return", result.mean_return),
                ("eval_length", result.mean_length),
                ("eval_success_rate", evaluator.success_rate),
                *((f"eval_return/{k}", x) for k, x in result.team_returns.items()),
                *((f"eval_{key}", x) for key, x in result.mean_signals.items()),
                *((f"eval_cost/{k}", x) for k, x in result.team_costs.items()),
                *_rates(result).items(),
            ):
                if value is not None:
                    found.setdefault(metric, {})[name] = value
        line = {metric: statistics.fmean(x.values()) for metric, x in found.items()}
        for metric, each in found.items():
            line |= {f"{metric}/{name}": x for name, x in each.items() if name}
        return line
