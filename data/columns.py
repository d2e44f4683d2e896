"""A replay buffer's storage: a variable for each leaf, and rings for large leaves."""

import math
from typing import Any

import tensorflow as tf

from sestet.data import frame_ring
from sestet.utils import memory, nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition
from sestet.utils.variables import checkpoint_names, modules, storage


class Columns(modules.HasReferences, tf.Module):
    """Stores the newest `rows` time steps of `width` environments.

    A time step's *count* is its number since the first step ever written. A
    transition's *place* is its index in the variables.

    With `once`, each large observation leaf is stored in a `frame_ring.FrameRing`, and
    its two columns hold positions in that ring. A time step is lost early if a ring
    overwrites its frames.

    Attributes:
        columns: One variable for each leaf of a transition and a policy state.
    """

    def __init__(
        self,
        spec: Transition,
        state_spec: Nest,
        rows: int,
        width: int,
        window_length: int,
        once: bool,
        addition_length: int | None = None,
    ) -> None:
        super().__init__()
        self._rows, self._width = rows, width
        leaves = tf.nest.flatten((spec, state_spec))
        self._dtypes = tuple(leaf.dtype for leaf in leaves)
        self._names = tuple(
            nests.path_name(root, path)
            for root, nest in (("rows", spec), ("rows/state", state_spec))
            for path, _ in nests.flatten_with_paths(nest)
        )
        self._row_spec = spec, state_spec
        self._transition_leaves = len(tf.nest.flatten(spec))
        numbers = self._pack(list(range(len(leaves))))[0]
        first, then = map(
            tf.nest.flatten, (numbers.observation, numbers.next_observation)
        )
        # For each leaf in a frame ring: the column indices of the observation and of
        # the next observation.
        self._pairs = tuple(
            (i, j)
            for i, j in zip(first, then, strict=False)
            if once
            and leaves[i] == leaves[j]
            and frame_ring.is_worth_sharing(leaves[i])
        )
        layouts = [
            frame_ring.FrameLayout(
                leaves[i], rows, width, window_length, addition_length
            )
            for i, _ in self._pairs
        ]
        for i, j in self._pairs:
            leaves[i] = leaves[j] = tf.TensorSpec([], tf.int64)
        size, stored = rows * width, [storage.dtype_for(s.dtype) for s in leaves]
        row_bytes = sum(
            math.prod(s.shape) * x.size for s, x in zip(leaves, stored, strict=True)
        )
        _require_memory(size, size * row_bytes + sum(x.bytes for x in layouts))
        self.columns = [
            storage.variable(tf.zeros([size, *s.shape], dtype))
            for s, dtype in zip(leaves, stored, strict=True)
        ]
        self._rings = [frame_ring.FrameRing(layout) for layout in layouts]
        self._oldest = storage.variable(tf.zeros([], tf.int64)) if layouts else None

    def _pack(self, leaves: list[Any]) -> tuple[Transition, Nest]:
        return tf.nest.pack_sequence_as(self._row_spec, leaves)

    @property
    def shares_frames(self) -> bool:
        return bool(self._rings)

    def slots(self, filled: int) -> dict[str, Any]:
        """The variables by checkpoint name, limited to the first `filled` places."""
        found: dict[str, Any] = {
            name: checkpoint_names.filled_rows(column, filled)
            for name, column in zip(self._names, self.columns, strict=True)
        }
        for (i, _), ring in zip(self._pairs, self._rings, strict=True):
            owner = self._names[i].replace("rows/", "frames/", 1)
            found |= {f"{owner}/{name}": x for name, x in ring.slots().items()}
        return found if self._oldest is None else found | {"oldest": self._oldest}

    def oldest(self, written: tf.Tensor) -> tf.Tensor:
        """The count of the oldest intact time step, after `written` steps in all."""
        return tf.maximum(
            written - self._rows, 0 if self._oldest is None else self._oldest
        )

    def places(self, rows: tf.Tensor) -> tf.Tensor:
        """The places [N, width] of the transitions at the time steps `rows` [N]."""
        first = tf.cast(rows % self._rows, tf.int32) * self._width
        return first[:, None] + tf.range(self._width)

    def write(self, rows: tf.Tensor, batch: Transition, states: Nest) -> Any:
        """Writes the newest time steps, whose counts are `rows` [T].

        Returns:
            Counts that include every time step that the frame rings have just lost;
            None if there are no rings.
        """
        leaves, places = tf.nest.flatten((batch, states)), self.places(rows)
        for (i, j), ring in zip(self._pairs, self._rings, strict=True):
            leaves[i], leaves[j] = ring.add(leaves[i], leaves[j])
        places, leaves = nests.merge_time((places, leaves))
        for column, leaf in zip(self.columns, leaves, strict=True):
            column.scatter_update(tf.IndexedSlices(tf.cast(leaf, column.dtype), places))
        return self._drop_overrun(rows) if self._rings else None

    def _drop_overrun(self, rows: tf.Tensor) -> tf.Tensor:
        # Each time step has at least one frame of its own, so no more steps are lost
        # than frames were written.
        most = 2 * max(x.layout.depth for x in self._rings) * nests.shape_of(rows)[0]
        oldest = self.oldest(rows[-1] + 1)
        at_risk = tf.minimum(oldest + tf.cast(tf.range(most), tf.int64), rows[-1])
        whole = [
            ring.holds(tf.gather(self.columns[i], self.places(at_risk)))
            for (i, _), ring in zip(self._pairs, self._rings, strict=True)
        ]
        lost = tf.reduce_sum(tf.cast(~tf.reduce_all(whole, [0, 2]), tf.int64))
        self._oldest.assign(oldest + lost)  # type: ignore[union-attr]
        return at_risk

    def _read(self, index: int, places: tf.Tensor) -> tf.Tensor:
        values = tf.gather(self.columns[index], places)
        for pair, ring in zip(self._pairs, self._rings, strict=True):
            if index in pair:
                values = ring.read(values, places % self._width)
        return tf.cast(values, self._dtypes[index])

    def read(self, places: tf.Tensor, firsts: tf.Tensor) -> tuple[Transition, Nest]:
        """The transitions at `places`, and the policy states at `firsts`."""
        return self._pack(
            [
                self._read(i, places if i < self._transition_leaves else firsts)
                for i in range(len(self.columns))
            ]
        )

    def next_entry(self, key: str, places: tf.Tensor) -> tf.Tensor:
        """One entry of the next observations at `places`."""
        return self._read(self._names.index(f"rows/next_observation/{key}"), places)

    def done_at(self, rows: tf.Tensor) -> tf.Tensor:
        """[N, width]: whether an episode ended at the time steps `rows` [N]."""
        stored, places = self._pack(list(self.columns))[0], self.places(rows)
        return tf.gather(stored.terminated, places) | tf.gather(
            stored.truncated, places
        )

    def truncate(self, rows: tf.Tensor) -> None:
        """Marks all transitions at the time steps `rows` [N] as truncated."""
        places = nests.merge_time(self.places(rows))
        column = self._pack(list(self.columns))[0].truncated
        column.scatter_update(tf.IndexedSlices(tf.ones_like(places, tf.bool), places))


def _require_memory(size: int, needed: float) -> None:
    available = memory.available_bytes()
    if size >= 2**30 or needed > available:
        fits = min(int(0.5 * available * size / needed), 2**29)
        raise SestetError(
            f"A replay buffer of {size:,} transitions needs {needed / 2**30:.1f} "
            f"GiB, and {available / 2**30:.1f} GiB are available. Lower "
            f"ReplaySettings.capacity, to {fits:,} for example."
        )
