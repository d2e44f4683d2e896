"""KL constraints, MPO and V-MPO."""

import math

import numpy as np
import tensorflow as tf

from sestet import ops
from tests.ops.cases import Draws


class ConstraintTest(tf.test.TestCase):
    def test_each_loss_trains_its_own_side(self):
        kl, alpha = tf.Variable(0.5), tf.Variable(2.0)
        with tf.GradientTape(persistent=True) as tape:
            losses = ops.kl_constraint_loss(
                kl, ops.LagrangePenalty(alpha, 0.1), tf.identity
            )
        self.assertAllClose(losses, [1.0, -0.8, 2.0])
        gradients = [
            tape.gradient(loss, [kl, alpha], unconnected_gradients="zero")
            for loss in losses[:2]
        ]
        self.assertAllClose(gradients, [[2.0, 0], [0, -0.4]])

    def test_per_dimension_losses_are_summed_after_projection(self):
        penalty = ops.LagrangePenalty([-1.0, 2.0], 0.5, per_dimension=True)
        kl_loss, alpha_loss, alpha = ops.kl_constraint_loss(
            [[1.0, 3.0]], penalty, tf.abs
        )
        self.assertAllClose([kl_loss, alpha_loss], [[7.0], [-5.5]])
        self.assertAllClose(alpha, [1.0, 2.0])

    def test_the_default_projection_is_positive_in_every_dtype(self):
        for dtype in (tf.float16, tf.bfloat16, tf.float32):
            kl = tf.ones([], dtype)
            self.assertGreater(
                ops.kl_constraint_loss(kl, ops.LagrangePenalty(-1, 0))[2], 0
            )


class PolicyLossTest(tf.test.TestCase):
    def test_the_duals_slope_is_the_bound_minus_the_weights_kl(self):
        values, temperature = Draws(0).normal(8), tf.Variable(0.7)
        for loss in (ops.mpo_loss, ops.vmpo_loss):
            with tf.GradientTape() as tape:
                _, parts = loss(
                    values, values, ops.LagrangePenalty(temperature, 0.1), []
                )
            weights = parts.normalized_weights[parts.normalized_weights > 0].numpy()
            kl = weights @ np.log(weights * parts.num_samples)
            slope = tape.gradient(parts.temperature_loss, temperature)
            self.assertAllClose(slope, 0.1 - kl)
            self.assertAllEqual(parts.kl_loss, tf.zeros_like(parts.policy_loss))

    def test_vmpo_weighs_the_top_half(self):
        advantages = [0.0, math.log(3), -1.0, -2.0]
        _, parts = ops.vmpo_loss(
            [-1.0] * 4, advantages, ops.LagrangePenalty(1, 0.1), []
        )
        self.assertAllClose(parts.normalized_weights, [0.25, 0.75, 0, 0])
        self.assertAllClose(parts.policy_loss, [1, 3, 0, 0])
        self.assertAllClose(parts.temperature_loss, 0.1 + math.log(2))
        self.assertAllClose(parts.num_samples, 2)

    def test_a_cold_temperature_picks_the_best_sample(self):
        values, cold = [-300.0, -200.0, -400.0, -500.0], ops.LagrangePenalty(0.0, 0.1)
        for dtype in (np.float16, np.float32):
            for loss in (ops.mpo_loss, ops.vmpo_loss):
                _, parts = loss(-np.ones(4, dtype), values, cold, [])
                self.assertAllClose(parts.normalized_weights, [0, 1, 0, 0])
                self.assertAllClose(parts.temperature_loss, -200)

    def test_left_out_steps_do_not_swamp_negative_advantages(self):
        _, parts = ops.vmpo_loss(
            [-1.0, -1.0],
            [5.0, -500.0],
            ops.LagrangePenalty(1.0, 0.1),
            [],
            restarting_weights=[0, 1],
        )
        self.assertAllClose(parts.normalized_weights, [0, 1])

    def test_a_nan_advantage_shows_in_the_loss(self):
        advantages = [1.0, math.nan, 2.0, 3.0]
        loss, _ = ops.vmpo_loss([-1.0] * 4, advantages, ops.LagrangePenalty(1, 0.1), [])
        self.assertTrue(np.isnan(tf.reduce_mean(loss)))
