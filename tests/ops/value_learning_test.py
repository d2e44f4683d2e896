"""One-step errors and distributional losses."""

import math

import numpy as np
import tensorflow as tf

from sestet import ops
from tests.ops.cases import Draws

ATOMS = np.linspace(-5, 5, 11, dtype=np.float32)


class ScalarTest(tf.test.TestCase):
    def test_each_rule_picks_its_own_next_value(self):
        step, q_t = ([1.0, 2.0], 1, 3.0, 0.5), [4.0, 8.0]
        self.assertAllClose(ops.td_learning(2.0, 3.0, 0.5, 4.0), 3)
        self.assertAllClose(ops.sarsa(*step, q_t, 0), 3)
        self.assertAllClose(ops.expected_sarsa(*step, q_t, [0.5, 0.5]), 4)
        self.assertAllClose(ops.q_learning(*step, q_t), 5)
        self.assertAllClose(ops.double_q_learning(*step, q_t, [0.0, -1e9]), 3)

    def test_masked_values_cause_no_nan(self):
        masked, empty = [4.0, -math.inf], [-math.inf, -math.inf]
        self.assertAllClose(ops.expected_sarsa(masked, 0, 3.0, 0.5, masked, [1, 0]), 1)
        self.assertAllClose(ops.q_learning(masked, 0, 3.0, 0.5, masked), 1)
        self.assertAllClose(ops.q_learning(masked, 0, 3.0, 0.0, empty), -1)

    def test_a_nan_that_counts_is_not_hidden(self):
        self.assertTrue(np.isnan(ops.td_learning(0.0, 0.0, 0.5, math.nan)))

    def test_expectile_loss(self):
        self.assertAllClose(ops.expectile_loss([-2, 0, 3], 0.75), [1, 0, 6.75])

    def test_huber_loss(self):
        self.assertAllClose(ops.huber_loss([-4, -1, 0, 2], 2.0), [6, 0.5, 0, 2])


class DistributionalTest(tf.test.TestCase):
    def test_terminal_rewards_put_all_mass_on_one_atom(self):
        logits = tf.Variable(tf.zeros([3, 1, 11]))
        with tf.GradientTape() as tape:
            loss = ops.categorical_q_learning(
                ATOMS,
                logits,
                [0, 0, 0],
                [0, 2, 9],
                [0, 0, 0],
                ATOMS,
                tf.ones([3, 1, 11]),
            )
        # The gradient of a cross-entropy is the prediction minus the target.
        target = 1 / 11 - tape.gradient(loss, logits)[:, 0]
        self.assertAllClose(target, np.equal.outer([0, 2, 5], ATOMS))

    def test_projection_keeps_mass_and_mean(self):
        draw = Draws(0)
        z_p, probs = draw.uniform(50, 6, low=-5, high=5), draw.probs(50, 6)
        z_q = np.float32([-5, -4.5, -1, 0, 3, 5])
        projected = ops.categorical_l2_project(z_p, probs, z_q).numpy()
        self.assertAllGreaterEqual(projected, 0)
        self.assertAllClose(projected.sum(-1), np.ones(50))
        self.assertAllClose(projected @ z_q, (z_p * probs).sum(-1), atol=1e-5)

    def test_each_row_may_have_its_own_atoms(self):
        projected = ops.categorical_l2_project([1.0], [[1.0], [1.0]], [[0, 2], [0, 4]])
        self.assertAllClose(projected, [[0.5, 0.5], [0.75, 0.25]])

    def test_double_equals_plain_when_the_selector_is_the_mean(self):
        draw = Draws(1)
        logits_t = draw.normal(20, 3, 11)
        arguments = (
            *(ATOMS, draw.normal(20, 3, 11), draw.actions(20)),
            *(draw.normal(20), draw.discounts(20), ATOMS, logits_t),
        )
        means = tf.nn.softmax(logits_t).numpy() @ ATOMS
        plain = ops.categorical_q_learning(*arguments)
        self.assertAllClose(ops.categorical_double_q_learning(*arguments, means), plain)
        self.assertNotAllClose(
            ops.categorical_double_q_learning(*arguments, -means), plain
        )

    def test_quantile_errors_are_weighed_by_their_side(self):
        zeros = [[0.0], [0.0]]
        loss = ops.quantile_q_learning(
            [[0.0], [3.0]], [0.25, 0.75], 0, 1.0, 0.0, zeros, zeros
        )
        self.assertAllClose(loss, 0.25 * 1 + (1 - 0.75) * 2)
