import numpy as np
import tensorflow as tf

from sestet import utils
from sestet.utils import seeds

N = 200_000


class SeedsTest(tf.test.TestCase):
    def test_draws_are_the_same_eagerly_and_under_xla(self):
        def draw(seed):
            seed = utils.split_seed(utils.fold_seed(seed, 3))[1]
            return utils.random_uniform(seed, [50]), utils.random_integers(
                seed, [50], 7
            )

        seed = tf.constant([1, -2])
        for a, b in zip(
            draw(seed), tf.function(draw, jit_compile=True)(seed), strict=True
        ):
            self.assertAllEqual(a, b)

    def test_draws_follow_their_distributions(self):
        normal = utils.random_normal(0, [N]).numpy()
        moments = [np.mean(normal**power) for power in (1, 2, 3, 4)]
        self.assertAllClose(moments, [0, 1, 0, 3], atol=0.07)
        self.assertAllClose(moments[:2], [0, 1], atol=0.01)
        counts = np.bincount(utils.random_integers(1, [N], 5))
        self.assertAllClose(counts / N, [0.2] * 5, atol=0.004)
        logits = tf.tile(tf.math.log([[0.1, 0.0, 0.6, 0.3]]), [N, 1])
        counts = np.bincount(seeds.random_categorical(2, logits))
        self.assertAllClose(counts / N, [0.1, 0.0, 0.6, 0.3], atol=0.004)
        self.assertEqual(counts[1], 0)

    def test_neighbouring_seeds_and_positions_are_uncorrelated(self):
        related = [0, 1, 2**32, [1, 1], *utils.split_seed(0, 3)]
        draws = [utils.random_uniform(seed, [N]).numpy() for seed in related]
        draws += [np.roll(draws[0], shift) for shift in (1, 2, 8)]
        self.assertAllClose(np.corrcoef(draws), np.eye(len(draws)), atol=0.01)

    def test_folded_seeds_do_not_repeat(self):
        folded = utils.fold_seed(5, tf.range(N)).numpy()
        self.assertLen(np.unique(folded, axis=0), N)

    def test_a_float_seed_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "seed must be"):
            utils.split_seed(0.5)
