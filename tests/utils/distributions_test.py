import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized

from sestet import utils

tfd, tfb = tfp.distributions, tfp.bijectors


def normal(mean, shape=(3,)):
    return tfd.Normal(tf.fill(shape, float(mean)), 1.0)


class NestedDistributionsTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.parameters(((3,),), ((3, 1),))
    def test_kl_sums_over_leaves_of_any_shape(self, shape):
        p = [normal(0), [normal(-1, shape), normal(1)]]
        q = [normal(1), [normal(1, shape), normal(0)]]
        self.assertAllClose(utils.nested_kl_divergence(p, q), 9.0)
        self.assertAllClose(utils.nested_kl_divergence(p, q, outer_dims=[0]), [3.0] * 3)

    def test_kl_of_nests_that_differ_names_the_path(self):
        with self.assertRaisesRegex(utils.SestetError, "q/a/1 is missing"):
            utils.nested_kl_divergence({"a": [normal(0)] * 2}, {"a": [normal(0)]})

    @parameterized.parameters(np.int32, np.int64, np.float32)
    def test_categorical_log_probability(self, dtype):
        rows = tfd.Categorical(probs=[[0.25, 0.75], [0.5, 0.5], [0.75, 0.25]])
        got = utils.compute_log_probability(rows, np.zeros(3, dtype))
        self.assertAllClose(got, [-1.386294, -0.693147, -0.287682])
        row = tfd.Categorical(probs=[0.25, 0.75])
        got = utils.compute_log_probability(row, np.ones((2, 3), dtype))
        self.assertAllClose(got, np.full((2, 3), -0.287682))

    def test_log_probability_and_entropy_sum_over_leaves(self):
        nest = {
            "a": tfd.Independent(normal(0, (2, 3)), 1),
            "b": tfd.Independent(tfd.Categorical(tf.zeros([2, 2, 4])), 1),
        }
        actions = {"a": tf.ones([2, 3]), "b": tf.zeros([2, 2], tf.int32)}
        unit = 0.5 * np.log(2 * np.pi) + 0.5
        total = [3 * unit + 2 * np.log(4)] * 2
        self.assertAllClose(-utils.compute_log_probability(nest, actions), total)
        self.assertAllClose(utils.nested_entropy(nest), total)

    def test_batch_shapes_are_never_broadcast(self):
        nest = [normal(0, (3,)), normal(0, (3, 1))]
        with self.assertRaisesRegex(utils.SestetError, "distributions/1"):
            utils.compute_log_probability(nest, [tf.zeros([3]), tf.zeros([3, 1])])
        with self.assertRaisesRegex(utils.SestetError, "distributions/1"):
            utils.nested_entropy(nest)
        with self.assertRaisesRegex(utils.SestetError, "actions"):
            utils.compute_log_probability(nest[0], tf.zeros([3, 1]))

    def test_samples_and_modes(self):
        size = (20_000,)
        squashed = tfb.Tanh()(normal(1, size))
        nest = (normal(2, size), normal(2, size), squashed)
        first, second, _ = utils.nested_sample(nest, 0)
        self.assertAllClose([np.mean(first), np.std(first)], [2, 1], atol=0.03)
        self.assertLess(abs(np.corrcoef(first, second)[0, 1]), 0.03)
        self.assertAllClose([x[0] for x in utils.nested_mode(nest)], [2, 2, np.tanh(1)])

    def test_a_value_that_a_categorical_lacks_has_no_probability(self):
        coin = tfd.Categorical(probs=[0.5, 0.5])
        self.assertAllClose(
            tf.exp(
                utils.compute_log_probability(coin, np.array([1, -1, 2, 0.9, np.nan]))
            ),
            [0.5, 0, 0, 0, 0],
        )


def policies(x):
    """Several kinds of distribution, with the batch shape of x[..., 0]."""
    base = tfd.Independent(tfd.Normal(x, tf.constant([0.5, 1.0, 2.0])), 1)
    chain = tfb.Chain(
        [tfb.Shift(tf.constant([1.0, 2.0, 3.0])), tfb.Scale(2.0), tfb.Tanh()]
    )
    return {
        "independent": base,
        "transformed": tfd.TransformedDistribution(base, chain),
        "rest": (
            tfd.Categorical(tf.where([True, False, True], x, -1e9)),
            tfd.Masked(tfd.Normal(x[..., 0], 1.0), x[..., 1] > 0),
            tfd.Beta(1 + x[..., 0] ** 2, 2.0),
            tfd.MultivariateNormalDiag(x, tf.exp(x)),
        ),
    }


class DistributionSpecTest(tf.test.TestCase):
    def test_stored_rows_rebuild_the_same_distributions(self):
        x = utils.random_normal(0, [2, 5, 3])
        specs = tf.nest.map_structure(utils.DistributionSpec, policies(x[0]))
        rows = [utils.distribution_parameters(policies(row)) for row in x]
        stored = tf.nest.map_structure(lambda *leaves: tf.stack(leaves), *rows)
        for leaf in tf.nest.flatten(stored):
            self.assertEqual(leaf.shape[:2], (2, 5))
        sample = utils.nested_sample(policies(x), 1)

        @tf.function
        def log_probability(stored):
            rebuilt = utils.nested_distributions_from_specs(specs, stored)
            return utils.compute_log_probability(rebuilt, sample)

        expected = utils.compute_log_probability(policies(x), sample)
        self.assertAllClose(log_probability(stored), expected, atol=1e-3)

    def test_wrong_parameters_are_named(self):
        spec = {"a": utils.DistributionSpec(tfd.Categorical(tf.zeros([2, 3])))}
        with self.assertRaisesRegex(utils.SestetError, r"parameters/a/logits.*\(3,\)"):
            utils.nested_distributions_from_specs(
                spec, {"a": {"logits": tf.zeros([2, 4])}}
            )

    def test_arrays_and_lists_are_parameters_too(self):
        spec = utils.DistributionSpec(tfd.Normal(np.zeros(2, np.float32), [1, 1]))
        other = tfd.Normal(np.float32([5, 6]), [2, 3])
        rebuilt = spec.build(utils.distribution_parameters(other))
        self.assertAllClose([rebuilt.mean(), rebuilt.stddev()], [[5, 6], [2, 3]])
