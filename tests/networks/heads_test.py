import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized
from gymnasium import spaces

from sestet import networks, utils
from sestet.networks.actions import ActionCodec
from sestet.networks.layers import initializers

tfd = tfp.distributions
KINDS = ("normal", "squashed_normal", "beta")


def random_space(rng):
    """A nest of action spaces with random shapes, dtypes, offsets and bounds."""
    shape = tuple(rng.integers(1, 3, rng.integers(3)))
    low = rng.normal(0, 5, shape)
    high = low + rng.choice([0.0, 0.2, 7.0, np.inf], shape)
    dtype = [np.float16, np.float32, np.float64][rng.integers(3)]
    counts = rng.integers(1, 5, (2, 2))
    return spaces.Dict(
        real=spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype),
        whole=spaces.Tuple(
            [
                spaces.Box(-3, int(rng.choice([1, 300])), shape, np.int16),
                spaces.Discrete(3, start=int(rng.integers(-4, 4))),
                spaces.MultiDiscrete(counts, start=rng.integers(-4, 4, (2, 2))),
                spaces.MultiBinary(2),
            ]
        ),
    )


class DistributionHeadTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.product(kind=KINDS, seed=(0, 1, 2, 3))
    def test_actions_are_members_of_any_space(self, kind, seed):
        space = random_space(np.random.default_rng(seed))
        with initializers.seeded(seed):
            head = networks.DistributionHead(space, kind, state_dependent_scale=True)
            policy = head(300 * utils.random_normal(seed, [40, 4]))
        sample = head.sample(policy, seed)
        log_probs = utils.compute_log_probability(policy, sample)
        self.assertEqual(log_probs.shape, (40,))
        self.assertTrue(np.isfinite([log_probs, head.entropy(policy)]).all())
        actions = tf.nest.map_structure(np.asarray, head.to_action(sample))
        for row in range(40):
            action = tf.nest.map_structure(
                lambda x, row=row: np.asarray(x[row]), actions
            )
            self.assertTrue(space.contains(action), action)

    def test_masks_of_entries_are_concatenated(self):
        head = networks.DistributionHead(spaces.MultiDiscrete([3, 2], start=[-1, 5]))
        mask = tf.tile([[0, 2, 1, 0, 1]], [400, 1])
        policy = head(tf.zeros([400, 1]), {"action_mask": mask})
        actions = head.to_action(head.sample(policy, 0)).numpy()
        self.assertAllEqual(np.unique(actions, axis=0), [[0, 6], [1, 6]])
        self.assertAllClose(head.entropy(policy)[0], np.log(2))
        self.assertAllClose(
            tf.exp(head.choice_log_probs(policy)[0]), [0, 0, 0, 0.5, 0, 0.5]
        )

    def test_squashed_density_and_entropy_match_tfp(self):
        head = networks.DistributionHead(
            spaces.Box(-3, 5, (2,)), "squashed_normal", 0.7
        )
        policy = head(tf.zeros([50_000, 1]))
        sample = head.sample(policy, 0)
        log_probs = head.continuous_log_prob(policy, sample)
        expected = tfp.bijectors.Tanh()(policy).log_prob(tf.tanh(sample))
        self.assertAllClose(log_probs, expected, atol=1e-3)
        self.assertAllClose(head.entropy(policy)[0], -np.mean(log_probs), atol=0.01)
        self.assertAllClose(head.to_action(sample), 1 + 4 * tf.tanh(sample))

    def test_choices_and_codes_convert_both_ways(self):
        space = spaces.Tuple(
            [
                spaces.MultiDiscrete([3, 2]),
                spaces.Box(0, 4, ()),
                spaces.Discrete(2, start=7),
            ]
        )
        codec = ActionCodec(utils.spec_from_space(space))
        vector = tf.linspace(-1.0, 1.0, 12)[:, None]
        action = codec.decode(codec.from_parts(vector, tf.range(12)))
        self.assertAllClose([x[11] for x in action], [[2, 1], 4.0, 8])
        self.assertAllEqual(codec.choice(codec.encode(action)), range(12))
        self.assertAllClose(codec.vector(codec.encode(action)), vector)


class CriticsTest(tf.test.TestCase):
    def test_duelling_values_average_to_the_state_value(self):
        head, features = networks.QHead(3, dueling=True), utils.random_normal(0, [4, 2])
        values = head(features)
        bias, weights = head.trainable_variables
        self.assertAllClose(
            tf.reduce_mean(values, 1), (features @ weights + bias)[:, 0]
        )
