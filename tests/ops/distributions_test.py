"""The softmax family."""

import math

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import ops
from tests import modes
from tests.agents.support import TestCase

POLICIES = [
    ("softmax", ops.softmax(0.5)),
    ("epsilon_greedy", ops.epsilon_greedy(0.3)),
    ("greedy", ops.greedy()),
]


class DistributionsTest(TestCase):
    def test_softmax_divides_by_the_temperature(self):
        policy, logits = ops.softmax(2.0), [0.0, 2 * math.log(3)]
        entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
        self.assertAllClose(policy.probs(logits), [0.25, 0.75])
        self.assertAllClose(policy.logprob(1, logits), math.log(0.75))
        self.assertAllClose(policy.entropy(logits), entropy)
        self.assertAllClose(policy.kl(logits, [0.0, 0.0]), math.log(2) - entropy)

    def test_epsilon_greedy_explores_allowed_actions_only(self):
        policy = ops.epsilon_greedy(0.2)
        self.assertAllClose(policy.probs([5, 1, 0], mask=[0, 1, 1]), [0, 0.9, 0.1])
        self.assertAllClose(policy.probs([-math.inf, 1, 0]), [0, 0.9, 0.1])

    def test_epsilon_may_be_a_variable_or_differ_by_row(self):
        epsilon = tf.Variable(0.0)
        policy = ops.epsilon_greedy(epsilon)
        probs = tf.function(lambda: policy.probs([1.0, 0.0]))
        self.assertAllClose(probs(), [1, 0])
        epsilon.assign(1.0)
        self.assertAllClose(probs(), [0.5, 0.5])
        by_row = ops.epsilon_greedy([0.0, 0.5]).probs([[1.0, 0.0], [1.0, 0.0]])
        self.assertAllClose(by_row, [[1, 0], [0.75, 0.25]])

    @parameterized.named_parameters(POLICIES)
    def test_masking_an_action_equals_removing_it(self, policy):
        def run(logits, mask=None):
            def call(x):
                return (
                    policy.entropy(x, mask=mask),
                    policy.logprob(1, x, mask=mask),
                    policy.kl(x, 2 * x, mask=mask),
                )

            return modes.eager(lambda: call, np.float32(logits))

        expected = run([0.5, 1.0])
        for got in (run([0.5, 1.0, 9.0], [2, 1, 0]), run([0.5, 1.0, -np.inf])):
            self.assertAllClose(got.outputs, expected.outputs)
            self.assertAllClose(got.input_gradients, [*expected.input_gradients, 0])

    @parameterized.named_parameters(POLICIES)
    def test_a_row_with_no_action_is_uniform(self, policy):
        self.assertAllClose(policy.probs([1.0, 2.0], mask=[False, False]), [0.5, 0.5])
        self.assertAllClose(policy.entropy([-math.inf, -math.inf]), math.log(2))

    def test_impossible_actions_give_infinities(self):
        policy, masked = ops.softmax(), [0.0, -math.inf]
        self.assertEqual(policy.logprob(1, masked), -math.inf)
        self.assertEqual(policy.kl([0.0, 0.0], masked), math.inf)
        self.assertAllClose(policy.kl(masked, [0.0, 0.0]), math.log(2))

    def test_extreme_logits_stay_accurate(self):
        self.assertAllClose(ops.softmax().entropy([1e9, 1e9, -1e9]), math.log(2))
        self.assertAllClose(ops.softmax().logprob(0, [0.0, 500.0]), -500)

    @parameterized.named_parameters(POLICIES)
    def test_samples_follow_the_probabilities(self, policy):
        count = 20_000
        logits = tf.tile([[9.0, 1.0, 1.0, 0.5]], [count, 1])
        mask = tf.tile([[0, 1, 1, 1]], [count, 1])
        sample = policy.sample(3, logits, mask=mask)
        self.assertEqual(sample.dtype, tf.int32)
        shares = np.bincount(sample, minlength=4) / count
        self.assertEqual(shares[0], 0)
        self.assertAllClose(shares, policy.probs(logits, mask=mask)[0], atol=0.012)
        self.assertAllEqual(sample, policy.sample(3, logits, mask=mask))
        self.assertNotAllEqual(sample, policy.sample(4, logits, mask=mask))
