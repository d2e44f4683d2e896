"""A ring buffer of frames, so that a replay buffer stores repeated frames once."""

import math
from typing import Any

import tensorflow as tf

from sestet.utils import nests
from sestet.utils.variables import checkpoint_names, storage

# For a smaller leaf, storing it twice is cheaper than looking it up.
_FEWEST_BYTES = 256
_BYTES_IN_A_PIECE = 2**27


def is_worth_sharing(spec: Any) -> bool:
    return math.prod(spec.shape) * spec.dtype.size >= _FEWEST_BYTES


class FrameLayout:
    """The sizes of a `FrameRing` for one leaf.

    Attributes:
        depth: The frames in an observation; 1 unless its spec is `stacked`.
        size: The number of values in a frame.
        length: The frames kept for each environment.
        bytes: The size of the whole ring, in bytes.
    """

    def __init__(
        self,
        spec: Any,
        rows: int,
        width: int,
        window_length: int,
        addition_length: int | None = None,
    ) -> None:
        self.spec, self.width = spec, width
        self.depth = spec.shape[0] if getattr(spec, "stacked", False) else 1
        self.size = math.prod(spec.shape) // self.depth
        # Spare frames, since an episode has one more observation than time steps.
        spare = rows // 8 if self.depth == 1 else rows * self.depth // 128
        # An addition that does not continue the previous one also needs one more.
        if addition_length:
            spare += self.depth * (rows // addition_length + 1)
        most = 2 * self.depth  # The frames of a time step that shares none.
        self.length = min(rows + spare + most * window_length, most * rows)
        self.frame_bytes = self.size * storage.dtype_for(spec.dtype).size
        self.bytes = self.length * width * self.frame_bytes


class FrameRing(tf.Module):
    """Stores one leaf of the observations of several environments.

    An observation is identified by its *end*: the number of frames that its environment
    had written once the observation was complete. Frames are shared only where they are
    equal, so any transitions are read back exactly. Transitions that do not continue
    the previous one merely take more room.
    """

    def __init__(self, layout: FrameLayout) -> None:
        super().__init__()
        self.layout = layout
        # The last slot is a dummy. It takes the frames that the same `add` would
        # overwrite.
        shape = [layout.length * layout.width + 1, layout.size]
        dtype = storage.dtype_for(layout.spec.dtype)
        self._frames = storage.variable(tf.zeros(shape, dtype))
        self._written = storage.variable(tf.zeros([layout.width], tf.int64))

    def slots(self) -> dict[str, Any]:
        """The variables by name, in pieces, so that saving needs no second copy."""
        count = max(_BYTES_IN_A_PIECE // self.layout.frame_bytes, 1)
        total = self._frames.shape[0]
        # The dummy slot is never read, so it is saved only once the ring is full.
        filled = int(self._written.numpy().max()) * self.layout.width
        return {"written": self._written} | {
            str(start): checkpoint_names.Rows(
                self._frames, start, min(start + count, total), filled
            )
            for start in range(0, total, count)
        }

    def _frame_numbers(self, ends: tf.Tensor) -> tf.Tensor:
        return ends[..., None] + tf.range(-self.layout.depth, 0, dtype=tf.int64)

    def _places(self, numbers: tf.Tensor, envs: tf.Tensor) -> tf.Tensor:
        places = tf.cast(numbers % self.layout.length, tf.int32)
        return places * self.layout.width + envs[..., None]

    def _read(self, ends: tf.Tensor, envs: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._frames, self._places(self._frame_numbers(ends), envs))

    def read(self, ends: tf.Tensor, envs: tf.Tensor) -> tf.Tensor:
        """The observations with these ends [..., B], of the environments [B]."""
        shape = [*nests.shape_of(ends), *self.layout.spec.shape]
        return tf.reshape(self._read(ends, envs), shape)

    def holds(self, ends: tf.Tensor) -> tf.Tensor:
        """Whether the observations with ends [..., width] are not yet overwritten."""
        return ends - self.layout.depth >= self._written - self.layout.length

    def add(self, first: tf.Tensor, then: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Writes observations [T, width] and their next ones; returns their ends."""
        layout, envs = self.layout, tf.range(self.layout.width)
        first, then = (
            tf.reshape(
                tf.cast(x, self._frames.dtype),
                [-1, layout.width, layout.depth, layout.size],
            )
            for x in (first, then)
        )
        written = self._written.read_value()
        before = tf.concat([self._read(written, envs)[None], then[:-1]], 0)
        follows = tf.reduce_all(tf.equal(first, before), [2, 3])
        follows = tf.concat([follows[:1] & (written > 0), follows[1:]], 0)
        shifts = tf.reduce_all(tf.equal(first[:, :, 1:], then[:, :, :-1]), [2, 3])
        for_first = tf.cast(tf.where(follows, 0, layout.depth), tf.int64)
        for_then = tf.cast(tf.where(shifts, 1, layout.depth), tf.int64)
        ends = written + tf.cumsum(for_first + for_then)
        ends = tf.stack([ends - for_then, ends])
        written = self._written.assign(ends[1, -1])

        # A shared frame is simply written again, with the same values.
        numbers, frames = self._frame_numbers(ends), tf.stack([first, then])
        kept = numbers >= (written - layout.length)[:, None]
        places = tf.where(kept, self._places(numbers, envs), self._frames.shape[0] - 1)
        frames = tf.where(kept[..., None], frames, tf.zeros([], frames.dtype))
        self._frames.scatter_update(
            tf.IndexedSlices(
                tf.reshape(frames, [-1, layout.size]), tf.reshape(places, [-1])
            )
        )
        return ends[0], ends[1]
