"""The work that each side of the speed comparison does. Needs no package."""

import dataclasses
import itertools
import json
import statistics
from collections.abc import Sequence
from typing import NamedTuple

WINDOWS = 3


class Way(NamedTuple):
    """How Sestet does some work.

    Attributes:
        backend: Where its environments run. The peers but rejax step Gymnasium's.
        overlap: As for `Trainer`.
        group: So many rollouts are collected at once, and all their updates follow.
    """

    backend: str
    overlap: bool = False
    group: int = 1


WAYS = {
    "in-graph": Way("graph"),
    "Gymnasium": Way("gym"),
    "Gymnasium, overlapped": Way("gym", True),
    "Gymnasium, overlapped, 16 steps at once": Way("gym", True, 16),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """One row of the speed table.

    Attributes:
        title: What the table calls it.
        agent: "PPO", "SAC" or "DQN".
        env: A Gymnasium id.
        ways: Sestet's, as a slice of `WAYS`.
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
    ways: slice
    num_envs: int
    rollout_length: int
    batch_size: int
    passes: int
    hidden_sizes: tuple[int, ...]
    window: dict[str, int]


WORKLOADS = {
    "ppo_cartpole": Workload(
        "PPO, CartPole", "PPO", "CartPole-v1", slice(3), 8, 128, 256, 4, (64, 64),
        {"sestet": 40_960, "sb3": 3072, "rejax": 102_400, "alone": 40_960},
    ),
    "ppo_hopper": Workload(
        "PPO, Hopper", "PPO", "Hopper-v5", slice(1, 3), 1, 2048, 64, 10, (64, 64),
        {"sestet": 4096, "sb3": 2048, "alone": 4096},
    ),
    "ppo_pong": Workload(
        "PPO, Pong", "PPO", "ALE/Pong-v5", slice(1, 2), 8, 128, 256, 4, (),
        {"sestet": 1024, "sb3": 1024},
    ),
    "sac": Workload(
        "SAC", "SAC", "Pendulum-v1", slice(2), 1, 1, 256, 1, (256, 256),
        {"sestet": 300, "sb3": 50, "rejax": 150, "sbx": 150, "rltools": 150},
    ),
    "small_sac": Workload(
        "Small SAC", "SAC", "Pendulum-v1", slice(4), 1, 1, 100, 1, (64, 64),
        {"sestet": 1280, "sbx": 500, "rltools": 2000},
    ),
    "dqn": Workload(
        "DQN", "DQN", "CartPole-v1", slice(1), 1, 256, 64, 128, (256, 256),
        {"sestet": 2560, "sb3": 512, "rejax": 1280},
    ),
}  # fmt: skip

WARMUP_STEPS = 256
"""Steps before the first update, for the agents with a replay."""


def rate(steps: int, times: Sequence[float]) -> float:
    """The median steps a second, from the clock at the edges of windows of `steps`."""
    return statistics.median(steps / (b - a) for a, b in itertools.pairwise(times))


def report(**figures: object) -> None:
    """Hands a side's result to the script that started it."""
    print(json.dumps(figures), flush=True)
