"""A reward that is learned from demonstrations: GAIL (Ho and Ermon, 2016), as a Bonus.

PPO learns to swing a pendulum up from ten scripted episodes, and never sees the task's
own reward. The logs and the evaluation still show that reward.
"""

import argparse
import pathlib
import tempfile

import numpy as np
import tensorflow as tf

from sestet import agents, blocks, envs, networks, training, utils
from sestet.utils import nests

BATCH_SIZE = 256


class GAIL(training.Bonus):
    """Rewards observations that a discriminator mistakes for demonstrated ones.

    It does not see actions, whose exploration noise would give the agent away.
    """

    def __init__(self, demonstrations: training.LoggedData) -> None:
        super().__init__()
        self.demonstrations = demonstrations

    def build(self, agent: agents.Agent, num_envs: int) -> None:
        self.encoder = networks.Encoder(agent.observation_spec)
        self.discriminator = networks.ValueHead(networks.MLP([64, 64], tf.tanh))
        example = self.demonstrations.sample(4096, seed=0)
        self.encoder.update(example.observation)  # Its statistics then stay fixed.
        self.logits(example)
        self.learner = blocks.Optimizer(agent, [self.encoder, self.discriminator], 1e-3)

    def logits(self, batch: utils.Transition) -> tf.Tensor:
        """The log-odds [T * B] that each transition was demonstrated."""
        observation = nests.merge_time(batch.next_observation)
        return self.discriminator(self.encoder(observation))

    def reward(self, batch: utils.Transition) -> tf.Tensor:
        # This is -log(1 - D). It is positive, so it also rewards staying alive.
        learned = tf.reshape(tf.nn.softplus(self.logits(batch)), tf.shape(batch.reward))
        return learned - batch.reward  # A bonus is added, so this replaces the reward.

    def update(self, batch: utils.Transition, seed: utils.Seed) -> utils.Metrics:
        shown = self.demonstrations.sample(BATCH_SIZE, seed)

        def loss() -> tuple[tf.Tensor, utils.Metrics]:
            own, theirs = self.logits(batch), self.logits(shown)
            errors = tf.nn.softplus(own), tf.nn.softplus(-theirs)
            return tf.add_n([tf.reduce_mean(x) for x in errors]), {}

        return self.learner.minimize(loss, seed)


def swing_up(observation: np.ndarray) -> list[float]:
    """Pumps energy in until the pendulum is near the top, and then balances it."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return [-10 * sine - 2 * speed]
    energy = speed**2 / 30 + cosine
    return [4 * speed * (1.05 - energy)]


def main(steps: int) -> None:
    tf.random.set_seed(0)
    env = envs.load("Pendulum-v1", num_envs=10)
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "demonstrations")
        score = training.record(swing_up, env, path, episodes=10)
        demonstrations = training.load_data(path, like=env)
    print(f"The script's mean return: {score.mean_return:.0f}")

    agent = agents.PPO(
        env.observation_spec,
        env.action_spec,
        discount=0.97,
        trace_decay=0.9,
        learning_rate=1e-3,
        rollout_length=100,
        epochs=8,
    )
    bonus = GAIL(demonstrations)
    training.Trainer(agent, env, bonus=bonus, eval_every=0).run(steps)
    print(f"The agent's: {training.evaluate(agent, env, 50, seed=1).mean_return:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200_000)
    main(parser.parse_args().steps)
