"""Fine-tunes a pretrained Keras encoder with PPO, on a game of catch in pixels.

The encoder is pretrained here, to say where things are in a frame, and saved as a
`.keras` file. Any model of yours that maps such frames to a vector can take its place.
"""

import argparse
import pathlib
import tempfile
from typing import Any

import keras
import tensorflow as tf

from sestet import agents, envs, training, utils

SIDE = 8


def frames(places: tf.Tensor) -> tf.Tensor:
    """Draws [N, 3]: the ball's row, its column, and the paddle's column."""
    row, column, paddle = tf.unstack(tf.one_hot(places, SIDE), axis=1)
    floor = tf.one_hot(SIDE - 1, SIDE)[:, None]
    return tf.stack([row[..., None] * column[:, None], floor * paddle[:, None]], -1)


class Catch(envs.GraphEnvironment):
    """A ball falls. The reward is 1 if the paddle is under it when it lands."""

    observation_spec = utils.Spec([SIDE, SIDE, 2], tf.float32, 0, 1)
    action_spec = utils.Spec([], tf.int32, -1, 1, categorical=True)

    def initial(self, seed: Any) -> tf.Tensor:
        return utils.random_integers(seed, [self.num_envs, 3], SIDE) * [0, 1, 1]

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return frames(state)

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: Any) -> Any:
        row, column, paddle = tf.unstack(state, axis=1)
        row, paddle = row + 1, tf.clip_by_value(paddle + action, 0, SIDE - 1)
        landed = row == SIDE - 1
        reward = tf.cast(landed & (paddle == column), tf.float32)
        return tf.stack([row, column, paddle], 1), reward, landed


def pretrain(path: pathlib.Path) -> None:
    encoder = keras.Sequential(
        [
            keras.Input([SIDE, SIDE, 2]),
            keras.layers.Conv2D(4, 3, padding="same", activation="relu", name="edges"),
            keras.layers.Flatten(),
            keras.layers.Dense(32, "tanh"),
        ]
    )
    model = keras.Sequential([encoder, keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(3e-3), "mse")
    places = utils.random_integers(0, [10_000, 3], SIDE)
    model.fit(frames(places), places / SIDE, batch_size=64, verbose=0)
    encoder.save(path)


def main(steps: int) -> None:
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        pretrain(path := pathlib.Path(folder, "encoder.keras"))
        encoder = keras.models.load_model(path)
    encoder.get_layer("edges").trainable = False  # Fine-tune only the dense layer.

    env = envs.load(Catch, num_envs=64)
    agent = agents.PPO(
        env.observation_spec,
        env.action_spec,
        encoder=encoder,
        rollout_length=16,
        epochs=4,
        learning_rate=2e-3,
    )
    training.Trainer(agent, env, eval_every=0).run(steps)
    result = training.evaluate(agent, env, episodes=256)
    print(f"Share of balls caught: {result.mean_return:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    main(parser.parse_args().steps)
