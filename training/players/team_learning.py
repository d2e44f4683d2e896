"""One team's learning from joint rollouts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, DataRequest, UpdateResult
from sestet.envs.base import Environment
from sestet.training.bonuses.base import Bonus
from sestet.training.loop.learning import Learning, idle_rollouts
from sestet.training.players.streams import TeamRollout
from sestet.training.players.turns import Batcher, Turns
from sestet.training.policies.teams import takes_state
from sestet.utils import nests, seeds, signals, specs
from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition, transition_spec
from sestet.utils.variables import checkpoint_names, modules

_FEWEST_REPLAYED_ROWS = 8


def new_rows(request: DataRequest) -> int:
    """How many new transitions of a stream go to the agent at a time.

    A replay buffer stores these pieces (columns) independently. Each needs one extra
    observation, and repeats the last `window_length - 1` transitions of the piece
    before it. Pieces are long enough that either overhead is at most a fifth of the
    buffer.
    """
    if request.replay is None:
        return request.rollout_length
    overlap = request.window_length - 1
    return max(request.rollout_length, 4 * overlap, _FEWEST_REPLAYED_ROWS)


class Pupil(NamedTuple):
    """A `Learner` that adapts an agent to batches built from joint steps."""

    data_request: DataRequest
    observation_spec: Nest
    action_spec: Nest
    steps: tf.Variable
    initial_state: Callable[[Any], Nest]
    update: Callable[..., UpdateResult]


def _pupil(agent: Agent, env: Environment, team: str) -> Pupil:
    """The agent as a learner from per-player streams, or per-team with a mixer."""
    assert env.roster
    request, size = agent.data_request, len(env.roster.teams[team])
    names = signals.checked_names(env.signal_names + request.signals)
    request = dataclasses.replace(
        request, rollout_length=new_rows(request), signals=names
    )
    both = agent.observation_spec, agent.action_spec
    if request.team_update is None:
        return Pupil(request, *both, agent.steps, agent.initial_state, agent.update)
    players, action = tf.nest.map_structure(
        lambda x: specs.Spec((size, *x.shape), x.dtype), both
    )
    observation = {"players": players, "present": specs.Spec([size], tf.bool)}
    if env.roster.state_spec is not None:
        observation["state"] = env.roster.state_spec
    extras = specs.tensor_specs(request.extras_spec, size)
    return Pupil(
        dataclasses.replace(request, extras_spec=extras),
        observation,
        action,
        agent.steps,
        lambda count: nests.stack([agent.initial_state(count)] * size, 1),
        request.team_update,
    )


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
        pupil = _pupil(agent, env, team)
        request = pupil.data_request
        self._mixes, self._signals = request.team_update is not None, request.signals
        self._require_fit(env, request, bonus)

        both = pupil.observation_spec, pupil.action_spec
        row = (
            transition_spec(*both, request.extras_spec, self._signals),
            specs.specs_of(pupil.initial_state(1)),
        )
        overlap = request.window_length - 1 if request.replay else 0
        length = request.rollout_length + overlap
        count = env.num_envs * (1 if self._mixes else len(env.roster.teams[team]))
        self._turns = Turns(row, count)
        self._batcher = Batcher(row, count, length, overlap)
        if bonus is not None:
            bonus.build(agent, count)
        self.learning = Learning(pupil, None, seed, bonus, columns=(length, count))
        rollouts = idle_rollouts(request, count) + bool(overlap)
        self.idle_steps = rollouts * request.rollout_length

    def _require_fit(self, env: Environment, request: DataRequest, bonus: Any) -> None:
        name, roster = type(self._agent).__name__, self._roster
        if request.needs_simulator:
            raise SestetError(
                f"{name} searches with one policy for all players, so it cannot be one "
                f"of several teams. Load {env.name} without teams."
            )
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
        if self._mixes and replicas.is_mirror(self._agent.steps):
            raise SestetError(
                f"{name}.mixer cannot be mirrored over devices. Use workers."
            )
        reported = roster.joint_specs[0].get("signals", ())
        for signal in sorted(set(request.signals) - set(reported)):
            raise SestetError(
                f"{name} needs the signal {signal!r}. Load {env.name} with "
                f"signals=[{signal!r}]."
            )

    def checkpoint_slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        """A resume resets a Python environment, so its pending steps are not saved."""
        slots = checkpoint_names.everything({"learning": self.learning})
        waiting = self._turns.variables + self._batcher.variables
        if self._resumes_episodes:
            slots |= {f"waiting/{i}": x for i, x in enumerate(waiting)}
        return slots

    def drop_episodes(self) -> None:
        """Forgets unfinished episodes, after the environments have been reset."""
        self._turns.drop()
        self._batcher.drop()
        if constraint := self._agent.data_request.constraint:
            constraint.drop_episodes()

    def faults(self, batch: Transition) -> dict[str, tf.Tensor]:
        """Like `collection.find_faults`, for faults specific to this team."""
        if not (self._mixes and tf.nest.flatten(self._agent.initial_state(1))):
            return {}
        complaint = (
            "a player joined late or waited, which a mixer cannot follow in a "
            "recurrent agent. Set mixer=None or recurrent=False"
        )
        steps_in = batch.next_observation["acting"] & ~batch.observation["acting"]
        seats = self._roster.seats(self._team)
        return {complaint: tf.reduce_any(tf.gather(steps_in, seats, axis=2))}

    def learn(self, batch: Transition, states: Nest, steps: int) -> Metrics:
        """Learns from a joint rollout, which counts as `steps` steps of the run.

        Returns:
            The totals of any updates that were due. With none, histograms are NaN.
        """
        counter, request = self._agent.steps, self._agent.data_request
        before = counter.read_value()
        totals = self._learn(batch, states)
        # Schedules follow the run's steps, however many players acted in them. As with
        # one player, the count stays 0 during a replay buffer's warm-up, when some
        # agents act at random.
        # In eager mode, the key is missing until an update is due.
        updates = totals.get("updates", 0)
        has_begun = (before > 0) | (updates > 0) | (request.replay is None)
        counter.assign(tf.where(has_begun, before + steps, before))
        return totals

    def _learn(self, batch: Transition, states: Nest) -> Metrics:
        rollout = TeamRollout(self._roster, self._team, batch, states)
        if self._mixes:
            streams = rollout.together(self._signals)
        else:
            streams = rollout.apart(self._signals, self._with_state)
        rows, is_ready = self._batcher(*self._turns(streams), self._everywhere)
        if self._agent.data_request.histograms:
            return _only_if(is_ready, lambda: self.learning.train(*rows))
        # Unlike tf.cond, a loop updates variables in place, but it keeps only scalar
        # metrics.
        return loops.accumulate(
            lambda *_: ((), self.learning.train(*rows)), tf.cast(is_ready, tf.int32)
        ).sums

    def _everywhere(self, flag: tf.Tensor) -> tf.Tensor:
        reducer = self._agent.reducer
        if reducer.workers == 1:
            return flag
        return tf.equal(reducer.mean(tf.cast(~flag, tf.float32)), 0.0)


def _only_if(flag: tf.Tensor, learn: Callable[[], Metrics]) -> Metrics:
    """Runs `learn` if `flag` is true. Otherwise totals are 0 and histograms NaN."""
    shapes: dict[str, tf.TensorShape] = {}

    def learned() -> Metrics:
        totals = {name: tf.cast(x, tf.float64) for name, x in learn().items()}
        shapes.update({name: x.shape for name, x in totals.items()})
        return totals

    def idle() -> Metrics:  # Traced after `learned`, so `shapes` is filled.
        return {
            name: tf.constant(np.nan if shape.rank else 0, tf.float64, shape)
            for name, shape in shapes.items()
        }

    return tf.cond(flag, learned, idle)
