"""The work that each side of the speed comparison does. Needs no package."""

import dataclasses
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

WINDOWS = 3


class Way(NamedTuple):
    """How Sestet does some work.

    Attributes:
        backend: Where its environments run. The peers but rejax step Gymnasium's.
        overlap: As for `Trainer`.
        own: Whether a wrapper makes the environments the user's own, which are stepped
            on the caller's thread.
    """

    backend: str
    overlap: bool = False
    own: bool = False


WAYS = {
    "in-graph": Way("graph"),
    "Gymnasium": Way("gym"),
    "caller's thread": Way("gym", own=True),
    "overlapped": Way("gym", overlap=True),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """One row of the speed table.

    Attributes:
        title: What the table calls it.
        agent: "PPO", "SAC" or "DQN".
        env: A Gymnasium id.
        ways: Sestet's, as keys of `WAYS`.
        num_envs: Environments side by side.
        rollout_length: Steps of each between two rounds of learning.
        batch_size: Transitions in a gradient step.
        passes: PPO's epochs, or the others' gradient steps in a round.
        hidden_sizes: Of each network.
        window: For each side, the steps in one timed window.
    """

    title: str
    agent: str
    env: str
    ways: tuple[str, ...]
    num_envs: int
    rollout_length: int
    batch_size: int
    passes: float
    hidden_sizes: tuple[int, ...]
    window: dict[str, int]


WORKLOADS = {
    "ppo_cartpole": Workload(
        "PPO, CartPole", "PPO", "CartPole-v1", ("in-graph", "Gymnasium", "overlapped"),
        8, 128, 256, 4, (64, 64),
        {"sestet": 40_960, "sb3": 3072, "rejax": 102_400, "alone": 40_960},
    ),
    "ppo_hopper": Workload(
        "PPO, Hopper", "PPO", "Hopper-v5", ("Gymnasium",), 1, 2048, 64, 10, (64, 64),
        {"sestet": 4096, "sb3": 2048, "alone": 4096},
    ),
    "ppo_pong": Workload(
        "PPO, Pong", "PPO", "ALE/Pong-v5", ("Gymnasium",), 8, 128, 256, 4, (),
        {"sestet": 1024, "sb3": 1024},
    ),
    "sac": Workload(
        "SAC", "SAC", "Pendulum-v1", ("in-graph", "Gymnasium"),
        1, 1, 256, 1, (256, 256),
        {"sestet": 300, "sb3": 50, "rejax": 150, "sbx": 150, "rltools": 150},
    ),
    "small_sac": Workload(
        "Small SAC", "SAC", "Pendulum-v1", ("in-graph", "Gymnasium", "caller's thread"),
        1, 1, 100, 1, (64, 64), {"sestet": 1280, "sbx": 500, "rltools": 2000},
    ),
    "dqn": Workload(
        "DQN", "DQN", "CartPole-v1", ("in-graph",), 1, 256, 64, 128, (256, 256),
        {"sestet": 2560, "sb3": 512, "rejax": 1280},
    ),
    "small_dqn": Workload(
        "Small DQN", "DQN", "CartPole-v1", ("Gymnasium", "caller's thread"),
        1, 1, 32, 0.25, (64, 64), {"sestet": 2560},
    ),
}  # fmt: skip

WARMUP_STEPS = 256
"""Steps before the first update, for the agents with a replay buffer."""


class Clock:
    """Times a side's windows, and pauses it while the other sides take their turns.

    The side reports once it has warmed up, and then after each round of `WINDOWS`.
    After a report, a line on standard input starts a round, and its end ends the side.
    """

    def __init__(self, window: int) -> None:
        self._window, self._is_warm = window, False
        self._spans: list[tuple[float, float]] = []
        self._start()

    def _start(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def tick(self) -> None:
        """Ends the warm-up, or a window."""
        span = time.perf_counter() - self._wall, time.process_time() - self._cpu
        self._spans.append(span)
        if not self._is_warm or len(self._spans) == WINDOWS:
            wall, cpu = map(statistics.median, zip(*self._spans, strict=True))
            if self._is_warm:
                report(rate=self._window / wall, rate_per_core=self._window / cpu)
            else:
                report(warmup_seconds=wall)
            self._spans, self._is_warm = [], True
            if not sys.stdin.readline():
                sys.exit()
        self._start()

    def repeat(self, run_window: Callable[[], object]) -> NoReturn:
        """Runs a window to warm up, and then as many as are asked for."""
        while True:
            run_window()
            self.tick()


def report(**figures: object) -> None:
    """Hands a side's result to the script that started it."""
    print(json.dumps(figures), flush=True)
