"""PPO on MJX's inverted pendulum with random masses, judged on masses it never saw.

python -m benchmarks.physics [--steps 300000] [--seeds 0 1] [--fixed]
"""

import argparse
import itertools
import time
from typing import Any

import numpy as np

from benchmarks import records
from sestet import agents, envs, training

_TASK, _FULL_RETURN = "brax:inverted_pendulum", 1000
_TRAINED = 0.5, 2.0
# Factors of the cart's and the pole's mass. The first and the last are out of range.
_UNSEEN = 0.35, 0.6, 1.0, 1.7, 3.0


def one_run(seed: int, steps: int, fixed: bool, judge: envs.Environment) -> Any:
    """The greedy policy's return in one episode of each row of `judge`."""
    wrappers = [] if fixed else [f"Randomize(scale={{'body_mass': {_TRAINED}}})"]
    env = envs.load(_TASK, 64, wrappers=wrappers)
    agent = agents.PPO(env.observation_spec, env.action_spec, seed=seed)
    training.Trainer(agent, env, eval_every=0, progress=False, seed=seed).run(steps)
    return training.evaluate(agent, judge, judge.num_envs).returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2))
    parser.add_argument("--fixed", action="store_true", help="train on one mass")
    arguments = parser.parse_args()
    factors = np.array([(1, *x) for x in itertools.product(_UNSEEN, repeat=2)])
    judge = envs.load(_TASK, len(factors))
    judge.set("body_mass", judge.get("body_mass") * factors)
    runs = []
    for seed in arguments.seeds:
        start = time.process_time()
        returns = np.asarray(one_run(seed, arguments.steps, arguments.fixed, judge))
        runs.append(
            {
                "seed": seed,
                "full": int(np.sum(returns == _FULL_RETURN)),
                "mean_return": round(float(returns.mean()), 1),
                "cpu_seconds": round(time.process_time() - start),
            }
        )
        print(runs[-1], flush=True)
    result = {"steps": arguments.steps, "pairs_of_masses": len(factors), "runs": runs}
    records.store("physics", "fixed" if arguments.fixed else "randomised", result)


if __name__ == "__main__":
    main()
