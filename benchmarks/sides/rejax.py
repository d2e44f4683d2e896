"""Times rejax, with its whole training loop compiled and no logging."""

import itertools
import sys
from typing import Any

import jax
import rejax

from benchmarks import workloads


def make_algorithm(work: workloads.Workload, steps: int) -> Any:
    settings: dict[str, Any] = {
        "env": work.env,
        "total_timesteps": steps,
        "eval_freq": steps,
        "skip_initial_evaluation": True,
    }
    sizes = {"hidden_layer_sizes": work.hidden_sizes}
    if work.agent == "PPO":
        rollout = work.num_envs * work.rollout_length
        settings |= {"num_envs": work.num_envs, "num_steps": work.rollout_length}
        settings |= {
            "num_epochs": work.passes,
            "num_minibatches": rollout // work.batch_size,
        }
        settings["agent_kwargs"] = sizes | {"activation": "tanh"}
    else:
        # rejax learns after every step of all environments, so the same number of
        # updates for each step takes as many environments as there are steps to one.
        settings["num_envs"] = work.num_envs * work.rollout_length // work.passes
        settings |= {"num_epochs": 1, "batch_size": work.batch_size}
        settings |= {"buffer_size": 100_000, "fill_buffer": 0}
        settings["agent_kwargs"] = {"activation": "relu"}
    if work.agent == "SAC":
        settings |= sizes
    if work.agent == "DQN":
        settings |= {"ddqn": False, "agent": "QNetwork"}
    algorithm = getattr(rejax, work.agent).create(**settings)
    if work.agent == "DQN":  # Its `create` fixes the layers at 64 x 64.
        algorithm = algorithm.replace(agent=algorithm.agent.clone(**sizes))
    return algorithm.replace(eval_callback=lambda *_: ())


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    clock, seeds = workloads.Clock(work.window["rejax"]), itertools.count()
    train = jax.jit(make_algorithm(work, work.window["rejax"]).train)
    clock.repeat(lambda: jax.block_until_ready(train(jax.random.PRNGKey(next(seeds)))))


if __name__ == "__main__":
    main(sys.argv[1])
