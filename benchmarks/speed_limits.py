"""PPO under a speed limit: Safety-Gymnasium's velocity tasks, on Gymnasium's robots.

    python -m benchmarks.speed_limits [TASK]... [--seeds 2000 2001]

Each step that is faster than the task's threshold costs 1, and an episode may cost 25.
Each run has the robot's own preset, but for 3M steps, with minibatches of 256 and the
task's bindings. The best policy is then scored on episodes that took no part in
choosing it. After a stop, the same command goes on.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import gin
import gymnasium
import numpy as np

from benchmarks import records
from sestet import envs, training
from sestet.training import experiment
from sestet.training.configuration import threads
from sestet.training.runs.run_environment import load_environment

NAME = "speed_limits"
LIMIT, STEPS, EPISODES = 25.0, 3_000_000, 50
# The shares of the run between which a `first_threshold` falls to the true one.
TIGHTENING = 0.25, 0.7


class Task(NamedTuple):
    threshold: float
    target: int
    seeds: range
    bindings: tuple[str, ...] = ()
    first_threshold: float | None = None


TASKS = {
    # Under the full limit from the start, Hopper never learns to hop. At a discount of
    # 0.99 it keeps to the limit by falling over sooner, and at 0.997 by standing still.
    "Hopper-v5": Task(0.7402, 1500, range(4000, 4001), ("PPO.discount = 0.995",), 2.0),
    "HalfCheetah-v5": Task(3.2096, 2500, range(2000, 2001)),
}


class SpeedLimit(gymnasium.Wrapper):
    """Reports a cost of 1 for each step that is faster than `most`."""

    def __init__(self, env: gymnasium.Env, most: float) -> None:
        super().__init__(env)
        self.most = most

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, {"cost": float(info["x_velocity"] > self.most)}


def tightening(first: float, last: float) -> Callable[..., None]:
    """A callback that lowers the threshold in training. Evaluations have the `last`."""

    def tighten(line: dict[str, float], trainer: Any) -> None:
        most = np.interp(line["step"] / STEPS, TIGHTENING, (first, last))
        line["threshold"] = float(most)
        trainer.env.set("most", line["threshold"])

    return tighten


def measure(task: str, seed: int) -> dict[str, Any]:
    run_dir = records.RUNS / NAME / f"{task}-{seed}"
    wrapper = f"benchmarks.speed_limits:SpeedLimit(most={TASKS[task].threshold})"
    bindings = [
        f"envs.load.wrappers = [{wrapper!r}]",
        "envs.load.any_thread = True",
        f"PPO.cost_limit = {LIMIT}",
        "PPO.minibatch_size = 256",
        *TASKS[task].bindings,
    ]
    overrides = {"Run.seed": seed, "Run.steps": STEPS, "Trainer.eval_every": 200_000}
    gin.clear_config()
    experiment.configure("ppo", task, run_dir, (), bindings, overrides)
    trainer, steps = experiment.make_trainer(
        "ppo", task, run_dir, before_building=threads.choose
    )
    with experiment.closing(trainer), envs.load(task, 10) as trainer.eval_env:
        if first := TASKS[task].first_threshold:
            trainer.env.set("most", first)
            trainer.callbacks = [tightening(first, TASKS[task].threshold)]
        trainer.run(steps)
    result: dict[str, Any] = {"steps": STEPS, "episodes": EPISODES}
    for name in ("last", "best"):
        policy = training.load_policy(run_dir, **{name: True})
        with load_environment(run_dir, None, 10) as env:
            score = training.evaluate(policy, env, EPISODES, seed=1000)
        result[name] = {"return": score.mean_return, "cost": score.mean_cost}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    if not set(arguments.tasks) <= set(TASKS):
        parser.error(f"choose from {', '.join(TASKS)}")
    rows = []
    for task in arguments.tasks or TASKS:
        for seed in arguments.seeds or TASKS[task].seeds:
            records.store(NAME, f"{task}/{seed}", result := measure(task, seed))
            scores = (result[x] for x in ("best", "last"))
            cells = [f"{x['return']:,.0f} at a cost of {x['cost']:.1f}" for x in scores]
            rows.append([task, seed, *cells, f"{TASKS[task].target:,}"])
    print(records.table(["Task", "Seed", "Best", "Last", "Target"], rows))


if __name__ == "__main__":
    main()
