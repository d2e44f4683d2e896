"""A new agent from ops and networks, trained by a loop of your own.

It is an actor-critic with lambda returns, and learns CartPole in a few seconds.
"""

import argparse

import sonnet as snt
import tensorflow as tf

from sestet import envs, networks, ops, utils

LENGTH, DISCOUNT = 16, 0.99


def main(iterations: int) -> None:
    tf.random.set_seed(0)
    env = envs.load("CartPole-v1", num_envs=32)
    actor = snt.Sequential([networks.MLP([64, 64], tf.tanh), snt.Linear(2)])
    critic = networks.ValueHead(networks.MLP([64, 64], tf.tanh))
    optimizer = snt.optimizers.Adam(1e-3)
    state, observation = env.reset(seed=0)
    actor(observation), critic(observation)  # Sonnet makes weights at the first call.
    weights = actor.trainable_variables + critic.trainable_variables

    def step(carry: tuple, seed: tf.Tensor) -> tuple:
        state, observation, _ = carry
        action_seed, env_seed = utils.split_seed(seed)
        action = ops.softmax().sample(action_seed, actor(observation))
        state, result = env.step(state, action, env_seed)
        row = utils.Transition(
            observation,
            action,
            result.reward,
            result.terminated,
            result.truncated,
            result.next_observation,
        )
        return state, result.observation, row

    def loss_of(batch: utils.Transition) -> tf.Tensor:
        logits, values = actor(batch.observation), critic(batch.observation)
        returns = ops.lambda_returns(
            0.1 * batch.reward,
            batch.bootstrap_discount(DISCOUNT),
            critic(batch.next_observation),
            0.95,
            continues_t=batch.continues,
        )
        advantages, ones = returns - values, tf.ones_like(values)
        return (
            ops.policy_gradient_loss(logits, batch.action, advantages, ones)
            + 0.01 * ops.entropy_loss(logits, ones)
            + 0.5 * tf.reduce_mean(tf.square(advantages))
        )

    @tf.function(jit_compile=True)
    def iterate(carry: tuple, seed: tf.Tensor) -> tuple[tuple, tf.Tensor]:
        carries = tf.scan(step, utils.fold_seed(seed, tf.range(LENGTH)), carry)
        batch = carries[2]
        with tf.GradientTape() as tape:
            loss = loss_of(batch)
        optimizer.apply(tape.gradient(loss, weights), weights)
        ends = tf.reduce_sum(tf.cast(batch.done, tf.float32))
        return tf.nest.map_structure(lambda leaf: leaf[-1], carries), ends

    carry, ends = step((state, observation, None), tf.constant([0, 0])), []
    for iteration in range(iterations):
        carry, count = iterate(carry, tf.constant([1, iteration]))
        ends.append(float(count))
    recent = ends[-100:]
    length = len(recent) * LENGTH * env.num_envs / max(sum(recent), 1)
    print(f"Mean episode length: {length:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=1000)
    main(parser.parse_args().iterations)
