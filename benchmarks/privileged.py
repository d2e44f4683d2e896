"""A critic that sees the true state, against one that sees only noisy sensors.

python -m benchmarks.privileged [--seeds 2000 2001]
"""

import argparse
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from benchmarks import records
from sestet import agents, envs, training, utils
from sestet.envs.tasks.classic_control import Pendulum
from sestet.training.compiling import compilation

STEPS, POINTS, EPISODES = 48_000, 10, 100
WRAPPERS = "ObservationNoise(0.1)", "ObservationHistory(8)"


class AngleOnly(Pendulum):
    """Pendulum with no sensor of its spin."""

    name = "AngleOnly"
    observation_spec = {  # noqa: RUF012
        "angle": utils.Spec([2]),
        "privileged": Pendulum.observation_spec,
    }

    def observe(self, state: tf.Tensor) -> Any:
        whole = super().observe(state)
        return {"angle": whole[:, :2], "privileged": whole}


def load(num_envs: int, privileged: bool) -> envs.Environment:
    keys = None if privileged else ["angle"]
    return envs.load(AngleOnly, num_envs, wrappers=WRAPPERS, observation_keys=keys)


def curve(privileged: bool, seed: int) -> list[float]:
    """The greedy policy's mean return, after each tenth of the steps."""
    env = load(16, privileged)
    agent = agents.SAC(
        env.observation_spec,
        env.action_spec,
        hidden_sizes=(64, 64),
        learning_rate=1e-3,
        discount=0.98,
        target_rate=0.01,
        replay=agents.ReplaySettings(
            capacity=STEPS, batch_size=128, steps_per_update=4
        ),
        seed=seed,
    )
    lines: list[dict] = []
    compilation.share_with_the_last_run()
    training.Trainer(
        agent,
        env,
        log_every=STEPS // POINTS,
        eval_every=STEPS // POINTS,
        eval_episodes=EPISODES,
        eval_env=load(EPISODES, privileged=False),
        callbacks=[lines.append],
        progress=False,
    ).run(STEPS)
    return [round(x["eval_return"], 1) for x in lines if "eval_return" in x]


def plot(curves: dict[str, list[list[float]]]) -> None:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    steps = STEPS // POINTS * np.arange(1, POINTS + 1)
    for index, (name, returns) in enumerate(curves.items()):
        colour, label = f"C{index}", f"{name.capitalize()} critic"
        axes.plot(steps, np.transpose(returns), colour, alpha=0.3, linewidth=0.8)
        axes.plot(steps, np.mean(returns, 0), colour, linewidth=2.5, label=label)
    axes.set(xlabel="Environment steps", ylabel="Greedy return", xlim=0)
    axes.set_title("SAC on a pendulum with noisy sensors: each seed, and the mean")
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(records.IMAGES / "privileged.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2000, 2003))
    seeds = list(parser.parse_args().seeds)
    curves = {
        name: [curve(name == "privileged", seed) for seed in seeds]
        for name in ("plain", "privileged")
    }
    plain, privileged = (np.mean(x, 0) for x in curves.values())
    reached = np.flatnonzero(privileged >= plain[-1])
    result = {
        "steps": STEPS,
        "seeds": seeds,
        "last": {"plain": round(plain[-1]), "privileged": round(privileged[-1])},
        "share_of_steps": int(reached[0] + 1) / POINTS if len(reached) else None,
    }
    records.store("privileged", "pendulum", result | {"curves": curves})
    plot(curves)
    print(result)


if __name__ == "__main__":
    main()
