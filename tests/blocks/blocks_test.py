"""The blocks on their own, as an agent of a user's has them."""

import types

import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import blocks, utils


class Weight(snt.Module):
    def __init__(self, value):
        super().__init__()
        self.w = tf.Variable(value)


def holder(steps=0.0):
    return types.SimpleNamespace(steps=tf.constant(steps), reducer=utils.Reducer())


class OptimizerTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.parameters(None, snt.optimizers.SGD)
    def test_a_step_that_is_off_or_not_finite_changes_nothing(self, kind):
        def after(*steps):
            weight = Weight([1.0, 2.0])
            optimizer = blocks.Optimizer(holder(), [weight], 0.1, optimizer=kind)

            @tf.function(jit_compile=True, autograph=False)
            def step(slope, enabled):
                def loss():
                    return slope * tf.reduce_sum(weight.w), {}

                optimizer.minimize(loss, enabled=enabled)

            for slope, enabled in steps:
                step(tf.constant(slope), tf.constant(enabled))
            return [*weight.w.numpy(), optimizer.count, optimizer.skipped]

        self.assertAllClose(after((1.0, True)), [0.9, 1.9, 1, 0])
        steps = (np.nan, True), (5.0, False), (np.inf, False), (1.0, True)
        self.assertAllClose(after(*steps), [0.9, 1.9, 1, 1])

    def test_one_norm_clips_parts_that_have_rates_of_their_own(self):
        first, second = Weight(0.0), Weight(0.0)
        rate = blocks.LinearSchedule(1.0, 0.0, 10)
        optimizer = blocks.Optimizer(
            holder(5.0), [first, (second, 2.0)], rate, 1.0, snt.optimizers.SGD
        )
        metrics, more = optimizer.minimize(lambda: (3 * first.w + 4 * second.w, {}, 7))
        self.assertAllClose([first.w, second.w], [-0.5 * 0.6, -2 * 0.8])
        self.assertEqual((metrics["gradient_norm"], more), (5, 7))


class TargetTest(tf.test.TestCase):
    def test_it_follows_at_its_rate_and_period_and_takes_no_gradient(self):
        source = Weight(0.0)
        source.statistic = tf.Variable(0.0, trainable=False)
        target, seen = blocks.Target(copy=source), []
        source.w.assign(8.0)
        source.statistic.assign(-8.0)
        for _ in range(4):
            target.follow(0.5, period=2)
            seen.append([target.copy.w.numpy(), target.copy.statistic.numpy()])
        self.assertAllEqual(seen, [[0, 0], [4, -4], [4, -4], [6, -6]])
        self.assertFalse(target.copy.w.trainable)


class MemoryTest(tf.test.TestCase):
    def test_a_batch_larger_than_the_memory_leaves_its_last_samples(self):
        memory = blocks.Memory(utils.Spec(()), 3)
        add = tf.function(memory.add, jit_compile=True)
        add(tf.range(6.0), tf.constant([1.0, 1, 1, 0, 1, 1]))
        self.assertAllEqual(memory.everything()[0], [2, 4, 5])
        add(10 + tf.range(6.0), tf.constant([0.0, 1, 0, 0, 0, 0]))
        self.assertAllEqual(memory.everything()[0], [11, 4, 5])


class WindowsTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.parameters(range(4))
    def test_steps_are_those_of_a_walk_along_each_window(self, seed):
        random = np.random.default_rng(seed)
        n_step, burn_in, length = (int(x) for x in random.integers(1, 4, 3))
        windows = blocks.Windows(n_step, burn_in, length)
        shape = windows.rows, 16
        names = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        reward = random.normal(size=shape).astype(np.float32)
        terminated, truncated = random.random([2, *shape]) < 0.2
        batch = utils.Transition(names, names, reward, terminated, truncated, -names)
        batch = tf.nest.map_structure(tf.constant, batch)
        steps = windows.steps(batch, {}, 0.5, tf.ones(16))

        expected = []
        for start, column in np.ndindex(length, 16):
            total, discount = 0.0, 1.0
            for row in range(burn_in + start, burn_in + start + n_step):
                total += discount * reward[row, column]
                discount *= 0.5 * (not terminated[row, column])
                if terminated[row, column] or truncated[row, column]:
                    break
            first = names[burn_in + start, column]
            expected.append([first, total, discount, -names[row, column]])
        got = steps.observation, steps.reward, steps.discount, steps.next_observation
        self.assertAllClose(np.transpose(got), expected)
