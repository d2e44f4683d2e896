"""An agent for each team of players, as one agent."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gin
import tensorflow as tf

from sestet.agents.base import Agent, DataRequest, UpdateResult
from sestet.envs.base import Environment
from sestet.envs.roster import Roster
from sestet.utils import privileged, seeds
from sestet.utils.distribute import replicas
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


class Teams(Agent):
    """Holds each team's agent, so that one run trains, saves and evaluates them all.

    Its specs, observations, states and actions are dicts by team.

    Args:
        agents: Each agent, by the name of its team. Their algorithms may differ.
    """

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        given = list(agents.values()) if isinstance(agents, Mapping) else []
        if not given or not all(isinstance(x, Agent) for x in given):
            raise SestetError(f"Teams takes a dict of agents by team; got {agents!r}.")
        if len(set(map(id, given))) < len(given):
            raise SestetError("To have players share an agent, put them in one team.")
        if any(replicas.is_mirror(x.steps) for x in given):
            raise SestetError("Teams cannot be mirrored over devices. Use workers.")
        with tf.device(given[0].steps.device):
            super().__init__(
                {team: x.observation_spec for team, x in agents.items()},
                {team: x.action_spec for team, x in agents.items()},
            )
        constraints = (x.data_request.constraint for x in given)
        if len({x and x.limit for x in constraints}) > 1:
            raise SestetError(
                "A cost_limit bounds the mean over all players, so every team needs "
                "the same one."
            )
        self.seed, self.team_names = given[0].seed, tuple(sorted(agents))
        for team, agent in agents.items():
            setattr(self, f"team_{team}", agent)

    @classmethod
    def of(
        cls, env: Environment, algorithm: Any, seed: int | None = None, **settings: Any
    ) -> Self:
        """Builds an agent for each team of `env`, in a gin scope of the team's name.

        Args:
            env: An environment with players.
            algorithm: An agent's class, or a dict of them by team.
            seed: The first team's seed; each further team's seed is one higher.
            **settings: Hyperparameters for every agent.
        """
        if env.roster is None:
            raise SestetError(f"{env.name} has one player, and so no teams.")
        roster, agents = env.roster, {}
        classes = by_team(algorithm, env, shared=True)
        for index, team in enumerate(roster.teams):
            own = dict(settings)
            if (
                seed is not None
                and "seed" in inspect.signature(classes[team]).parameters
            ):
                own["seed"] = seed + index
            both = roster.observation_spec(team), roster.action_spec(team)
            with gin.config_scope(team):
                agents[team] = classes[team](*both, **own)
        return cls(agents)

    @property
    def members(self) -> dict[str, Agent]:
        """The agents, by team."""
        return {team: getattr(self, f"team_{team}") for team in self.team_names}

    @property
    def cost_limit(self) -> float | None:
        """The limit that all teams have. Assigning to it changes each team's."""
        constraint = self.data_request.constraint
        return constraint.limit if constraint else None

    @cost_limit.setter
    def cost_limit(self, limit: float | None) -> None:
        for agent in self.members.values():
            agent.cost_limit = limit

    @property
    def reducer(self) -> Reducer:
        return self.reducer_slot.reducer

    @reducer.setter
    def reducer(self, reducer: Reducer) -> None:
        self.reducer_slot.reducer = reducer
        for agent in self.members.values():
            agent.reducer = reducer

    @property
    def data_request(self) -> DataRequest:
        requests = {team: x.data_request for team, x in self.members.items()}
        each = list(requests.values())
        length, constraint = min(x.rollout_length for x in each), each[0].constraint
        convolves = {x.convolves for x in each}
        return DataRequest(
            rollout_length=length,
            window_length=length,
            signals=tuple(sorted({name for x in each for name in x.signals})),
            optimizers=[optimizer for x in each for optimizer in x.optimizers],
            histograms=any(x.histograms for x in each),
            convolves=True in convolves or (None if None in convolves else False),
            settings={"teams": list(requests)}
            | ({"cost_limit": constraint.limit} if constraint else {}),
            constraint=constraint,
            why_not_logged="it holds an agent for each team of an environment",
            alarms={
                f"{metric}/{team}": alarm
                for team, x in requests.items()
                for metric, alarm in (x.alarms or {}).items()
            },
        )

    def initial_state(self, batch_size: Any) -> Nest:
        return {team: x.initial_state(batch_size) for team, x in self.members.items()}

    def act(
        self, observation: Nest, state: Nest, seed: seeds.Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        results = [
            x.act(observation[team], state[team], seeds.fold_seed(seed, i), greedy)
            for i, (team, x) in enumerate(self.members.items())
        ]
        action, extras, after = (
            dict(zip(self.team_names, part, strict=True))
            for part in zip(*results, strict=True)
        )
        return action, extras, after

    def update(self, *_: Any, **__: Any) -> UpdateResult:
        raise SestetError(
            "Each team learns separately. Use a Trainer, or update its `members`."
        )


def by_team(policy: Any, env: Environment, shared: bool = False) -> dict[str, Any]:
    """Each team's policy, from `Teams`, a dict by team, or the only team's policy.

    With `shared`, a single policy may play for several teams.
    """
    assert env.roster
    teams = list(env.roster.teams)
    found = policy.members if isinstance(policy, Teams) else policy
    if not isinstance(found, Mapping):
        if len(teams) > 1 and not shared:
            raise SestetError(
                f"{env.name} has the teams {', '.join(teams)}, and each needs an agent "
                "of its own. Build them with training.Teams.of(env, agents.PPO)."
            )
        return dict.fromkeys(teams, policy)
    if set(found) != set(teams):
        raise SestetError(
            f"{env.name} has the teams {', '.join(teams)}, not "
            f"{', '.join(map(str, found))}."
        )
    return {team: found[team] for team in teams}


def require_team(team: str | None, teams: Sequence[str]) -> None:
    """Raises an error unless `team` is None or one of `teams`."""
    if team is not None and team not in teams:
        known = f"its teams are {', '.join(teams)}" if teams else "it has one policy"
        raise SestetError(
            f"The run or agent has no policy for a team {team!r}; {known}."
        )


def takes_state(policy: Any, roster: Roster, team: str) -> bool:
    """Whether a team's agent was built to take the global state as `privileged`."""
    has_its_own = privileged.is_in(roster.observation_spec(team))
    return isinstance(policy, Agent) and policy.has_privileged and not has_its_own


def name_in(env: Environment, team: str) -> str:
    """The name of one team's part of an environment, for messages."""
    is_alone = env.roster is None or len(env.roster.teams) == 1
    return env.name if is_alone else f"{env.name}'s team {team}"
