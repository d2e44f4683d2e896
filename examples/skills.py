"""Discovers eight skills with no task reward, and plots where each of them leads.

python examples/skills.py --out skills.png
"""

import argparse
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from sestet import agents, envs, training, utils

SKILL_LENGTH = 10


def open_square(num_envs: int) -> envs.Environment:
    return envs.load("SparseNavigation-v0", num_envs, wall=False, max_episode_steps=50)


def discover(steps: int, seed: int = 0) -> agents.HIDIO:
    env = open_square(num_envs=16)
    agent = agents.HIDIO(
        env.observation_spec,
        env.action_spec,
        uniform_skills=True,
        discrete_skills=True,
        skill_size=8,
        skill_length=SKILL_LENGTH,
        skill_type="state_difference",
        replay=agents.ReplaySettings(steps_per_update=16),
        seed=seed,
    )
    training.Trainer(agent, env, eval_every=0).run(steps)
    return agent


def fresh_accuracy(agent: agents.HIDIO, episodes: int = 500) -> float:
    """How often the discriminator names the skill, over new stochastic episodes.

    `update` reports that accuracy before it learns, so this also makes one update.
    """
    env, rows = open_square(episodes), []
    act, step = (tf.function(x, autograph=False) for x in (agent.act, env.step))
    (world, observation), state = env.reset(seed=1), agent.initial_state(episodes)
    length = agent.data_request.window_length
    for seed in utils.split_seed(2, 50 + length - 1):
        act_seed, env_seed = utils.split_seed(seed)
        action, extras, state = act(observation, state, act_seed)
        world, result = step(world, action, env_seed)
        rows.append(result.as_transition(observation, action, extras))
        observation, state = result.observation, agent.reset_state(state, rows[-1].done)
    windows = tf.nest.map_structure(
        lambda *leaves: np.stack(
            [np.concatenate(leaves[t : t + 50]) for t in range(length)]
        ),
        *rows,
    )
    metrics = agent.update(windows, agent.initial_state(50 * episodes), seed=0).metrics
    return float(metrics["discriminator_accuracy"])


def paths(policy: Any, skills: int, repeats: int = 5) -> np.ndarray:
    """[time, skill, repeat, 2]: where an agent or an export goes with each skill."""
    skill = np.repeat(np.arange(skills, dtype=np.int32), repeats)
    env = open_square(len(skill))
    (world, observation), state = env.reset(seed=0), policy.initial_state(len(skill))
    points = [observation]
    for seed in range(SKILL_LENGTH):
        action, state = policy.step_with_skill(observation, state, skill)
        world, result = env.step(world, action, seed)
        observation = result.observation
        points.append(observation)
    return np.reshape(points, [-1, skills, repeats, 2])


def plot(points: np.ndarray, out: str) -> None:
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    axes = figure.subplots()
    for skill in range(points.shape[1]):
        x, y = np.moveaxis(points[:, skill], -1, 0)
        axes.plot(x, y, color=f"C{skill}", alpha=0.7, linewidth=1)
        axes.scatter(x[-1], y[-1], s=14, color=f"C{skill}", label=str(skill))
    axes.set(aspect="equal", xlabel="x", ylabel="y")
    axes.set_title(f"Each skill, held for {SKILL_LENGTH} steps")
    figure.legend(title="Skill", loc="outside right center", frameon=False)
    figure.savefig(out, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--out", default="skills.png")
    flags = parser.parse_args()
    agent = discover(flags.steps)
    plot(paths(agent, agent.skill_size), flags.out)
    print(f"On fresh episodes the discriminator is {fresh_accuracy(agent):.1%} right.")


if __name__ == "__main__":
    main()
