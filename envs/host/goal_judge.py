"""Asking an environment for the rewards of other goals, for `Hindsight`.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

import contextlib
from typing import Any

import numpy as np

from sestet.envs.host.layers import layers_of, own


class GoalJudge:
    """Calls an environment's `compute_reward` and `compute_terminated` on many goals.

    Many such methods take a single goal, and silently give a wrong answer for a batch.
    So the first batch of each size is computed both one goal at a time and at once, and
    later batches are computed at once only if the two results agreed.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._takes_batches: dict[tuple[str, int], bool] = {}

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> list[np.ndarray]:
        names = "compute_reward", "compute_terminated"
        return [self._ask(name, achieved, desired) for name in names]

    def _ask(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        owner = next((x for x in layers_of(self._env) if own(x, name)), None)
        if owner is None:
            return np.zeros(len(achieved), bool)
        function, infos = getattr(owner, name), np.array([{} for _ in achieved])
        case = name, len(achieved)
        if self._takes_batches.get(case):
            return np.reshape(function(achieved, desired, infos), -1)
        rows = zip(achieved, desired, infos, strict=True)
        results = np.reshape([function(*row) for row in rows], -1)
        if case not in self._takes_batches:
            self._takes_batches[case] = False
            with contextlib.suppress(Exception):
                batch = np.reshape(function(achieved, desired, infos), results.shape)
                self._takes_batches[case] = np.allclose(batch, results)
        return results
