"""A critic that sees the true state, against one that sees only noisy sensors.

python -m benchmarks.privileged [--steps 32000] [--seeds 0 1 2 3 4]
"""

import argparse
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import records
from sestet import agents, training, utils
from sestet.envs.tasks.classic_control import Pendulum

_READINGS, _NOISE = 4, 0.1
_POINTS = 20


class NoisyPendulum(Pendulum):
    """Pendulum with no sensor of its spin, which shows its last 4 noisy angles."""

    name = "NoisyPendulum"
    observation_spec = {  # noqa: RUF012
        "sensors": utils.Spec([2 * _READINGS]),
        "privileged": Pendulum.observation_spec,
    }

    def _reading(self, pendulum: tf.Tensor, seed: utils.Seed) -> tf.Tensor:
        noise = utils.random_normal(utils.fold_seed(seed, 1), [self.num_envs])
        angle = pendulum[:, 0] + _NOISE * noise
        return tf.stack([tf.cos(angle), tf.sin(angle)], 1)

    def initial(self, seed: utils.Seed) -> Any:
        pendulum = super().initial(seed)
        return pendulum, tf.tile(self._reading(pendulum, seed), [1, _READINGS])

    def observe(self, state: Any) -> Any:
        return {"sensors": state[1], "privileged": super().observe(state[0])}

    def transition(self, state: Any, action: tf.Tensor, seed: utils.Seed) -> Any:
        pendulum, reward, ended = super().transition(state[0], action, seed)
        readings = tf.concat([state[1][:, 2:], self._reading(pendulum, seed)], 1)
        return (pendulum, readings), reward, ended


def curve(privileged: bool, seed: int, steps: int) -> list[float]:
    """The greedy policy's mean return in 100 episodes, after each 5% of the steps."""
    env = NoisyPendulum(16)
    if not privileged:
        env = env.with_observation_keys(("sensors",))
    agent = agents.SAC(
        env.observation_spec,
        env.action_spec,
        hidden_sizes=(64, 64),
        learning_rate=1e-3,
        replay=agents.ReplaySettings(steps_per_update=4),
        seed=seed,
    )
    lines: list[dict] = []
    training.Trainer(
        agent,
        env,
        eval_every=steps // _POINTS,
        eval_episodes=100,
        callbacks=[lines.append],
        progress=False,
    ).run(steps)
    return [round(x["eval_return"], 1) for x in lines if "eval_return" in x]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=32_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments = parser.parse_args()
    steps, seeds = arguments.steps, list(arguments.seeds)
    curves = {
        name: [curve(name == "privileged", seed, steps) for seed in seeds]
        for name in ("plain", "privileged")
    }
    plain, privileged = (np.mean(x, 0) for x in curves.values())
    reached = np.flatnonzero(privileged >= plain[-1])
    result = {
        "steps": steps,
        "seeds": seeds,
        "last": {"plain": round(plain[-1]), "privileged": round(privileged[-1])},
        "share_of_steps": (reached[0] + 1) / len(plain) if len(reached) else None,
    }
    records.store("privileged", "pendulum", result | {"curves": curves})
    print(result)


if __name__ == "__main__":
    main()
