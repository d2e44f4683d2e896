"""Sums of what environments report in their `info`, over all workers."""

import json

import numpy as np

from sestet.envs.base import Environment
from sestet.training.distribution import workers
from sestet.utils.distribute.reduction import Reducer


class InfoSums:
    """Adds up an environment's `info` values between two log entries."""

    def __init__(self, env: Environment, reducer: Reducer) -> None:
        self._env, self._reducer = env, reducer
        self._totals: dict[str, np.ndarray] = {}
        self._names: list[str] = []  # Every name seen so far, on any worker.

    def collect(self) -> None:
        """Takes the environment's totals, before an evaluation can add to them."""
        for name, pair in self._env.take_info_totals().items():
            self._totals[name] = self._totals.get(name, 0.0) + np.array(pair, float)

    def clear(self) -> None:
        self._totals.clear()

    def take(self) -> dict[str, list[float]]:
        """Each sum and count since the last call. All workers must call it."""
        self._learn_names()
        if not self._names:
            return {}
        own = [self._totals.pop(name, np.zeros(2)) for name in self._names]
        pairs = workers.gather(self._reducer, np.ravel(own).tolist()).sum(0)
        return dict(zip(self._names, pairs.reshape(-1, 2).tolist(), strict=True))

    def _learn_names(self) -> None:
        """Shares new names as bytes, since workers can exchange only numbers."""
        new = sorted(self._totals.keys() - set(self._names))
        text = json.dumps(new).encode() if new else b""
        if length := round(workers.gather(self._reducer, [len(text)]).max()):
            for row in workers.gather(self._reducer, list(text.ljust(length))):
                names = json.loads(
                    row.round().astype(np.uint8).tobytes().strip() or "[]"
                )
                self._names = sorted({*self._names, *names})
