"""The replay buffer: a ring of transitions in variables, sampled as windows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import tensorflow as tf

from sestet.agents.base import DataRequest, ReplaySettings
from sestet.blocks import scheduled
from sestet.data.columns import Columns
from sestet.data.hindsight import Relabeller
from sestet.data.priorities import PriorityTree
from sestet.utils import goals, memory, nests, seeds, signals, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition, transition_spec
from sestet.utils.variables import checkpoint_names, modules


class Learner(Protocol):
    """The part of `Agent` that a replay buffer and a loop of updates need."""

    @property
    def data_request(self) -> DataRequest: ...
    @property
    def observation_spec(self) -> Nest: ...
    @property
    def action_spec(self) -> Nest: ...
    @property
    def steps(self) -> tf.Variable: ...
    @property
    def initial_state(self) -> Callable[[Any], Nest]: ...
    @property
    def update(self) -> Callable[..., Any]: ...


class ReplaySample(NamedTuple):
    """Windows [T, B]; then, for each, its first policy state, weight and key."""

    batch: Transition
    state: Nest
    weights: tf.Tensor
    keys: tf.Tensor


class Replay(modules.HasReferences, tf.Module):
    """A replay buffer of each environment's newest transitions, in their own dtypes.

    A window is consecutive steps of one environment. It may span episodes, whose ends
    it shows, but never the write position. All methods compile with XLA, except
    `sample` if `Hindsight` asks a Python environment for rewards outside a trainer.
    """

    _observe: Callable[[Transition], None] | None = None

    def __init__(
        self,
        spec: Transition,
        num_envs: int,
        window_length: int,
        settings: ReplaySettings,
        state_spec: Nest = (),
        env: Any = None,
        addition_length: int | None = None,
    ) -> None:
        """Allocates the ring, for transitions and policy states of the given specs.

        `Hindsight` needs the `env` of the transitions, to reward other goals. With an
        `addition_length`, each addition has that many time steps and does not continue
        the previous addition, so no window is drawn across two additions.
        """
        super().__init__()
        self._period = addition_length if window_length > 1 else None
        self._settings, self._width, self._length = settings, num_envs, window_length
        self._rows = settings.capacity // num_envs
        if self._rows < window_length:
            raise SestetError(
                f"ReplaySettings.capacity is {settings.capacity}, but one window of "
                f"{window_length} steps for each of {num_envs} environments needs "
                f"{window_length * num_envs}."
            )
        leaves = tf.nest.flatten((spec, state_spec))
        row_bytes = sum(math.prod(s.shape) * s.dtype.size for s in leaves)
        self._row_spec = spec, state_spec
        once = settings.observations_once
        self._store = Columns(
            spec, state_spec, self._rows, num_envs, window_length, once, addition_length
        )
        # Users' own checkpoints depend on this attribute's name.
        self._columns = self._store.columns
        memory.require(
            3 * settings.batch_size * window_length * row_bytes,
            f"A batch of {settings.batch_size:,} windows",
            "Lower ReplaySettings.batch_size.",
        )
        size = self._rows * num_envs
        self._written = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._tree = PriorityTree(size) if settings.priority_exponent else None
        self._top_priority = tf.Variable(1.0, trainable=False)
        self._relabeller = settings.hindsight and Relabeller(
            settings.hindsight, spec.observation, env, self._rows, num_envs
        )

    def checkpoint_slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        """Saves only the part of the buffer that has been written."""
        filled = min(int(self._written.numpy()), self._rows) * self._width
        slots = self._store.slots(filled)
        slots |= {"written": self._written, "top_priority": self._top_priority}
        if self._tree is not None:
            slots |= self._tree.slots(filled)
        for name, slot in (
            self._relabeller.slots() if self._relabeller else {}
        ).items():
            slots[f"hindsight/{name}"] = checkpoint_names.filled_rows(slot, filled)
        return slots

    @classmethod
    def for_agent(
        cls,
        agent: Learner,
        num_envs: int,
        env: Any = None,
        addition_length: int | None = None,
    ) -> Self:
        """The replay buffer that an agent asks for.

        It keeps the signals that the agent needs, and those of the `env`, if one is
        given. `Hindsight` needs the `env`. If the agent has a `cost_limit`, the added
        transitions also measure its episodes' costs.
        """
        request = agent.data_request
        if request.replay is None:
            raise SestetError(
                f"{type(agent).__name__} learns from fresh rollouts, not from stored "
                "ones. Use an off-policy agent, such as SAC or DQN."
            )
        observation = agent.observation_spec
        names = {*request.signals, *(env.signal_names if env else ())}
        # A Gymnasium space does not say whether its frames are stacked.
        if env is not None:
            pairs = zip(
                *map(tf.nest.flatten, (observation, env.observation_spec)), strict=True
            )
            leaves = [b if getattr(b, "stacked", False) else a for a, b in pairs]
            observation = tf.nest.pack_sequence_as(observation, leaves)
        replay = cls(
            transition_spec(observation, agent.action_spec, request.extras_spec, names),
            num_envs,
            request.window_length,
            request.replay,
            specs.specs_of(agent.initial_state(1)),
            env,
            addition_length,
        )
        if request.constraint:
            request.constraint.is_watched = True
            replay._observe = request.constraint.observe
        return replay

    def _held(self) -> tf.Tensor:
        """The number of intact time steps of each environment."""
        return self._written - self._store.oldest(self._written)

    def size(self) -> tf.Tensor:
        """How many transitions are held."""
        return self._held() * self._width

    def add(self, batch: Transition, states: Nest = ()) -> None:
        """Appends transitions [T, num_envs], with the policy state before each."""
        kept = signals.selected(batch.signals, self._row_spec[0].signals, "The batch")
        batch = batch._replace(signals=kept)
        batch, states = specs.conform((batch, states), self._row_spec, 2, "rows")
        first = tf.nest.flatten(batch)[0]
        length, width = first.shape[:2]
        if width not in (None, self._width) or (length or 0) > self._rows:
            raise SestetError(
                f"Expected at most {self._rows} time steps of {self._width} "
                f"environments, got {length} of {width}. ReplaySettings.capacity "
                "limits the time steps."
            )
        # With an `addition_length`, the next addition repeats this one's last time
        # steps. Leave them out here, so that they are observed only once.
        if self._observe:
            fresh = slice(1 - self._length)
            self._observe(nests.index(batch, fresh) if self._period else batch)
        length = tf.cast(nests.shape_of(first)[0], tf.int64)
        rows = self._written + tf.range(length)
        if self._relabeller:
            ended = self._store.done_at(rows[:1] - 1)
            self._relabeller.add(rows, tf.concat([ended, batch.done[:-1]], 0))
        lost = self._store.write(rows, batch, states)
        written = self._written.assign_add(length)
        if self._tree is not None:
            self._prioritize(self._tree, written, length, lost)

    def _prioritize(
        self, tree: PriorityTree, written: tf.Tensor, added: tf.Tensor, lost: Any
    ) -> None:
        """Makes newly complete windows sampleable, and gives broken ones priority 0."""
        # A window is sampled by its first time step, and only once its last is written.
        # This is a single assignment, since XLA would copy the tree between two.
        renewed = added + self._length - 1
        ages = tf.range(renewed)
        if lost is not None:
            ages = tf.concat([ages, written - 1 - lost], 0)
        ages %= self._rows
        places = self._store.places(written - 1 - ages)
        priorities = tf.zeros_like(places, tf.float32) + self._top_priority
        if lost is not None:
            priorities = tf.where(ages[:, None] < renewed, priorities, tree.at(places))
        whole = (ages >= self._length - 1) & (ages < self._held())
        if self._period:
            whole &= ages % self._period >= self._length - 1
        priorities *= tf.cast(whole, tf.float32)[:, None]
        tree.assign(*nests.merge_time((places, priorities)))

    def cut_episodes(self) -> None:
        """Marks the newest time step as truncated, before fresh episodes follow."""
        self._store.truncate(self._written[None] - 1)

    def read(self, keys: tf.Tensor) -> Transition:
        """The stored transitions [T, B] with these keys."""
        return self._store.read(keys, keys[0])[0]

    def sample(
        self, seed: seeds.Seed, steps: tf.Tensor | float = 0.0, count: int | None = None
    ) -> ReplaySample:
        """Draws `batch_size` windows, with replacement.

        Before a whole window is stored, an eager call is an error; in a graph, the
        weights are 0.

        Args:
            seed: The seed of the draws.
            steps: The step count for the schedule of the importance exponent.
            count: How many windows to draw, in place of `batch_size`.
        """
        count, size = count or self._settings.batch_size, self._rows * self._width
        held = self._held()
        if tf.executing_eagerly() and held < self._length:
            raise SestetError(
                f"The replay buffer holds {held} time steps; a window has "
                f"{self._length}."
            )
        oldest = tf.cast((self._written - held) % self._rows, tf.int32) * self._width
        if self._tree is None and self._period:
            keys = self._keys_within(seed, count, self._period)
            weights = tf.ones([count])
        elif self._tree is None:
            choices = (held - self._length + 1) * self._width
            keys = (oldest + seeds.random_integers(seed, [count], choices)) % size
            weights = tf.ones([count])
        else:
            keys, priorities = self._tree.sample(seed, count)
            exponent = scheduled(self._settings.importance_exponent, steps)
            weights = (tf.reduce_min(priorities) / priorities) ** exponent
        weights = tf.where(held < self._length, 0.0, weights)
        offsets = tf.range(self._length)[:, None]
        batch, state = self._store.read((keys + offsets * self._width) % size, keys)
        if self._relabeller:
            rows = tf.cast((keys - oldest) % size // self._width + offsets, tf.int64)
            batch = self._relabeller.relabel(
                batch,
                self._written - held + rows,
                keys % self._width,
                lambda places: self._store.next_entry(goals.ACHIEVED, places),
                seeds.fold_seed(seed, 1),
            )
        return ReplaySample(batch, state, weights, keys)

    def _keys_within(self, seed: seeds.Seed, count: int, period: int) -> tf.Tensor:
        """Uniform keys of windows that lie within one addition of `period` steps."""
        each, oldest = period - self._length + 1, self._written - self._held()
        # Such windows are numbered from the first time step that was ever written.
        first = oldest // period * each + tf.minimum(oldest % period, each)
        choices = (self._written // period * each - first) * self._width
        draws = seeds.random_integers(seed, [count], choices)
        number = first + tf.cast(draws // self._width, tf.int64)
        row = (number // each * period + number % each) % self._rows
        return tf.cast(row, tf.int32) * self._width + draws % self._width

    def update_priorities(self, keys: tf.Tensor, priorities: tf.Tensor) -> None:
        """Sets the priorities of the windows just drawn, before any other `add`."""
        if self._tree is None:
            return
        priorities = (tf.abs(priorities) + 1e-6) ** self._settings.priority_exponent
        priorities = tf.where(
            tf.math.is_finite(priorities), priorities, self._top_priority
        )
        # A key drawn twice gets its higher priority, whatever order a device writes in.
        priorities = tf.reduce_max(
            tf.where(tf.equal(keys[:, None], keys), priorities, 0.0), 1
        )
        self._tree.assign(keys, priorities)
        self._top_priority.assign(
            tf.maximum(self._top_priority, tf.reduce_max(priorities))
        )

    @property
    def compiles(self) -> bool:
        """Whether `sample` compiles with XLA."""
        return not self._relabeller or self._relabeller.compiles

    def check(self) -> None:
        """Raises any error that `Hindsight` has found in a traced `sample`."""
        if self._relabeller:
            self._relabeller.check()

    def share_held(self) -> float:
        """The transitions held, as a fraction of what the capacity would allow."""
        if not self._store.shares_frames:
            return 1.0
        wanted = min(int(self._written.numpy()), self._rows)
        return int(self._held()) / wanted if wanted else 1.0
