"""Value transforms."""

import numpy as np
import tensorflow as tf

from sestet import ops
from tests.ops.cases import Draws


class TransformsTest(tf.test.TestCase):
    def test_signed_hyperbolic(self):
        self.assertAllClose(ops.signed_hyperbolic([-8, 0, 3], 0.5), [-6, 0, 2.5])

    def test_parabolic_inverts_hyperbolic_at_every_scale(self):
        x = np.float32([sign * 10.0**k for sign in (-1, 1) for k in range(-8, 9)])
        for eps in (0.0, 1e-3, 0.1):
            restored = ops.signed_parabolic(ops.signed_hyperbolic(x, eps), eps)
            self.assertAllClose(restored, x, rtol=1e-6, atol=0)

    def test_two_hot_shares_a_value_between_its_neighbours(self):
        probs = ops.transform_to_2hot([-7.0, 0.25, 1.0, 7.0], 0, 2, 3)
        expected = [[1, 0, 0], [0.75, 0.25, 0], [0, 1, 0], [0, 0, 1]]
        self.assertAllClose(probs, expected, atol=1e-5)

    def test_two_hot_round_trip(self):
        x = Draws(0).uniform(10, 10, low=-3, high=7)
        probs = ops.transform_to_2hot(x, -3, 7, 31)
        self.assertAllClose(tf.reduce_sum(probs, -1), np.ones([10, 10]))
        self.assertAllClose(ops.transform_from_2hot(probs, -3, 7, 31), x, atol=2e-5)

    def test_slopes_at_zero(self):
        for function, slope in (
            (ops.signed_hyperbolic, 0.6),
            (ops.signed_parabolic, 1 / 0.6),
        ):
            x = tf.Variable(0.0)
            with tf.GradientTape() as tape:
                y = function(x, 0.1)
            self.assertAllClose(tape.gradient(y, x), slope)
