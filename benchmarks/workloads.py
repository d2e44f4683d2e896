"""The work that each side of the speed comparison does. Needs no package."""

import dataclasses
import itertools
import json
import statistics
from collections.abc import Sequence

WINDOWS = 3


@dataclasses.dataclass(frozen=True)
class Workload:
    """One row of the speed table.

    Attributes:
        title: What the table calls it.
        agent: "PPO", "SAC" or "DQN".
        env: A Gymnasium id.
        backend: Sestet's backend. Stable-Baselines3 always steps Gymnasium.
        num_envs: Environments side by side.
        rollout_length: Steps of each between two rounds of learning.
        batch_size: Transitions in a gradient step.
        passes: PPO's epochs, or the others' gradient steps in a round.
        hidden_sizes: Of each network.
        window: For each side, the steps in one timed window.
        target: The ratio to Stable-Baselines3 that Sestet must reach.
    """

    title: str
    agent: str
    env: str
    backend: str
    num_envs: int
    rollout_length: int
    batch_size: int
    passes: int
    hidden_sizes: tuple[int, ...]
    window: dict[str, int]
    target: float


_CARTPOLE = Workload(
    "PPO, CartPole, in-graph", "PPO", "CartPole-v1", "graph", 8, 128, 256, 4, (64, 64),
    {"sestet": 204_800, "sb3": 10_240, "rejax": 204_800}, 16,
)  # fmt: skip

WORKLOADS = {
    "ppo_graph": _CARTPOLE,
    "ppo_gym": dataclasses.replace(
        _CARTPOLE, title="PPO, CartPole, Gymnasium", backend="gym",
        window={"sestet": 40_960, "sb3": 10_240, "alone": 40_960}, target=3,
    ),
    "ppo_hopper": Workload(
        "PPO, Hopper", "PPO", "Hopper-v5", "gym", 1, 2048, 64, 10, (64, 64),
        {"sestet": 4096, "sb3": 2048, "alone": 4096}, 2.5,
    ),
    "ppo_pong": Workload(
        "PPO, Pong", "PPO", "ALE/Pong-v5", "gym", 8, 128, 256, 4, (),
        {"sestet": 1024, "sb3": 1024}, 1.2,
    ),
    "sac": Workload(
        "SAC, Pendulum", "SAC", "Pendulum-v1", "graph", 1, 1, 256, 1, (256, 256),
        {"sestet": 400, "sb3": 200, "rejax": 400}, 1.7,
    ),
    "dqn": Workload(
        "DQN, CartPole", "DQN", "CartPole-v1", "graph", 1, 256, 64, 128, (256, 256),
        {"sestet": 5120, "sb3": 1280, "rejax": 5120}, 3,
    ),
}  # fmt: skip

WARMUP_STEPS = 256
"""Steps before the first update, for the agents with a replay."""


def rate(steps: int, times: Sequence[float]) -> float:
    """The median steps a second, from the clock at the edges of windows of `steps`."""
    return statistics.median(steps / (b - a) for a, b in itertools.pairwise(times))


def report(**figures: float) -> None:
    """Hands a side's result to the script that started it."""
    print(json.dumps(figures))
