"""What each hand-written optimisation in blocks, networks and utils gains.

Run `python -m benchmarks.tricks [NAME...]`. Each piece is compiled alone, in a loop,
with and without its optimisation. The figures are CPU time: of the first call, which
traces and compiles, and of one step in the quickest of five later calls. The source
quotes them beside each optimisation.
"""

import sys
import time
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import sonnet as snt
import tensorflow as tf

from sestet import agents, blocks, networks, utils
from sestet.blocks import actor_critic, adam
from sestet.networks.encoders import convolutions
from sestet.ops import primitives

Step = Callable[[tf.Tensor], tf.Tensor]


def measure(step: Step, count: int, xla: bool = True) -> str:
    @tf.function(jit_compile=xla, autograph=False)
    def run(first: tf.Tensor) -> Any:
        def body(i: tf.Tensor, total: tf.Tensor) -> Any:
            return i + 1, total + step(i)

        return tf.while_loop(lambda i, _: i < first + count, body, (first, 0.0))[1]

    times = []
    for first in range(6):
        start = time.process_time()
        run(tf.constant(first)).numpy()
        times.append(time.process_time() - start)
    return f"first call {times[0]:.2f} s, step {1e6 * min(times[1:]) / count:,.1f} us"


def training(network: Any, inputs: tf.Tensor, optimizer: Any = None) -> Step:
    network(inputs)
    holder = types.SimpleNamespace(steps=tf.constant(0.0), reducer=utils.Reducer())
    learner = blocks.Optimizer(holder, [network], 1e-4, 1.0, optimizer)

    def loss() -> Any:
        return tf.reduce_mean(tf.square(network(inputs) - 1)), {}

    return lambda _: learner.minimize(loss)["loss"]


def packing(plain: bool) -> str:
    """A step of Adam on 6 layers of 64, with a batch of 64."""
    with mock.patch.object(adam.Packing, "_LARGEST", 0 if plain else 8192):
        step = training(networks.MLP([64] * 6), tf.random.normal([64, 8]))
    return measure(step, 500)


def own_adam(plain: bool) -> str:
    """A step on 2 layers of 64, with a batch of 64; against Sonnet's in a tf.cond."""
    optimizer = snt.optimizers.Adam if plain else None
    inputs = tf.random.normal([64, 8])
    return measure(training(networks.MLP([64] * 2), inputs, optimizer), 1000)


def sparse_rows(plain: bool) -> str:
    """A step on 128 rows of a table of 100,000."""

    class Table(snt.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rows = tf.Variable(tf.zeros([100_000, 32]))

        def __call__(self, labels: tf.Tensor) -> tf.Tensor:
            return tf.gather(self.rows * 1.0 if plain else self.rows, labels)

    return measure(training(Table(), 7 * tf.range(128)), 20)


def hashed_seeds(plain: bool) -> str:
    """Folding a seed, and drawing 64 normal numbers."""
    fold, normal = utils.fold_seed, utils.random_normal

    def step(i: tf.Tensor) -> tf.Tensor:
        if not plain:
            return tf.reduce_sum(normal(fold([1, 2], i), [64]))
        seed = tf.random.fold_in(tf.constant([1, 2]), i)
        return tf.reduce_sum(tf.random.stateless_normal([64], seed))

    return measure(step, 20_000)


def grid_convolution(plain: bool) -> str:
    """A step of GridNet on 128 images of 10 x 10 x 4."""
    network = convolutions.GridNet()
    if plain:
        network.convolution = snt.Conv2D(16, 3, with_bias=False)
    return measure(training(network, tf.random.normal([128, 10, 10, 4])), 5)


def joined_vectors(plain: bool) -> str:
    """Standardising 16 leaves of 4 numbers, and updating their statistics."""
    leaves = [tf.random.normal([64, 4]) for _ in range(16)]
    specs = [utils.Spec([4])] * 16
    groups = [slice(i, i + 1) for i in range(16)] if plain else [slice(None)]
    encoders = [networks.Encoder(specs[group]) for group in groups]

    def step(i: tf.Tensor) -> tf.Tensor:
        outputs = []
        for encoder, group in zip(encoders, groups, strict=True):
            moved = [leaf + tf.cast(i, tf.float32) for leaf in leaves[group]]
            encoder.update(moved)
            outputs.append(encoder(moved))
        return tf.reduce_sum(tf.concat(outputs, 1))

    return measure(step, 500)


def next_values(plain: bool) -> str:
    """The values and advantages of 16 x 8 images of 84 x 84 x 4, in a plain graph."""
    screen = utils.Spec([84, 84, 4], tf.uint8, 0, 255)
    agent = agents.A2C(screen, utils.Spec([], tf.int32, 0, 3, categorical=True))
    frames = tf.cast(255 * tf.random.uniform([17, 8, *screen.shape]), tf.uint8)
    images, later, no = frames[:-1], frames[1:], tf.zeros([16, 8], tf.bool)
    acted = agent.act(utils.nests.merge_time(images), {}, 0)[:2]
    action, extras = utils.nests.split_time(acted, 16, 8)
    batch = utils.Transition(images, action, tf.ones([16, 8]), no, no, later, extras)
    follows_on = (lambda _: False) if plain else actor_critic.follows_on
    rollout = agent.heads.begin(batch, tf.ones([8]), {})

    def step(_: tf.Tensor) -> tf.Tensor:
        found = agent.heads.advantages(rollout, agent.heads.evaluate(rollout))
        return tf.reduce_sum(found.advantages)

    with mock.patch.object(actor_critic, "follows_on", follows_on):
        return measure(step, 2, xla=False)


def masked_sum(plain: bool) -> str:
    """The gradient of one of 6 values in each of 256 rows; against a gather's."""
    values, choices = tf.Variable(tf.ones([256, 6])), tf.range(256) % 6

    def step(i: tf.Tensor) -> tf.Tensor:
        picks = (choices + i) % 6
        with tf.GradientTape() as tape:
            scaled = values * tf.cast(i, tf.float32)
            if plain:
                taken = tf.gather(scaled, picks, batch_dims=1)
            else:
                taken = primitives.pick(scaled, picks)
            loss = tf.reduce_sum(taken**2)
        return tf.reduce_max(tape.gradient(loss, values))

    return measure(step, 5000)


TRICKS = (
    masked_sum,
    packing,
    own_adam,
    sparse_rows,
    hashed_seeds,
    grid_convolution,
    joined_vectors,
    next_values,
)

if __name__ == "__main__":
    for trick in TRICKS:
        if trick.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{trick.__name__}: {trick.__doc__}")
            print(f"  with: {trick(False)}\n  without: {trick(True)}", flush=True)
