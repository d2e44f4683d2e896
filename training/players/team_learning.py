"""One team's learning from joint rollouts."""

import dataclasses
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent, DataRequest, UpdateResult
from sestet.envs.base import Environment
from sestet.training.bonuses.base import Bonus
from sestet.training.loop.learning import Learning, idle_rollouts
from sestet.training.players.streams import TeamRollout
from sestet.training.players.turns import Batcher, Turns
from sestet.training.policies.teams import TeamView, takes_state
from sestet.utils import nests, seeds, signals, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition, transition_spec
from sestet.utils.variables import checkpoint_names, modules


def new_rows(request: DataRequest) -> int:
    """How many transitions of a stream go to the agent at a time.

    A replayed window stays within its column, so columns overlap by a window less one
    row. They are long enough for that to cost at most a fifth of the buffer.
    """
    overlap = request.window_length - 1 if request.replay else 0
    return max(request.rollout_length, 4 * overlap)


def _stacked(spec: Nest, count: int) -> Nest:
    return tf.nest.map_structure(lambda x: specs.Spec((count, *x.shape), x.dtype), spec)


class _Pupil(Agent):
    """An agent as `Learning` sees it: on columns, and with a mixer as a whole team."""

    __slots__ = ("_agent",)

    def __init__(self, agent: Agent, size: int, state_spec: Nest) -> None:
        super().__init__((), ())
        self._agent, self._size, self.steps = agent, size, agent.steps
        self.reducer_slot = agent.reducer_slot
        self.observation_spec = agent.observation_spec
        self.action_spec = agent.action_spec
        if agent.data_request.team_update:
            self.action_spec = _stacked(agent.action_spec, size)
            self.observation_spec = {
                "players": _stacked(agent.observation_spec, size),
                "present": specs.Spec([size], tf.bool),
            } | ({} if state_spec is None else {"state": state_spec})

    @property
    def data_request(self) -> DataRequest:
        request = self._agent.data_request
        changes: dict[str, Any] = {"rollout_length": new_rows(request)}
        if request.replay:  # Its columns do not follow on from each other.
            changes["replay"] = dataclasses.replace(
                request.replay, observations_once=False
            )
        if request.team_update:
            changes["extras_spec"] = specs.tensor_specs(request.extras_spec, self._size)
        return dataclasses.replace(request, **changes)

    def initial_state(self, batch_size: Any) -> Nest:
        state = self._agent.initial_state(batch_size)
        if self._agent.data_request.team_update:
            return nests.stack([state] * self._size, 1)
        return state

    def act(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    def update(self, *arguments: Any) -> UpdateResult:
        return (self._agent.data_request.team_update or self._agent.update)(*arguments)


class TeamLearning(modules.HasReferences, tf.Module):
    """Gives a team's agent its real transitions, whenever they fill a batch.

    Attributes:
        learning: What any other run has: the replay buffer, a bonus, and the updates.
        idle_steps: The joint steps of each environment before updates can begin.
    """

    __slots__ = ("_agent", "_batcher", "_roster", "_turns")

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        team: str,
        seed: seeds.Seed,
        bonus: Bonus | None,
    ) -> None:
        super().__init__()
        assert env.roster
        self._agent, self._roster, self._team = agent, env.roster, team
        self._resumes_episodes = env.backend == "graph"
        self._with_state = takes_state(agent, env.roster, team)
        view = TeamView(env, team, self._with_state)
        pupil = _Pupil(agent, len(env.roster.teams[team]), env.roster.state_spec)
        request = pupil.data_request
        self._mixes = request.team_update is not None
        self._require_fit(env, request, bonus)
        if self._mixes:
            view.num_envs, view.observation_spec = env.num_envs, pupil.observation_spec
        self._signals = signals.checked_names(env.signal_names + request.signals)

        both = pupil.observation_spec, pupil.action_spec
        row = (
            transition_spec(*both, request.extras_spec, self._signals),
            specs.specs_of(pupil.initial_state(1)),
        )
        overlap = request.window_length - 1 if request.replay else 0
        length, count = request.rollout_length + overlap, view.num_envs
        self._turns = Turns(row, count)
        self._batcher = Batcher(row, count, length, overlap)
        if bonus is not None:
            bonus.build(agent, count)
        self.learning = Learning(pupil, view, seed, bonus, column_length=length)
        rollouts = idle_rollouts(request, count) + bool(overlap)
        self.idle_steps = rollouts * request.rollout_length

    def _require_fit(self, env: Environment, request: DataRequest, bonus: Any) -> None:
        name, roster = type(self._agent).__name__, self._roster
        if request.replay and request.replay.hindsight:
            raise SestetError(
                f"Hindsight needs whole episodes in the replay buffer, and {env.name} "
                "has players, whose episodes are stored in pieces."
            )
        if self._mixes and (roster.takes_turns or bonus is not None):
            raise SestetError(
                f"{name}.mixer needs players who act at the same time, and takes no "
                "bonus. Set it to None."
            )
        for signal in set(request.signals) - set(
            roster.joint_specs[0].get("signals", ())
        ):
            raise SestetError(
                f"{name} needs the signal {signal!r}. Load {env.name} with "
                f"signals=[{signal!r}]."
            )

    def checkpoint_slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        """Python's episodes are dropped at a resume, and with them what waits here."""
        slots = checkpoint_names.everything({"learning": self.learning})
        waiting = self._turns.variables + self._batcher.variables
        if self._resumes_episodes:
            slots |= {f"waiting/{i}": x for i, x in enumerate(waiting)}
        return slots

    def drop_episodes(self) -> None:
        """Forgets the episodes in flight, when the environments have been reset."""
        self._turns.drop()
        self._batcher.drop()

    def faults(self, batch: Transition) -> dict[str, tf.Tensor]:
        """As `collection.find_faults`, for what only this team cannot learn from."""
        if not (self._mixes and tf.nest.flatten(self._agent.initial_state(1))):
            return {}
        complaint = (
            "a player joined late or waited, which a mixer cannot follow in a "
            "recurrent agent. Set mixer=None or recurrent=False"
        )
        steps_in = batch.next_observation["acting"] & ~batch.observation["acting"]
        seats = self._roster.seats(self._team)
        return {complaint: tf.reduce_any(tf.gather(steps_in, seats, axis=2))}

    def learn(self, batch: Transition, states: Nest) -> Metrics:
        """Takes a joint rollout; returns the totals of any updates that were due."""
        rollout = TeamRollout(self._roster, self._team, batch, states)
        if self._mixes:
            streams = rollout.together(self._signals)
        else:
            streams = rollout.apart(self._signals, self._with_state)
        rows, is_ready = self._batcher(*self._turns(streams), self._everywhere)
        return loops.accumulate(
            lambda *_: ((), self.learning.train(*rows)), tf.cast(is_ready, tf.int32)
        ).sums

    def _everywhere(self, flag: tf.Tensor) -> tf.Tensor:
        reducer = self._agent.reducer
        if reducer.workers == 1:
            return flag
        return tf.equal(reducer.mean(tf.cast(~flag, tf.float32)), 0.0)
