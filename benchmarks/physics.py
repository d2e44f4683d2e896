"""PPO on MJX's inverted pendulum with random masses, judged on masses it never saw.

python -m benchmarks.physics [--seeds 2000 2001]
"""

import argparse
import itertools
import tempfile
import time
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import records
from sestet import agents, envs, training
from sestet.training.compiling import compilation

TASK, STEPS, FULL_RETURN = "brax:inverted_pendulum", 300_000, 1000
TRAINED = 0.5, 2.0
# Factors of the cart's and the pole's mass. The first and the last are out of range.
UNSEEN = np.array(list(itertools.product((0.35, 0.6, 1.0, 1.7, 3.0), repeat=2)))
# From the last readings and actions, the policy can infer the masses.
HISTORY = "ObservationHistory(3, actions=True)"
WRAPPERS = (
    f"Randomize(scale={{'body_mass': {TRAINED}}}, privileged=True)",
    # Noise keeps the policy's gains low, which a light cart needs.
    "ObservationNoise([0.01, 0.005, 0.05, 0.1])",
    HISTORY,
)


class Judge:
    """Plays one episode on each pair of masses. Unlike `evaluate`, it tells which."""

    def __init__(self) -> None:
        self._env = env = envs.load(TASK, len(UNSEEN), wrappers=[HISTORY])
        env.set("body_mass", env.get("body_mass") * np.insert(UNSEEN, 0, 1, axis=1))
        self._reset, self._step = (
            tf.function(x, jit_compile=True, autograph=False)
            for x in (env.reset, env.step)
        )

    def __call__(self, policy: Any, seed: int) -> np.ndarray:
        state, observation = self._reset(tf.constant([seed, 0]))
        returns, running = np.zeros(len(UNSEEN)), np.ones(len(UNSEEN), bool)
        for t in range(1, FULL_RETURN + 1):
            action = policy.act(observation)
            state, step = self._step(state, action, tf.constant([seed, t]))
            returns += running * step.reward.numpy()
            running &= ~step.terminated.numpy()
            observation = step.observation
        return returns


def one_run(seed: int, env: envs.Environment, judge: Judge) -> dict[str, Any]:
    start = time.process_time()
    agent = agents.PPO(
        env.observation_spec,
        env.action_spec,
        learning_rate=agents.LinearSchedule(1e-3, 0, STEPS),
        epochs=5,
        initial_scale=0.5,
        seed=seed,
    )
    compilation.share_with_the_last_run()
    training.Trainer(agent, env, eval_every=0, progress=False).run(STEPS)
    seconds = round(time.process_time() - start)
    with tempfile.TemporaryDirectory() as folder:
        training.export(agent, folder)
        returns = judge(tf.saved_model.load(folder), seed)
    full = returns == FULL_RETURN
    inside = np.all((TRAINED[0] <= UNSEEN) & (TRAINED[1] >= UNSEEN), 1)
    return {
        "seed": seed,
        "full_inside": int(full[inside].sum()),
        "full_outside": int(full[~inside].sum()),
        "failures": np.column_stack([UNSEEN, returns])[~full].tolist(),
        "cpu_seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2000, 2005))
    env, judge, runs = envs.load(TASK, 64, wrappers=WRAPPERS), Judge(), []
    for seed in parser.parse_args().seeds:
        runs.append(one_run(seed, env, judge))
        print(runs[-1], flush=True)
        records.store("physics", "randomised", {"steps": STEPS, "runs": runs})


if __name__ == "__main__":
    main()
