"""Times Sestet's trainer, with its logs on, as a user's script would run it.

Its arguments name a workload and a way.
"""

import sys
import tempfile
from typing import Any

import gymnasium
import tensorflow as tf

from benchmarks import workloads
from sestet import agents, envs, training


def make_agent(work: workloads.Workload, env: envs.Environment) -> agents.Agent:
    """The agent, without the defaults that would be more work than the peers do."""
    settings: dict[str, Any] = {
        "rollout_length": work.rollout_length,
        "hidden_sizes": work.hidden_sizes,
        "normalize_observations": False,
    }
    if work.agent == "PPO":
        settings |= {"epochs": work.passes, "minibatch_size": work.batch_size}
        settings |= {"normalize_rewards": False}
    else:
        settings["replay"] = agents.ReplaySettings(
            capacity=100_000,
            batch_size=work.batch_size,
            warmup_steps=workloads.WARMUP_STEPS,
            steps_per_update=work.rollout_length * work.num_envs / work.passes,
        )
    if work.agent == "DQN":
        settings |= {"n_step": 1, "double": False, "dueling": False}
        settings |= {"target_rate": 1.0, "target_period": 128}
    return getattr(agents, work.agent)(
        env.observation_spec, env.action_spec, **settings
    )


class _Own(gymnasium.Wrapper):
    """Sestet knows nothing of this class, so it keeps it on the caller's thread."""


def main(name: str, way_name: str) -> None:
    work, way = workloads.WORKLOADS[name], workloads.WAYS[way_name]
    if work.hidden_sizes == (64, 64):  # As the docs advise for small networks.
        tf.config.threading.set_intra_op_parallelism_threads(1)
    window, wrappers = work.window["sestet"], [_Own] if way.own else None
    with (
        envs.load(work.env, work.num_envs, way.backend, wrappers=wrappers) as env,
        tempfile.TemporaryDirectory() as folder,
    ):
        clock = workloads.Clock(window)
        training.Trainer(
            make_agent(work, env),
            env,
            folder,
            log_every=min(window, 10_240),
            eval_every=0,
            checkpoint_every=10**9,
            overlap=way.overlap,
            progress=False,
            callbacks=[lambda line: None if line["step"] % window else clock.tick()],
        ).run(10**9)


if __name__ == "__main__":
    main(*sys.argv[1:])
