"""Times Stable-Baselines3, logging to TensorBoard, at its best thread count.

With "zoo" for the workload's name, it trains CartPole once as the RL Zoo does.
"""

import os
import sys
import tempfile
import time
from typing import Any

import stable_baselines3 as sb3
import torch
from stable_baselines3.common import env_util, evaluation, vec_env

from benchmarks import workloads


def make_model(work: workloads.Workload, logs: str) -> Any:
    settings: dict[str, Any] = {"policy": "MlpPolicy", "batch_size": work.batch_size}
    if work.env.startswith("ALE/"):
        import ale_py  # noqa: F401

        env = env_util.make_atari_env(
            work.env, work.num_envs, env_kwargs={"frameskip": 1}
        )
        env, settings["policy"] = vec_env.VecFrameStack(env, 4), "CnnPolicy"
    else:
        env = env_util.make_vec_env(work.env, work.num_envs)
    if work.agent == "PPO":
        settings |= {"n_steps": work.rollout_length, "n_epochs": work.passes}
    else:
        settings |= {"train_freq": work.rollout_length, "gradient_steps": work.passes}
        settings |= {"buffer_size": 100_000, "learning_starts": workloads.WARMUP_STEPS}
    if work.agent == "DQN":
        settings["target_update_interval"] = work.rollout_length
    settings["policy_kwargs"] = {"net_arch": list(work.hidden_sizes)}
    return getattr(sb3, work.agent)(
        env=env, tensorboard_log=logs, seed=0, device="cpu", **settings
    )


def time_workload(work: workloads.Workload) -> None:
    window, rates = work.window["sb3"], {}
    rounds = max(window // (work.rollout_length * work.num_envs), 1)
    with tempfile.TemporaryDirectory() as logs:
        model = make_model(work, logs)
        model.learn(
            max(work.rollout_length * work.num_envs, 2 * workloads.WARMUP_STEPS)
        )
        for threads in sorted({1, os.cpu_count() or 1}):
            torch.set_num_threads(threads)
            times = [time.perf_counter()]
            for _ in range(workloads.WINDOWS):
                model.learn(window, log_interval=rounds, reset_num_timesteps=False)
                times.append(time.perf_counter())
            rates[threads] = workloads.rate(window, times)
    workloads.report(
        rate=max(rates.values()), threads=max(rates, key=rates.__getitem__)
    )


def train_as_the_zoo() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        model = sb3.PPO(
            "MlpPolicy",
            env_util.make_vec_env("CartPole-v1", 8),
            n_steps=32,
            batch_size=256,
            gae_lambda=0.8,
            gamma=0.98,
            n_epochs=20,
            learning_rate=lambda left: 1e-3 * left,
            clip_range=lambda left: 0.2 * left,
            tensorboard_log=folder,
            seed=0,
            device="cpu",
        ).learn(100_000)
        model.save(os.path.join(folder, "model"))
    env = env_util.make_vec_env("CartPole-v1", 10)
    workloads.report(score=float(evaluation.evaluate_policy(model, env, 10)[0]))


if __name__ == "__main__":
    if sys.argv[1] == "zoo":
        train_as_the_zoo()
    else:
        time_workload(workloads.WORKLOADS[sys.argv[1]])
