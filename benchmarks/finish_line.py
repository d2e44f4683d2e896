"""The races to a score, and the one judge of all sides. It needs only Gymnasium."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks import workloads

EPISODES = 20


class Race(NamedTuple):
    """A task, and how its runs are judged.

    Attributes:
        env: A Gymnasium id.
        score: The mean greedy return to reach.
        period: The steps between two judgements.
        limit: The seconds after which a run is stopped.
        agent: Sestet's, which takes its preset.
        peers: The other sides.
        seeds: How many runs each side has.
    """

    env: str
    score: float
    period: int
    limit: float
    agent: str
    peers: tuple[str, ...] = ("sb3",)
    seeds: int = 5


RACES = {
    "cartpole": Race("CartPole-v1", 490, 4096, 120, "ppo"),
    "pendulum": Race("Pendulum-v1", -180, 500, 240, "sac", ("sb3", "sbx", "rltools")),
    "lunar": Race("LunarLander-v3", 200, 16_384, 200, "ppo"),
    "hopper": Race("Hopper-v5", 2500, 16_384, 400, "ppo", seeds=3),
}


class Judge:
    """Of the run that the arguments name: `race RACE SEED START`, with a Unix time.

    The clock stops while it plays. It ends the process at the score or at the limit.
    """

    def __init__(self, leave: Callable[[int], object] = os._exit) -> None:
        self._leave = leave
        self.race, self.seed = RACES[sys.argv[2]], int(sys.argv[3])
        self._start, self._periods = float(sys.argv[4]), 0
        self._curve: list[tuple[float, int, float]] = []

    def __call__(self, steps: int, act: Callable[[np.ndarray], Any]) -> None:
        """`act` gives the greedy actions for a batch of observations."""
        if steps // self.race.period == self._periods:
            return
        self._periods, began = steps // self.race.period, time.time()
        seconds, score = round(began - self._start, 1), round(self._play(act), 1)
        self._curve.append((seconds, steps, score))
        self._start += time.time() - began
        if score >= self.race.score or seconds > self.race.limit:
            self.end()

    def end(self) -> None:
        seconds, _, score = self._curve[-1]
        reached = score >= self.race.score and seconds <= self.race.limit
        workloads.report(seconds=seconds if reached else None, curve=self._curve)
        self._leave(0)

    def _play(self, act: Callable[[np.ndarray], Any]) -> float:
        """The mean return, from the same first states each time."""
        envs = [gymnasium.make(self.race.env) for _ in range(EPISODES)]
        seen = np.stack([x.reset(seed=10_000 + i)[0] for i, x in enumerate(envs)])
        playing, total = dict(enumerate(envs)), 0.0
        while playing:
            actions = np.asarray(act(seen))
            for i, env in list(playing.items()):
                seen[i], reward, terminated, truncated, _ = env.step(actions[i])
                total += float(reward)
                if terminated or truncated:
                    playing.pop(i).close()
        return total / EPISODES
