"""Learns CartPole from a `tf.data.Dataset` of logged transitions.

The log is made here by a random policy. Learning itself uses no environment.
"""

import argparse
from collections.abc import Iterator

import gymnasium
import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils


def random_steps(env: gymnasium.Env, count: int) -> Iterator[utils.Transition]:
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(count):
        action = env.action_space.sample()
        reached, reward, terminated, truncated, _ = env.step(action)
        yield utils.Transition(
            observation, action, reward, terminated, truncated, reached
        )
        observation = env.reset()[0] if terminated or truncated else reached


def main(updates: int) -> None:
    logger = gymnasium.make("CartPole-v1")
    rows = list(random_steps(logger, 30_000))
    columns = tf.nest.map_structure(lambda *leaves: np.array(leaves), *rows)
    dataset = tf.data.Dataset.from_tensor_slices(columns)

    # One-step targets, since longer ones would value the random policy's actions.
    agent = agents.DQN(
        logger.observation_space,
        logger.action_space,
        hidden_sizes=(64, 64),
        discount=0.95,
        n_step=1,
    )
    training.train_from_dataset(agent, dataset, updates)

    result = training.evaluate(agent, envs.load("CartPole-v1", num_envs=10))
    print(f"Mean return: {result.mean_return:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=10_000)
    main(parser.parse_args().updates)
