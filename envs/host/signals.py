"""Signals of Python environments: numbers that every step has in its `info`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sestet.envs.host.arrays import Leaf
from sestet.envs.host.info import InfoTotals, find
from sestet.envs.host.step_buffer import StepBuffer
from sestet.utils.errors import SestetError, suggest
from sestet.utils.specs import Spec


class SignalReader:
    """Copies each step's signals into a `StepBuffer`.

    Attributes:
        leaves: By name, in the order in which they were added.
        optional: The signals that are NaN, and no error, in a step that lacks them.
    """

    def __init__(self, buffer: StepBuffer) -> None:
        self._buffer = buffer
        self.leaves: dict[str, Leaf] = {}
        self.optional: set[str] = set()
        self._sums: dict[str, np.ndarray] = {}

    def add(self, names: Iterable[str]) -> None:
        """Reads these signals too, from the next step on."""
        count = len(self._buffer.reward)
        for name in names:
            self.optional.discard(name)
            if name not in self.leaves:
                self.leaves[name] = Leaf(f"the signal {name!r}", Spec([]), count)
                self._sums[name] = np.zeros(count)
                self._buffer.add_signal(name)

    def read(self, index: int, info: Mapping[str, Any]) -> None:
        """Takes the signals from the `info` of one environment's step."""
        for name, leaf in self.leaves.items():
            if (value := find(info, name)) is None and name in self.optional:
                value = np.nan
            if value is None:
                raise SestetError(
                    f"the info of a step has no {name!r}, which is read as a signal."
                    f"{suggest(name, list(map(str, info)))} Put it there in every "
                    "step, as 0 where there is nothing to report."
                )
            self._buffer.signals[name][index] = leaf.scalar(value)

    def read_columns(self, info: Any) -> bool:
        """Reads signals from a vector `info`. False if any environment lacks one."""
        if not isinstance(info, Mapping):
            return False
        for name, leaf in self.leaves.items():
            column: Any = info.get(name)
            is_whole = np.shape(column) == leaf.batch_shape
            if not (is_whole and np.all(info.get(f"_{name}", True))):
                return False
            self._buffer.signals[name][:] = leaf.convert(column, leaf.batch_shape)
        return True

    def require_finite(self) -> None:
        for name, leaf in self.leaves.items():
            if name not in self.optional:
                leaf.require_finite(self._buffer.signals[name])

    def restart(self) -> None:
        for sums in self._sums.values():
            sums[:] = 0

    def count(self, totals: InfoTotals) -> None:
        """Adds this step's signals to episode sums, and ended episodes to `totals`."""
        ended = self._buffer.terminated | self._buffer.truncated
        count = float(np.count_nonzero(ended))
        for name, sums in self._sums.items():
            sums += self._buffer.signals[name]
            if count and name not in self.optional:
                totals.add(f"episode_{name}", float(sums[ended].sum()), count)
                sums[ended] = 0
