"""Altering the rewards and terminations that a learner sees during training."""

import abc
import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from sestet.envs.host.info import DISCOUNT_KEY, LIVES_KEY, InfoTotals
from sestet.envs.host.step_buffer import StepBuffer

ARCADE_OPTIONS = ("clip_reward", "terminal_on_life_loss")


class OutcomeRules(abc.ABC):
    """Changes steps while it is active, and counts the true episodes meanwhile."""

    clips_rewards = False

    def __init__(self, num_envs: int, active: bool) -> None:
        self._so_far = np.zeros((2, num_envs))  # The returns and the lengths.
        self._active, self._random = active, np.random.default_rng(0)

    def restart(self, random: np.random.Generator) -> None:
        self._so_far[:], self._random = 0, random

    @contextlib.contextmanager
    def switched(self, active: bool) -> Iterator[None]:
        outer, self._active = self._active, active
        try:
            yield
        finally:
            self._active = outer

    @abc.abstractmethod
    def note(self, index: int | slice, info: Any) -> None:
        """Reads the `info` of a step, for the environments at `index`."""

    @abc.abstractmethod
    def _change(self, out: StepBuffer, ended: np.ndarray) -> None:
        """Changes a step in place, according to what `note` has read."""

    def apply(self, totals: InfoTotals, out: StepBuffer) -> None:
        """Adds the episodes that a step ends to `totals`, and then changes the step."""
        ended = out.terminated | out.truncated
        self._so_far[0] += out.reward
        self._so_far[1] += 1
        if self._active:
            returns, lengths = self._so_far[:, ended].sum(1).tolist()
            count = float(np.count_nonzero(ended))
            totals.add("episode_return", returns, count)
            totals.add("episode_length", lengths, count)
            self._change(out, ended)
        self._so_far[:, ended] = 0


class Discounts(OutcomeRules):
    """Turns a step's discount d into a termination with probability 1 - d.

    A learner's targets then have the discounted value as their expectation.
    """

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs, active=False)
        self._discounts = np.ones(num_envs)

    def note(self, index: int | slice, info: Any) -> None:
        self._discounts[index] = info.get(DISCOUNT_KEY, 1.0)

    def _change(self, out: StepBuffer, ended: np.ndarray) -> None:
        cut = self._random.random(len(ended)) >= self._discounts
        out.terminated |= cut
        out.truncated &= ~cut


class ArcadeRules(OutcomeRules):
    """Clips an Atari game's rewards to their sign; a lost life is a termination."""

    def __init__(self, num_envs: int, clip_reward: bool, lives_count: bool) -> None:
        super().__init__(num_envs, active=True)
        self.clips_rewards, self._lives_count = clip_reward, lives_count
        self._lives, self._before = np.zeros((2, num_envs), int)

    def restart(self, random: np.random.Generator) -> None:
        super().restart(random)
        self._before[:] = 0

    def note(self, index: int | slice, info: Any) -> None:
        self._lives[index] = info[LIVES_KEY] if self._lives_count else 0

    def _change(self, out: StepBuffer, ended: np.ndarray) -> None:
        # Some games show no lives for a few frames before they end.
        out.terminated |= (self._lives > 0) & (self._lives < self._before) & ~ended
        self._before = np.where(ended, 0, self._lives)
        if self.clips_rewards:
            np.sign(out.reward, out=out.reward)
