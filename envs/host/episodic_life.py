"""Reward clipping and episodic life, for training on Atari games."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from sestet.envs.host.info import LIVES_KEY, Episodes, InfoTotals

OPTIONS = ("clip_reward", "terminal_on_life_loss")


class ArcadeRules:
    """Turns rewards into their signs, and the loss of a life into a termination.

    The game itself goes on, and its true episodes are counted here.
    """

    def __init__(self, num_envs: int, clip_reward: bool, lives_count: bool) -> None:
        self._clip_reward, self._lives_count = clip_reward, lives_count
        self._lives, self._before = np.zeros((2, num_envs), int)
        self._episodes, self._active = Episodes(num_envs), True

    def restart(self) -> None:
        self._before[:] = 0
        self._episodes.restart()

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        outer, self._active = self._active, False
        try:
            yield
        finally:
            self._active = outer

    def note(self, index: int | slice, info: Any) -> None:
        self._lives[index] = info[LIVES_KEY] if self._lives_count else 0

    def apply(
        self,
        totals: InfoTotals,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
    ) -> None:
        """Changes a step's outcome in place, by the lives given to `note`."""
        ended = terminated | truncated
        self._episodes.add(reward, ended, totals if self._active else None)
        # Some games show no lives for a few frames before they end.
        lost = (self._lives > 0) & (self._lives < self._before) & ~ended
        self._before = np.where(ended, 0, self._lives)
        if self._active:
            terminated |= lost
            if self._clip_reward:
                np.sign(reward, out=reward)
