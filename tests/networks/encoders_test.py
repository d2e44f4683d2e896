import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import networks, utils
from sestet.networks.encoders.preprocessing import Preprocessor


class NormalizerTest(tf.test.TestCase):
    def test_statistics_equal_those_of_all_the_data(self):
        data = np.random.default_rng(0).normal([1000, -3], [0.1, 5], (90, 2))
        normalizer = networks.Normalizer([2])
        for part in (data[:1], data[1:30], data[30:].reshape(6, 10, 2)):
            normalizer.update(part)
        self.assertAllClose(normalizer.mean, data.mean(0))
        self.assertAllClose(normalizer.variance, data.var(0), rtol=1e-3)
        expected = (data - data.mean(0)) / data.std(0)
        self.assertAllClose(normalizer(np.float32(data)), expected, atol=5e-3)

    def test_a_batch_with_nan_changes_nothing(self):
        normalizer = networks.Normalizer()
        normalizer.update([1.0, 3.0])
        normalizer.update([5.0, np.nan])
        self.assertAllClose(
            [normalizer.count, normalizer.mean, normalizer.variance], [2, 2, 1]
        )


class EncoderTest(parameterized.TestCase, tf.test.TestCase):
    def test_only_continuous_leaves_are_normalised(self):
        space = spaces.Dict(
            action_mask=spaces.Box(0, 1, (2,)),
            flag=spaces.MultiDiscrete([2, 3], start=[5, -1]),
            x=spaces.Box(-9, 9, (), np.float64),
        )
        batch = {
            "action_mask": [[1, 0], [1, 1]],
            "flag": [[5, 1], [6, -1]],
            "x": [2.0, 6.0],
        }
        encoder = networks.Encoder(space)
        encoder.update(
            tf.nest.map_structure(
                np.array, {k: tf.constant(v) for k, v in batch.items()}
            )
        )
        expected = [[1, 0, 1, 0, 0, 0, 1, -1], [1, 1, 0, 1, 1, 0, 0, 1]]
        self.assertAllClose(encoder(batch), expected)

    @parameterized.parameters(
        ((12, 10, 3), (0, 1, 2)),
        ((3, 12, 10), (1, 2, 0)),
        ((4, 12, 10, 3), (1, 2, 0, 3)),
        ((4, 3, 12, 10), (2, 3, 0, 1)),
        ((12, 10), (0, 1)),
    )
    def test_images_become_channels_last_in_the_unit_range(self, shape, order):
        image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        preprocessor = Preprocessor(utils.Spec(shape, "uint8"))
        preprocessor.update(image[None])
        expected = image.transpose(order).reshape(1, 12, 10, -1) / 255
        self.assertAllClose(preprocessor(tf.constant(image[None])), expected)

    def test_atari_frames_get_the_standard_network(self):
        encoder = networks.Encoder(utils.Spec([4, 84, 84], "uint8"))
        self.assertEqual(encoder(np.zeros([2, 4, 84, 84], np.uint8)).shape, (2, 512))
        self.assertEqual(
            sum(np.prod(v.shape) for v in encoder.trainable_variables), 1_684_128
        )

    def test_a_users_network_must_return_a_matrix(self):
        encoder = networks.Encoder(utils.Spec([2, 3]), snt.Linear(4))
        with self.assertRaisesRegex(utils.SestetError, r"\[N, F\].*\(1, 2, 4\)"):
            encoder(tf.zeros([1, 2, 3]))

    @parameterized.parameters([(12, 8, 8)], [(8, 8, 12)])
    def test_a_square_pair_of_axes_is_height_and_width(self, shape):
        images = Preprocessor(utils.Spec(shape, tf.uint8))(tf.zeros([1, *shape]))
        self.assertEqual(images.shape, (1, 8, 8, 12))
