"""Times Sestet's trainer, with its logs on, on the workload that is named."""

import sys
import tempfile
import time
from typing import Any

from benchmarks import workloads
from sestet.cli import startup

with startup.importing_tensorflow():  # As the command line does.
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


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    window, clock = work.window["sestet"], {}
    with (
        envs.load(work.env, work.num_envs, work.backend) as env,
        tempfile.TemporaryDirectory() as folder,
    ):
        began = time.perf_counter()
        training.Trainer(
            make_agent(work, env),
            env,
            folder,
            log_every=work.window["sb3"],
            eval_every=0,
            progress=False,
            callbacks=[lambda line: clock.update({line["step"]: time.perf_counter()})],
        ).run((workloads.WINDOWS + 1) * window)
    times = [clock[step] for step in sorted(clock) if step % window == 0]
    rate = workloads.rate(window, times)
    workloads.report(rate=rate, compile_seconds=times[0] - began - window / rate)


if __name__ == "__main__":
    main(sys.argv[1])
