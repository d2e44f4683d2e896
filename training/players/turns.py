"""From joint steps, in which a player may be absent, to batches of real transitions.

Later code never sees an absent player. There are two stages, both with fixed shapes:
`Turns` ends a player's transition at that player's next turn, and `Batcher` gathers
consecutive transitions into the columns of a batch.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from sestet.utils import nests, specs
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition
from sestet.utils.variables import storage


class Streams(NamedTuple):
    """K joint steps as each of S players sees them; every leaf is [K, S, ...].

    Attributes:
        steps: Each step's outcome for the player, with what it saw and did if it acted.
        states: Its policy state before the step.
        acted: Whether it acted in the step.
        acts_next: Whether it acts in the next step.
    """

    steps: Transition
    states: Nest
    acted: tf.Tensor
    acts_next: tf.Tensor


class Held:
    """A nest of tensors that is kept from one call to the next; at first, zeros."""

    def __init__(self, spec: Nest) -> None:
        self._spec = spec
        self.variables = list(map(storage.variable, tf.nest.flatten(specs.zeros(spec))))

    def read(self) -> Nest:
        pairs = zip(self.variables, tf.nest.flatten(self._spec), strict=True)
        leaves = [tf.cast(x.read_value(), spec.dtype) for x, spec in pairs]
        return tf.nest.pack_sequence_as(self._spec, leaves)

    def write(self, value: Nest) -> None:
        for variable, leaf in zip(self.variables, tf.nest.flatten(value), strict=True):
            variable.assign(tf.cast(leaf, variable.dtype), read_value=False)

    def clear(self) -> None:
        self.write(specs.zeros(self._spec))


def _joined(first: Nest, second: Nest, axis: int = 0) -> Nest:
    return tf.nest.map_structure(
        lambda *x: tf.concat(x, axis), first, second, check_types=False
    )


def _true_first(flags: tf.Tensor) -> tf.Tensor:
    """Indices along the first axis: of the true flags in order, then of the others."""
    size = flags.shape[0]
    places = tf.reshape(tf.range(size), [size, *[1] * (flags.shape.rank - 1)])
    return tf.argsort(tf.where(flags, places, places + size), 0)


class Turns:
    """Makes transitions that run from a player's turn to its next turn, or its end.

    Each transition sums the rewards and signals in between, and is discounted once.

    Args:
        row: The specs of one transition and of its policy state.
        count: The number of streams S.
    """

    def __init__(self, row: tuple[Transition, Nest], count: int) -> None:
        spec, state = specs.tensor_specs(row, count)
        start = spec.observation, spec.action, spec.extras, state
        is_open = tf.TensorSpec([count], tf.bool)
        self._open = Held((is_open, start, (spec.reward, spec.signals)))
        self.variables = self._open.variables

    def drop(self) -> None:
        """Forgets the unfinished transitions, when their episodes are dropped."""
        self._open.clear()

    def __call__(self, streams: Streams) -> tuple[tuple[Transition, Nest], tf.Tensor]:
        """Transitions and states [K, S], and how many [S] leading ones are real."""
        steps, (is_open, earlier, sums) = streams.steps, self._open.read()
        length = steps.reward.shape[0]

        def step(carry: Any, now: Any) -> Any:
            is_open, _, began, sums = carry
            time, acted, closes, amounts = now
            is_open, began = is_open | acted, tf.where(acted, time, began)
            sums = tf.nest.map_structure(
                lambda total, x: tf.where(acted, 0.0, total) + x, sums, amounts
            )
            return is_open & ~closes, is_open & closes, began, sums

        closes, amounts = streams.acts_next | steps.done, (steps.reward, steps.signals)
        is_open, is_real, began, sums = tf.scan(
            step,
            (tf.range(1, length + 1), streams.acted, closes, amounts),
            (is_open, is_open, tf.zeros_like(is_open, tf.int32), sums),
        )
        # Index 0 of `starts` is the turn that an earlier rollout left unfinished.
        starts = steps.observation, steps.action, steps.extras, streams.states
        starts = _joined(nests.index(earlier, None), starts)
        last = nests.take_rows(starts, began[-1])
        self._open.write((is_open[-1], last, nests.index(sums, -1)))

        ends = began, sums, steps.terminated, steps.truncated, steps.next_observation
        began, (reward, signals), terminated, truncated, reached = nests.take_rows(
            ends, _true_first(is_real)
        )
        observation, action, extras, states = nests.take_rows(starts, began)
        rows = Transition(
            observation, action, reward, terminated, truncated, reached, extras, signals
        )
        return (rows, states), tf.reduce_sum(tf.cast(is_real, tf.int32), 0)


class Batcher:
    """Makes batches [length, S] from S streams that grow at different rates.

    A column is `length` consecutive transitions of one stream. Columns queue up in the
    order in which they fill, so a stream that grows twice as fast gives twice as many.

    Args:
        row: The specs of one transition and of its policy state.
        count: The number of streams S.
        length: The number of transitions in a column.
        overlap: How many transitions a column shares with its stream's previous one.
    """

    def __init__(self, row: Nest, count: int, length: int, overlap: int = 0) -> None:
        self._count, self._length, self._stride = count, length, length - overlap
        batch = specs.tensor_specs(row, length, count)
        self._filling = Held((batch, tf.TensorSpec([count], tf.int32)))
        self._queue = Held((batch, tf.TensorSpec([], tf.int32)))
        self.variables = self._filling.variables + self._queue.variables

    def drop(self) -> None:
        """Forgets the partly filled columns, since their streams are cut off."""
        self._filling.clear()

    def _fill(self, rows: Nest, added: tf.Tensor) -> tuple[Nest, tf.Tensor]:
        """Each stream's column, and whether it is full."""
        held, size = self._filling.read()
        both, length = _joined(held, rows), self._length
        last = tf.nest.flatten(both)[0].shape[0] - 1

        def from_row(first: Any) -> Nest:
            places = tf.range(length)[:, None] + first
            places = tf.where(places < size, places, places - size + length)
            return nests.take_rows(both, tf.minimum(places, last))

        is_full = size + added >= length
        used = tf.where(is_full, self._stride, 0)
        self._filling.write((from_row(used), size + added - used))
        return from_row(0), is_full

    def __call__(
        self, rows: Nest, added: tf.Tensor, agree: Any = tf.identity
    ) -> tuple[Nest, tf.Tensor]:
        """The next batch, and whether there is one.

        Args:
            rows: [K, S], where K is at most `length - overlap`.
            added: [S], how many of each stream's leading transitions are real.
            agree: Turns whether this worker has a batch into whether all workers have.
                A worker that runs ahead of the others keeps its newest columns.
        """
        columns, is_full = self._fill(rows, added)
        (queue, waiting), count = self._queue.read(), self._count
        both = _joined(queue, columns, axis=1)
        is_real = tf.concat([tf.range(count) < waiting, is_full], 0)
        order, total = _true_first(is_real), tf.reduce_sum(tf.cast(is_real, tf.int32))

        def from_column(first: Any) -> Nest:
            picks = tf.gather(order, tf.range(count) + first)
            return tf.nest.map_structure(lambda x: tf.gather(x, picks, axis=1), both)

        is_ready = agree(total >= count)
        used = tf.where(is_ready, count, tf.maximum(total - count, 0))
        self._queue.write((from_column(used), total - used))
        return from_column(0), is_ready
