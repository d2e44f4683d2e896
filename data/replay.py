"""A ring of transitions in the graph, from which windows are drawn."""

import math
from typing import NamedTuple, Self

import tensorflow as tf

from sestet.agents.base import Agent, ReplaySettings
from sestet.blocks import scheduled
from sestet.data.priorities import PriorityTree
from sestet.utils import memory, names, nests, seeds, specs, storage
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition, transition_spec


class ReplaySample(NamedTuple):
    """Windows [T, B]; then, for each, its first policy state, weight and key."""

    batch: Transition
    state: Nest
    weights: tf.Tensor
    keys: tf.Tensor


class Replay(tf.Module):
    """Keeps the newest rows of each environment, each leaf in its own dtype.

    A window is consecutive rows of one environment. It may span episodes, whose ends
    it shows, but never the write position. All methods compile with XLA.
    """

    def __init__(
        self,
        spec: Transition,
        num_envs: int,
        window_length: int,
        settings: ReplaySettings,
        state_spec: Nest = (),
    ) -> None:
        """Allocates the ring, for transitions and policy states of the given specs."""
        super().__init__()
        self._settings, self._width, self._length = settings, num_envs, window_length
        self._rows = settings.capacity // num_envs
        if self._rows < window_length:
            raise SestetError(
                f"ReplaySettings.capacity is {settings.capacity}, but one window of "
                f"{window_length} steps for each of {num_envs} environments needs "
                f"{window_length * num_envs}."
            )
        size, leaves = self._rows * num_envs, tf.nest.flatten((spec, state_spec))
        row_bytes = sum(
            math.prod(s.shape) * storage.dtype_for(s.dtype).size for s in leaves
        )
        _require_memory(size, row_bytes)
        memory.require(
            3 * settings.batch_size * window_length * row_bytes,
            f"A batch of {settings.batch_size:,} windows",
            "Lower ReplaySettings.batch_size.",
        )
        self._dtypes = tuple(leaf.dtype for leaf in leaves)
        self._names = tuple(
            nests.path_name(root, path)
            for root, nest in (("rows", spec), ("rows/state", state_spec))
            for path, _ in nests.flatten_with_paths(nest)
        )
        # In closures, tf.Module leaves the nests of specs as they are.
        self._pack = lambda flat: tf.nest.pack_sequence_as((spec, state_spec), flat)
        self._conform = lambda *both: specs.conform(both, (spec, state_spec), 2, "rows")
        self._transition_leaves = len(tf.nest.flatten(spec))
        self._columns = [
            storage.variable(tf.zeros([size, *s.shape], storage.dtype_for(s.dtype)))
            for s in leaves
        ]
        self._written = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._tree = PriorityTree(size) if settings.priority_exponent else None
        self._top_priority = tf.Variable(1.0, trainable=False)

    def _checkpoint_slots(self, name_of: names.NameOf) -> dict[str, tf.Variable]:
        levels = self._tree.levels if self._tree else ()
        return (
            dict(zip(self._names, self._columns, strict=True))
            | {"written": self._written, "top_priority": self._top_priority}
            | {f"priorities/{i}": level for i, level in enumerate(levels)}
        )

    @classmethod
    def for_agent(cls, agent: Agent, num_envs: int) -> Self:
        """The replay that an agent asks for."""
        request = agent.data_request
        if request.replay is None:
            raise SestetError(
                f"{type(agent).__name__} learns from fresh rollouts, not from stored "
                "ones. Use an off-policy agent, such as SAC or DQN."
            )
        return cls(
            transition_spec(
                agent.observation_spec, agent.action_spec, request.extras_spec
            ),
            num_envs,
            request.window_length,
            request.replay,
            specs.specs_of(agent.initial_state(1)),
        )

    def size(self) -> tf.Tensor:
        """How many transitions are held."""
        return tf.minimum(self._written, self._rows) * self._width

    def _slots(self, rows: tf.Tensor) -> tf.Tensor:
        """The places of all environments' transitions at these counts of rows."""
        first = tf.cast(rows % self._rows, tf.int32) * self._width
        return tf.reshape(first[:, None] + tf.range(self._width), [-1])

    def add(self, batch: Transition, states: Nest = ()) -> None:
        """Appends rows [T, num_envs], with the policy state before each."""
        leaves = tf.nest.flatten(self._conform(batch, states))
        length, width = leaves[0].shape[:2]
        if width not in (None, self._width) or (length or 0) > self._rows:
            raise SestetError(
                f"Expected at most {self._rows} rows of {self._width} environments, "
                f"got {length} of {width}. ReplaySettings.capacity limits the rows."
            )
        length = tf.cast(nests.shape_of(leaves[0])[0], tf.int64)
        rows = self._written + tf.range(length)
        slots = self._slots(rows)
        for column, leaf in zip(self._columns, nests.merge_time(leaves), strict=True):
            column.scatter_update(tf.IndexedSlices(tf.cast(leaf, column.dtype), slots))
        written = self._written.assign_add(length)
        if self._tree is not None:
            # A window is drawn by its first row, and only once its last is written.
            # This is one assignment, since XLA copies the tree between two.
            ages = tf.range(length + self._length - 1) % self._rows
            starts = written - 1 - ages
            whole = tf.cast((ages >= self._length - 1) & (starts >= 0), tf.float32)
            priorities = (whole * self._top_priority)[:, None] * tf.ones([self._width])
            self._tree.assign(self._slots(starts), tf.reshape(priorities, [-1]))

    def cut_episodes(self) -> None:
        """Marks the newest row as truncated, before rows from fresh episodes follow."""
        column = self._pack(list(self._columns))[0].truncated
        slots = self._slots(self._written[None] - 1)
        column.scatter_update(tf.IndexedSlices(tf.ones([self._width], tf.bool), slots))

    def sample(self, seed: seeds.Seed, steps: tf.Tensor | float = 0.0) -> ReplaySample:
        """Draws `batch_size` windows, with replacement.

        Before a whole one is stored, an eager call is an error; in a graph, the
        weights are 0.

        Args:
            seed: Decides the draws.
            steps: Where to read the schedule of the importance exponent.
        """
        count, size = self._settings.batch_size, self._rows * self._width
        held = tf.minimum(self._written, self._rows)
        if tf.executing_eagerly() and held < self._length:
            raise SestetError(
                f"The replay holds {held} rows; a window has {self._length}."
            )
        if self._tree is None:
            oldest = (
                tf.cast((self._written - held) % self._rows, tf.int32) * self._width
            )
            choices = (held - self._length + 1) * self._width
            keys = (oldest + seeds.random_integers(seed, [count], choices)) % size
            weights = tf.ones([count])
        else:
            keys, priorities = self._tree.sample(seed, count)
            exponent = scheduled(self._settings.importance_exponent, steps)
            weights = (tf.reduce_min(priorities) / priorities) ** exponent
        weights = tf.where(held < self._length, 0.0, weights)
        slots = (keys + tf.range(self._length)[:, None] * self._width) % size
        batch, state = self._pack(
            [
                tf.cast(
                    tf.gather(column, slots if i < self._transition_leaves else keys),
                    self._dtypes[i],
                )
                for i, column in enumerate(self._columns)
            ]
        )
        return ReplaySample(batch, state, weights, keys)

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


def _require_memory(size: int, row_bytes: int) -> None:
    available = memory.available_bytes()
    if size >= 2**30 or size * row_bytes > available:
        fits = min(int(0.5 * available / row_bytes), 2**29)
        raise SestetError(
            f"A replay of {size:,} transitions needs {size * row_bytes / 2**30:.1f} "
            f"GiB, and {available / 2**30:.1f} GiB are available. Lower "
            f"ReplaySettings.capacity, to {fits:,} for example."
        )
