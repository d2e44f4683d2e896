"""Times Stable-Baselines3, logging to TensorBoard, at its best thread count."""

# ruff: noqa: C408

import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import env_util, vec_env

from benchmarks import finish_line, workloads

# The RL Baselines3 Zoo's agent, steps, environments and settings for each task.
_ZOO: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "CartPole-v1": ("PPO", 100_000, 8, dict(
        n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left,
    )),
    "Pendulum-v1": ("SAC", 20_000, 1, dict(learning_rate=1e-3)),
    "LunarLander-v3": ("PPO", 1_000_000, 16, dict(
        n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4,
        ent_coef=0.01,
    )),
    "Hopper-v5": ("PPO", 1_000_000, 1, dict(
        n_steps=512, batch_size=32, gae_lambda=0.99, gamma=0.999, n_epochs=5,
        learning_rate=9.80828e-05, ent_coef=0.00229519, max_grad_norm=0.7,
        vf_coef=0.835671, policy_kwargs=dict(
            log_std_init=-2, ortho_init=False, activation_fn=torch.nn.ReLU,
            net_arch=[256, 256],
        ),
    )),
}  # fmt: skip


def make_model(work: workloads.Workload, logs: str, library: Any = sb3) -> Any:
    """The workload's model, once its updates have begun."""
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
    model = getattr(library, work.agent)(
        env=env, tensorboard_log=logs, seed=0, device="cpu", **settings
    )
    return model.learn(
        max(work.rollout_length * work.num_envs, 2 * workloads.WARMUP_STEPS)
    )


def learner(model: Any, work: workloads.Workload, window: int) -> Callable[[], Any]:
    """A function that trains for one window."""
    rounds = max(window // (work.rollout_length * work.num_envs), 1)
    return lambda: model.learn(window, log_interval=rounds, reset_num_timesteps=False)


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    with tempfile.TemporaryDirectory() as logs:
        clock = workloads.Clock(work.window["sb3"])
        learn = learner(make_model(work, logs), work, work.window["sb3"])

        def seconds_with(threads: int) -> float:
            torch.set_num_threads(threads)
            return timeit.timeit(learn, number=1)

        torch.set_num_threads(min(1, os.cpu_count() or 1, key=seconds_with))
        clock.repeat(learn)


def race(library: Any = sb3) -> None:
    judge = finish_line.Judge()
    agent, steps, num_envs, settings = _ZOO[judge.race.env]
    env = env_util.make_vec_env(judge.race.env, num_envs, judge.seed)
    normalize = np.asarray
    if judge.race.env == "Hopper-v5":
        env = vec_env.VecNormalize(env, gamma=settings["gamma"])
        normalize = env.normalize_obs

    def act(observations: np.ndarray) -> np.ndarray:
        return model.predict(normalize(observations), deterministic=True)[0]

    with tempfile.TemporaryDirectory() as logs:
        model = getattr(library, agent)(
            "MlpPolicy",
            env,
            tensorboard_log=logs,
            seed=judge.seed,
            device="cpu",
            **settings,
        )
        # A policy is judged one step after a period, so that it has learnt from it.
        model.learn(steps, lambda *_: judge(max(model.num_timesteps - 1, 0), act) or 1)
    judge.end()


if __name__ == "__main__":
    race() if sys.argv[1] == "race" else main(sys.argv[1])
