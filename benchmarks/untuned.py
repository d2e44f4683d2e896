"""The presets for goals and for pixels beside SB3, on tasks that neither was tuned on.

    python -m benchmarks.untuned [TASK]... [--sides sestet sb3] [--seeds 2000 2001]

One run is also a command of its own, which prints its result as JSON:

    python -m benchmarks.sides.untuned_sestet TASK SEED [STEPS]
    python -m benchmarks.sides.untuned_sb3 TASK SEED [STEPS]
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks import peers, records

EPISODES = 100
_SEEDS = range(2000, 2003)  # No tuning may use these.
_SIDES = ("sestet", "sb3")


def point_maze() -> gymnasium.Env:
    """A ball in a U-shaped maze. Each of its 300 steps pays 1 if it is at the goal."""
    return gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3")


def door_key() -> gymnasium.Env:
    """Fetch a key, open a door and reach the exit, from a view of 56x56 pixels."""
    from minigrid import wrappers

    env = gymnasium.make("MiniGrid-DoorKey-5x5-v0")
    return wrappers.ImgObsWrapper(wrappers.RGBImgPartialObsWrapper(env))


class Task(NamedTuple):
    """An environment with sparse rewards, and the agent and steps of both sides."""

    title: str
    make: Callable[[], gymnasium.Env]
    agent: str
    steps: int


TASKS = {
    "goals": Task("PointMaze_UMaze-v3", point_maze, "SAC", 20_000),
    "pixels": Task("MiniGrid-DoorKey-5x5-v0", door_key, "PPO", 200_000),
}


def arguments() -> tuple[Task, int, int]:
    """The task, the seed and the steps that a side's command names."""
    name, seed, *steps = sys.argv[1:]
    return TASKS[name], int(seed), int(steps[0]) if steps else TASKS[name].steps


def judge(task: Task, act: Callable[[Any], Any]) -> dict[str, float]:
    """The mean return, and the percentage of episodes that are paid at all.

    `act` gives the greedy actions for a batch. All sides get the same first states.
    """
    env = gymnasium.vector.SyncVectorEnv([task.make] * 20)
    returns = np.zeros([EPISODES // env.num_envs, env.num_envs])
    for number, totals in enumerate(returns):
        seen, _ = env.reset(seed=10_000 + number * env.num_envs)
        playing = np.ones(env.num_envs, bool)
        while playing.any():
            seen, reward, terminated, truncated, _ = env.step(np.asarray(act(seen)))
            totals += reward * playing
            playing &= ~(terminated | truncated)
    env.close()
    success = 100 * np.mean(returns > 0)
    return {"return": round(returns.mean(), 3), "success": round(success, 1)}


def summary() -> str:
    results, rows = records.load("untuned"), []
    for name, task in TASKS.items():
        for side in _SIDES:
            if runs := results.get(f"{name} {side}"):
                returns = [x["return"] for x in runs]
                rows.append(
                    [
                        task.title,
                        f"{runs[0]['steps']:,}",
                        f"{peers.TITLES[side]}'s {task.agent}",
                        f"{statistics.mean(x['success'] for x in runs):.0f}%",
                        f"{statistics.mean(returns):.3g}",
                        ", ".join(f"{x:.3g}" for x in returns),
                    ]
                )
    header = ["Environment", "Steps", "Agent", "Success", "Return", "By seed"]
    return records.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--sides", nargs="+", choices=_SIDES, default=_SIDES)
    parser.add_argument("--seeds", type=int, nargs="+", default=_SEEDS)
    given = parser.parse_args()
    for name in given.tasks:
        for side in given.sides:
            runs = [peers.ask(f"untuned_{side}", name, x) for x in given.seeds]
            records.store("untuned", f"{name} {side}", runs)
    print(summary())


if __name__ == "__main__":
    main()
