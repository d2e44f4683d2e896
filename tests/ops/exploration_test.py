"""Exploration noise."""

import numpy as np
import tensorflow as tf

from sestet import ops


class NoiseTest(tf.test.TestCase):
    def test_gaussian_noise_has_each_dimensions_deviation(self):
        action = tf.fill([20_000, 2], 3.0)
        noisy = ops.add_gaussian_noise(0, action, [0.5, 1.0]).numpy()
        self.assertAllClose(noisy.mean(0), [3, 3], atol=0.025)
        self.assertAllClose(np.cov(noisy.T), [[0.25, 0], [0, 1]], atol=0.03)
        self.assertAllEqual(noisy, ops.add_gaussian_noise(0, action, [0.5, 1.0]))
        self.assertNotAllClose(noisy, ops.add_gaussian_noise(1, action, [0.5, 1.0]))

    def test_ornstein_uhlenbeck_noise_settles_to_its_stationary_law(self):
        noise = zeros = tf.zeros([20_000])
        for step in range(20):
            previous = noise
            noise = ops.add_ornstein_uhlenbeck_noise(step, zeros, noise, 0.4, 0.8)
        # The variance is 0.8^2 / (1 - 0.6^2), and the correlation is 0.6.
        self.assertAllClose(np.cov(previous, noise), [[1, 0.6], [0.6, 1]], atol=0.03)
