"""The loop of a run whose environment has several players."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, DataRequest, UpdateResult
from sestet.envs.base import Environment
from sestet.envs.roster import Roster
from sestet.training.bonuses.base import Bonus
from sestet.training.collecting.collection import Behaviour
from sestet.training.collecting.lineup import joint_behaviour, team_returns
from sestet.training.compiling.compilation import Mode
from sestet.training.loop import learning
from sestet.training.loop.rollout_runner import RolloutRunner
from sestet.training.players.team_learning import Pupil, TeamLearning, new_rows
from sestet.training.policies.teams import Teams, by_team, takes_state
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition

_TEAM = "team/"


def _joint_request(agent: Agent, members: Collection[Agent]) -> DataRequest:
    """The request for the joint rollouts that the teams' agents learn from."""
    length = min(new_rows(x.data_request) for x in members)
    return DataRequest(
        rollout_length=length,
        window_length=length,
        signals=agent.data_request.signals,
        constraint=agent.data_request.constraint,
        histograms=agent.data_request.histograms,
    )


class _JointLearning(learning.Learning):
    """Checks and counts joint steps, and passes them to each `TeamLearning`."""

    __slots__ = ("_roster", "_whole")

    def __init__(
        self,
        agent: Agent,
        request: DataRequest,
        env: Environment,
        seed: seeds.Seed,
        bonus: Bonus | None,
    ) -> None:
        rest = agent.steps, agent.initial_state, agent.update
        super().__init__(Pupil(request, *env.step_specs, *rest), env, seed)
        assert env.roster
        self._roster: Roster = env.roster
        self._whole = agent
        self.teams = {
            team: TeamLearning(own, env, team, seeds.fold_seed(seed, index), bonus)
            for index, (team, own) in enumerate(by_team(agent, env).items())
        }

    def check_replay(self) -> None:
        for team in self.teams.values():
            team.learning.check_replay()

    def drop_episodes(self) -> None:
        super().drop_episodes()
        for team in self.teams.values():
            team.drop_episodes()

    def find_faults(self, batch: Transition) -> dict[str, tf.Tensor]:
        faults = self._roster.empty_masks(nests.merge_time(batch.observation))
        for team in self.teams.values():
            faults |= team.faults(batch)
        return faults | super().find_faults(batch)

    def train(
        self,
        batch: Transition,
        states: Nest,
        update: Callable[..., UpdateResult] | None = None,
    ) -> Metrics:
        self.iterations.assign_add(1)
        taken = batch.reward.shape.num_elements() * self._whole.reducer.workers
        if isinstance(self._whole, Teams):
            self._whole.steps.assign_add(taken)
        totals: Metrics = {}
        for name, team in self.teams.items():
            own = team.learn(batch, states, taken)
            returns = team_returns(self._roster, name, batch.next_observation)
            own["returns"] = tf.reduce_sum(tf.where(batch.done, returns[0], 0.0))
            own["episodes"] = tf.math.count_nonzero(batch.done & returns[1])
            totals |= {f"{_TEAM}{name}/{key}": x for key, x in own.items()}
        return totals


class PlayersRunner(RolloutRunner):
    """Collects joint steps with the usual loop. Each team learns from its own part.

    A step of the run is one joint step, or where players take turns, one move.
    """

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        seed: seeds.Seed,
        mode: Mode,
        bonus: Bonus | None = None,
        overlap: bool = False,
    ) -> None:
        self._members = by_team(agent, env)
        if overlap:
            raise SestetError(
                f"{env.name} has several players, and Trainer.overlap supports only "
                "one player."
            )
        if bonus is not None and len(self._members) > 1:
            raise SestetError(
                f"{env.name} has several teams, and a bonus supports only one team."
            )
        self.most_metrics = loops.MOST_METRICS * (len(self._members) + 1)
        request = _joint_request(agent, self._members.values())
        super().__init__(agent, env, seed, mode, bonus, request=request)

    def _behaviour(self) -> Behaviour:
        roster, teams = self._env.roster, {}
        assert roster
        for team, agent in self._members.items():
            request = agent.data_request
            acting = agent.initial_state, agent.reset_state, agent.act
            teams[team] = Behaviour(*acting, request.extras_spec, request.signals)
        with_state = [k for k, x in self._members.items() if takes_state(x, roster, k)]
        return joint_behaviour(roster, teams, with_state)

    def _make_learning(self, seed: seeds.Seed, bonus: Bonus | None, shown: Any) -> Any:
        made = _JointLearning(self._agent, self._request, self._env, seed, bonus)
        self._teams = made.teams
        idle = max(team.idle_steps for team in made.teams.values())
        self.warmup = idle // self._request.rollout_length * self.stride
        return made

    def describe(self) -> list[str]:
        env, teams = self._env, self._env.roster.teams  # type: ignore[union-attr]
        agents = " and ".join(
            f"{type(x).__name__} for {len(teams[team])} x {team}"
            for team, x in self._members.items()
        )
        return [f"{agents} on {env.num_envs} x {env.name}", f"{env.backend} backend"]

    def caveat(self, step: int) -> str | None:
        idle = [k for k, x in self._teams.items() if not x.learning.iterations.numpy()]
        if not idle:
            return super().caveat(step)
        return (
            f"The team {idle[0]} has learnt nothing: by step {step:,}, its players had "
            "not acted often enough to fill a batch. Train for longer, or lower "
            "rollout_length or num_envs."
        )

    def _of_team(self, metric: str, team: str) -> str:
        return f"{metric}/{team}" if isinstance(self._agent, Teams) else metric

    def _record(self, outputs: Sequence[tf.Tensor]) -> None:
        """Keeps each team's histograms from its latest update."""
        kept, self.histograms = self.histograms, {}
        super()._record(outputs)
        for name, values in self.histograms.items():
            team, _, metric = name.removeprefix(_TEAM).partition(f"/{learning.METRIC}")
            if not np.isnan(values).all():
                kept[self._of_team(metric, team)] = values
        self.histograms = kept

    def _summarize(self, totals: dict[str, float]) -> dict[str, float]:
        line = super()._summarize(totals)
        for team in self._members:
            prefix = f"{_TEAM}{team}/"
            own = {
                name.removeprefix(prefix): total
                for name, total in totals.items()
                if name.startswith(prefix)
            }
            returns, episodes = own.pop("returns", 0), own.pop("episodes", 0)
            if episodes:
                line[f"episode_return/{team}"] = returns / episodes
            means = learning.summarize(own).items()
            line |= {self._of_team(name, team): x for name, x in means}
        return line
