"""SB3 with the RL Baselines3 Zoo's settings for a kind of task: TASK SEED [STEPS]."""

from typing import Any

import stable_baselines3 as sb3
from stable_baselines3.common import env_util, vec_env

from benchmarks import untuned, workloads


def for_goals(task: untuned.Task, seed: int) -> Any:
    """The Zoo's settings for SAC with HER on FetchReach."""
    env = env_util.make_vec_env(task.make, 1, seed)
    return sb3.SAC(
        "MultiInputPolicy",
        vec_env.VecNormalize(env, gamma=0.95),
        learning_rate=1e-3,
        gamma=0.95,
        learning_starts=1000,
        replay_buffer_class=sb3.HerReplayBuffer,
        replay_buffer_kwargs={"goal_selection_strategy": "future", "n_sampled_goal": 4},
        seed=seed,
    )


def for_pixels(task: untuned.Task, seed: int) -> Any:
    """The Zoo's settings for Atari. Neither side stacks frames."""
    return sb3.PPO(
        "CnnPolicy",
        env_util.make_vec_env(task.make, 8, seed),
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        ent_coef=0.01,
        seed=seed,
    )


def main() -> None:
    task, seed, steps = untuned.arguments()
    model = {"SAC": for_goals, "PPO": for_pixels}[task.agent](task, seed).learn(steps)
    normalizer = model.get_vec_normalize_env()

    def act(seen: Any) -> Any:
        seen = normalizer.normalize_obs(seen) if normalizer else seen
        return model.predict(seen, deterministic=True)[0]

    workloads.report(seed=seed, steps=steps, **untuned.judge(task, act))


if __name__ == "__main__":
    main()
