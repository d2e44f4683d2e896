"""Mixes demonstrations into an agent's own experience (Ball et al., 2023)."""

import contextlib
import dataclasses
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent, ReplaySettings
from sestet.data.logged.logged_data import LoggedData
from sestet.data.logged.sampler import Sampler
from sestet.data.replay import Replay, ReplaySample
from sestet.utils import seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition

# Demonstrations have no policy states, so a recurrent state is warmed up on this many
# earlier time steps.
_WARM_UP_ROWS = 32
_IMITATED_ROWS, _IMITATED_SEQUENCE = 128, 8


class Demonstrations:
    """Supplies demonstrated transitions to updates. They are never overwritten.

    Args:
        agent: The agent, whose `expect_demonstrations` is called.
        data: The demonstrations, read for the agent's specs. If the agent has no replay
            buffer, they need no `privileged`.
        env: The training environment.

    Attributes:
        state: What a checkpoint must hold, by name; empty without prioritised replay.
    """

    def __init__(self, agent: Agent, data: LoggedData, env: Any) -> None:
        self._agent, self._name = agent, data.name
        self._imitation = agent.expect_demonstrations()
        request, store = agent.data_request, data.contents.store
        wanted = {*request.signals, *env.signal_names}
        self._signals = [x for x in data.signal_names if x in wanted]
        settings, window = request.replay, request.window_length
        if settings is None:
            settings, window = ReplaySettings(batch_size=1), 1
        # An agent that only clones has nothing to learn from its own actions.
        self._own = settings.batch_size // 2 * request.needs_rewards
        settings = dataclasses.replace(
            settings, batch_size=settings.batch_size - self._own
        )
        specs = data.contents.specs
        self._rows = Sampler(store, specs, self._signals, settings, window, env)
        self.state = {}
        if settings.priority_exponent:
            self.state["demonstrations"] = self._rows.replay
        self._remembers = bool(tf.nest.flatten(agent.initial_state(1)))

    def _state_at(self, starts: tf.Tensor) -> Nest:
        """The policy state before the time steps `starts`, by the current weights."""
        state = self._agent.initial_state(starts.shape[0])
        if not self._remembers:
            return state
        before = self._rows.windows(starts - _WARM_UP_ROWS, _WARM_UP_ROWS)
        return self._agent.state_after(before, state)

    def draw(self, seed: seeds.Seed) -> tuple[Transition, Nest]:
        """Windows for the imitation loss, not relabelled, and their first states."""
        length = _IMITATED_SEQUENCE if self._remembers else 1
        starts = self._rows.starts(seed, _IMITATED_ROWS // length)
        return self._rows.windows(starts, length), self._state_at(starts)

    def imitated(self) -> contextlib.AbstractContextManager[None]:
        """A context in which updates add the agent's imitation loss, if it has one."""
        if self._imitation is None:
            return contextlib.nullcontext()
        return self._imitation.of(self.draw)

    def sample(self, own: Replay, seed: seeds.Seed, steps: tf.Tensor) -> ReplaySample:
        """A batch of windows from the agent's `own` buffer, then demonstrated ones."""
        own_seed, seed = seeds.split_seed(seed)
        shown = self._rows.replay.sample(seed, steps)
        shown = shown._replace(state=self._state_at(shown.keys))
        if not self._own:
            return shown
        first = own.sample(own_seed, steps, self._own)
        signals = {name: first.batch.signals[name] for name in self._signals}
        batch = first.batch._replace(signals=signals, extras=())
        return ReplaySample(
            _joined(batch, shown.batch, 1), *_joined(first[1:], shown[1:], 0)
        )

    def update_priorities(
        self, own: Replay, keys: tf.Tensor, priorities: tf.Tensor
    ) -> None:
        """Sets the priorities of what `sample` has drawn, each in its own buffer."""
        count = self._own
        if count:
            own.update_priorities(keys[:count], priorities[:count])
        self._rows.replay.update_priorities(keys[count:], priorities[count:])

    def check(self) -> None:
        """Raises any error that `Hindsight` has found in the demonstrations."""
        try:
            self._rows.replay.check()
        except SestetError as error:
            raise SestetError(f"The demonstrations {self._name}: {error}") from None


@dataclasses.dataclass(frozen=True)
class MixedReplay:
    """An agent's replay buffer and its demonstrations, sampled as one."""

    own: Replay
    demonstrations: Demonstrations

    def sample(self, seed: seeds.Seed, steps: tf.Tensor) -> ReplaySample:
        return self.demonstrations.sample(self.own, seed, steps)

    def update_priorities(self, keys: tf.Tensor, priorities: tf.Tensor) -> None:
        self.demonstrations.update_priorities(self.own, keys, priorities)


def _joined(first: Nest, second: Nest, axis: int) -> Nest:
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return tf.nest.pack_sequence_as(first, [tf.concat(x, axis) for x in pairs])
