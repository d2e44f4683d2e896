"""Logged rows in one temporary file, from which any range is quickly read."""

import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.utils import nests, signals
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition

_BYTES_IN_MEMORY = 2**26
_BYTES_AT_ONCE = 2**24
_BYTES_LEFT_FREE = 2**30


class Rows(NamedTuple):
    """Consecutive rows, as NumPy arrays [N]. An episode's last row is `done`.

    Attributes:
        steps: The transitions. The next observation is None if every row terminates.
        propensity: The probability of the action, or NaN if it was not logged.
        complete: False where the next observation is needed, but was not logged.
        episode: The episode's number from 0, which the store fills in.
    """

    steps: Transition
    propensity: np.ndarray
    complete: np.ndarray
    episode: Any = ()


def concatenate(parts: Iterable[Nest]) -> Nest:
    return tf.nest.map_structure(lambda *leaves: np.concatenate(leaves), *parts)


def with_successors(chunks: Iterable[Nest]) -> Iterator[tuple[Nest, Nest, bool]]:
    """Yields (rows, the row after each, whether these are the last rows).

    The very last row comes alone, as its own successor.
    """
    held = None
    for chunk in chunks:
        both = chunk if held is None else concatenate([held, chunk])
        held = nests.index(both, np.s_[-1:])
        if len(tf.nest.flatten(both)[0]) > 1:
            yield nests.index(both, np.s_[:-1]), nests.index(both, np.s_[1:]), False
    if held is not None:
        yield held, held, True


class RowStore:
    """Fixed-size records, in memory while they are few and otherwise on the disk.

    Attributes:
        rows: The number of rows.
        episodes: How many of them end an episode.
        checksum: The CRC-32 of all the rows.
        signal_names: The signals that every row has.
        is_one_step: Whether its source marks no episodes, so that each row is an
            episode.
    """

    def __init__(self) -> None:
        self.rows = self.episodes = self.checksum = 0
        self.is_one_step = False
        self.signal_names: tuple[str, ...] = ()
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def row_bytes(self) -> int:
        return self._record.itemsize

    def append(self, rows: Rows) -> None:
        steps = rows.steps
        done = steps.terminated | steps.truncated
        self.is_one_step = steps.next_observation is None
        rows = rows._replace(
            steps=steps._replace(next_observation=()) if self.is_one_step else steps,
            episode=self.episodes + np.cumsum(done) - done,
        )
        leaves = tf.nest.flatten(rows)
        if not self.rows:
            self.signal_names = signals.checked_names(steps.signals)
            self._structure = tf.nest.map_structure(lambda _: 0, rows)
            self._record = np.dtype([("", x.dtype, x.shape[1:]) for x in leaves])
        records = np.empty(len(done), self._record)
        for name, leaf in zip(self._record.names or (), leaves, strict=True):
            records[name] = leaf
        self._require_room(records.nbytes)
        self._file.write(records.data.cast("B"))
        self.checksum = zlib.crc32(records.data.cast("B"), self.checksum)
        self.rows += len(done)
        self.episodes += int(done.sum())

    def _require_room(self, size: int) -> None:
        folder, size = tempfile.gettempdir(), self._file.tell() + size
        if (
            size > _BYTES_IN_MEMORY
            and shutil.disk_usage(folder).free < _BYTES_LEFT_FREE
        ):
            raise SestetError(
                f"After {self.rows:,} rows, {folder} has no room for more of the data. "
                "Set TMPDIR to a folder on a larger disk, or give less data."
            )

    def read(self, start: int, stop: int) -> Rows:
        """The rows from `start` up to `stop`, or to the end."""
        self._file.seek(start * self.row_bytes)
        data = self._file.read((stop - start) * self.row_bytes)
        records = np.frombuffer(data, self._record)
        leaves = [records[name].copy() for name in self._record.names or ()]
        rows = tf.nest.pack_sequence_as(self._structure, leaves)
        if self.is_one_step:
            steps = rows.steps._replace(next_observation=rows.steps.observation)
            return rows._replace(steps=steps)
        return rows

    def transitions(
        self, start: int, stop: int, cut: bool = False, but: Any = ()
    ) -> Rows:
        """The complete rows of a range, leaving out the episodes listed in `but`.

        A row before a gap is marked as truncated. With `cut`, so is the last row.
        """
        rows = self.read(start, stop + (not cut))
        kept = rows.complete & ~np.isin(rows.episode, but)
        truncated = rows.steps.truncated | ~np.append(kept[1:], False)
        kept[stop - start :] = False
        steps = rows.steps._replace(truncated=truncated)
        return nests.index(rows._replace(steps=steps), kept)

    def ranges(self, most: int = 2**16) -> list[tuple[int, int]]:
        """All its rows, in ranges that take little memory."""
        size = max(min(_BYTES_AT_ONCE // self.row_bytes, most), 1)
        return [(x, min(x + size, self.rows)) for x in range(0, self.rows, size)]
