"""Policy-gradient losses and importance ratios."""

import math

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from sestet import ops
from sestet.utils import SestetError

tfd = tfp.distributions


class LossesTest(tf.test.TestCase):
    def test_means_divide_by_the_element_count(self):
        logits, weights = tf.zeros([2, 2]), [1.0, 0.0]
        loss = ops.policy_gradient_loss(logits, [0, 1], [3.0, 5.0], weights)
        self.assertAllClose(loss, 3 * math.log(2) / 2)
        self.assertAllClose(ops.entropy_loss(logits, weights), -math.log(2) / 2)

    def test_masked_actions_cause_no_nan(self):
        logits = tf.Variable([[0.0, 0.0, -math.inf]] * 2)
        with tf.GradientTape() as tape:
            loss = ops.policy_gradient_loss(logits, [0, 2], [2.0, 1.0], [1.0, 0.0])
            loss += ops.entropy_loss(logits, [1.0, 0.0])
        self.assertAllClose(loss, math.log(2) / 2)
        self.assertAllClose(tape.gradient(loss, logits), [[-0.5, 0.5, 0], [0, 0, 0]])

    def test_the_surrogate_gains_nothing_beyond_the_clip(self):
        ratio = tf.Variable([2.0, 2.0, 0.5, 0.5])
        with tf.GradientTape() as tape:
            loss = ops.clipped_surrogate_pg_loss(ratio, [1.0, -1.0, 1.0, -1.0], 0.2)
        self.assertAllClose(loss, -(1.2 - 2 + 0.5 - 0.8) / 4)
        self.assertAllClose(tape.gradient(loss, ratio), [0, 0.25, -0.25, 0])

    def test_dpg_clips_each_element(self):
        action = tf.Variable([0.5, 1e9])
        for limit, slope in [(None, [3, 4]), (1.0, [1, 1]), (3.5, [3, 3.5])]:
            with tf.GradientTape() as tape:
                loss = ops.dpg_loss(action, [3.0, 4.0], limit)
            self.assertAllClose(loss, 0.5 * np.square(slope))
            self.assertAllClose(-tape.gradient(loss, action), slope)


class ImportanceRatioTest(tf.test.TestCase):
    def setUp(self):
        super().setUp()
        self.logits = tf.Variable(np.log([[0.25, 0.75]] * 2), dtype=tf.float32)
        self.collect_logits = tf.Variable(tf.zeros([2, 2]))

    def ratios(self, *arguments, **keywords):
        current = tfd.Categorical(self.logits)
        collect = tfd.Categorical(self.collect_logits)
        return ops.action_importance_ratio(
            current, collect, tf.constant([0, 1]), *arguments, **keywords
        )

    def test_clipping_modes(self):
        self.assertAllClose(self.ratios("double_sided", 0.2), [[0.5, 1.5], [0.8, 1.2]])
        self.assertAllClose(self.ratios("capping", 0.2), [[0.5, 1.5], [0.5, 1.2]])
        self.assertAllClose(self.ratios("capping", 0.0)[1], [0.5, 1])
        with self.assertRaisesRegex(ValueError, "^clipping_mode.*'both'"):
            self.ratios("both", 0.2)

    def test_only_the_current_log_probability_is_clamped(self):
        ratio, _ = self.ratios("capping", 0.2, log_prob_clipping=0.5)
        self.assertAllClose(ratio, [2 * math.exp(-0.5), 1.5])

    def test_the_collecting_policy_is_constant(self):
        with tf.GradientTape() as tape:
            ratio, _ = self.ratios("capping", 0.2)
        current, collect = tape.gradient(ratio, [self.logits, self.collect_logits])
        self.assertAllClose(current, [[0.375, -0.375], [-0.375, 0.375]])
        self.assertIsNone(collect)

    def test_leaves_multiply(self):
        def policy(probs, mean):
            normal = tfd.Independent(tfd.Normal([[mean, mean]], 1.0), 1)
            return {"pick": tfd.Categorical(probs=[probs]), "push": (normal,)}

        action = {"pick": tf.constant([1]), "push": (tf.zeros([1, 2]),)}
        current, collect = policy([0.25, 0.75], 1.0), policy([0.5, 0.5], 0.0)
        ratio, _ = ops.action_importance_ratio(current, collect, action, "capping", 0)
        self.assertAllClose(ratio, [1.5 / math.e])
        with self.assertRaisesRegex(SestetError, "collect_action_distribution/push"):
            other = {"pick": collect["pick"]}
            ops.action_importance_ratio(current, other, action, "capping", 0)

    def test_check_numerics_says_what_is_not_finite(self):
        self.collect_logits.assign([[-200.0, 0.0]] * 2)
        self.assertEqual(self.ratios("capping", 0.2)[0][0], math.inf)
        checked = tf.function(lambda: self.ratios("capping", 0.2, check_numerics=True))
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "importance ratio"):
            checked()
        self.logits.assign([[math.nan, 0.0]] * 2)
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "log-probability"):
            self.ratios("capping", 0.2, check_numerics=True)
