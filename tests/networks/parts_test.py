"""The encoders, torsos and the attention core that a user can choose."""

import gin
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, networks, testing, utils
from sestet.networks.encoders import convolutions
from sestet.networks.layers import initializers
from sestet.testing.rollouts import collect
from sestet.utils import nests
from tests.agents import support
from tests.agents.support import arrays, batch_for, make, moved, update

SET = {"items": utils.Spec([4, 2]), "item_mask": utils.Spec([4], tf.bool)}
BOARD = utils.Spec([7, 7, 3], tf.uint8)
SCREEN = utils.Spec([36, 40, 2], tf.uint8)
RANDOM = np.random.default_rng(0)
ITEMS = {
    "items": RANDOM.normal(size=(2, 6, 4, 2)).astype(np.float32),
    "item_mask": RANDOM.uniform(size=(2, 6, 4)) < 0.7,
}
BOARDS = RANDOM.integers(0, 9, (2, 6, 7, 7, 3), np.uint8)
VECTORS = RANDOM.normal(size=(2, 6, 2)).astype(np.float32)
SCREENS = RANDOM.integers(0, 256, (2, 6, 36, 40, 2), np.uint8)


class GinTest(support.TestCase):
    @parameterized.parameters(
        ("critic", "LayerNormMLP", "hidden_sizes = (5, 9)", support.VECTOR, VECTORS),
        ("actor", "ResidualMLP", "size = 9", support.VECTOR, VECTORS),
        ("encoder", "ConvEncoder", "size = 9", SCREEN, SCREENS),
        ("encoder", "GridEncoder", "size = 9", BOARD, BOARDS),
        ("encoder", "ResidualConvEncoder", "size = 9", BOARD, BOARDS),
        ("encoder", "SetEncoder", "size = 9", SET, ITEMS),
        ("recurrent", "GTrXL", "size = 9", support.VECTOR, VECTORS),
    )
    def test_each_is_chosen_by_name_and_learns(self, role, name, size, spec, rows):
        self.addCleanup(gin.clear_config)
        gin.parse_config([f"A2C.{role} = @{name}()", f"{name}.{size}"])
        agent = make(agents.A2C, None, spec)
        weights = getattr(agent, role).trainable_variables
        self.assertIn(9, [v.shape[-1] for v in weights])
        before = arrays(weights)
        update(agent, batch_for(agent, 2, observation=rows, next_observation=rows))
        self.assertNotIn(False, moved(before, weights))

    def test_an_encoder_with_nothing_to_encode_says_what_it_needs(self):
        with self.assertRaisesRegex(utils.SestetError, "GridEncoder needs.*an image"):
            make(agents.A2C, encoder=networks.GridEncoder())


class GridTest(tf.test.TestCase):
    def test_its_matrix_product_is_a_convolution(self):
        layer = convolutions.GridNet(5).convolution
        images = np.float32(np.random.default_rng(1).normal(size=(2, 4, 7, 3)))
        got = layer(tf.constant(images))
        self.assertAllClose(got, tf.nn.conv2d(images, layer.w, 1, "SAME"), atol=1e-5)


class ConvEncoderTest(support.TestCase):
    IMAGES = tf.constant(SCREENS[0] / 255, tf.float32)

    def test_it_has_the_layers_that_it_is_given(self):
        encoder = networks.ConvEncoder([(3, 4, 2), (5, 3, 3)], 7)
        self.assertEqual(encoder(self.IMAGES).shape, (6, 7))
        shapes = [v.shape for v in encoder.trainable_variables if v.shape.rank > 1]
        self.assertCountEqual(shapes, [[4, 4, 2, 3], [3, 3, 3, 5], [5 * 6 * 5, 7]])

    @parameterized.parameters(True, False)
    def test_standardising_hides_brightness_and_contrast(self, standardize):
        with initializers.seeded(0):
            encoder = networks.ConvEncoder(standardize=standardize)
            change = encoder(self.IMAGES) - encoder(0.3 + self.IMAGES / 2)
        self.assertEqual(np.abs(change).max() < 1e-3, standardize)

    def test_a_blank_screen_has_finite_features(self):
        features = networks.ConvEncoder()(tf.ones_like(self.IMAGES))
        self.assertAllClose(features, np.zeros([6, 256]))

    def test_it_says_how_large_an_image_must_be(self):
        with self.assertRaisesRegex(utils.SestetError, "36 pixels a side; got 35 x 40"):
            networks.ConvEncoder()(self.IMAGES[:, 1:])

    @parameterized.parameters(
        *({"layers": x} for x in (16, (16, 8, 4), [(16, 8)], [(16, 8, 0)], ["abc"]))
    )
    def test_it_refuses_other_forms_of_layers(self, layers):
        with self.assertRaisesRegex(utils.SestetError, "ConvEncoder.layers must be"):
            networks.ConvEncoder(layers)


class TorsoTest(tf.test.TestCase):
    def test_layer_norm_hides_the_scale_of_the_input(self):
        network = networks.LayerNormMLP([16], tf.identity)
        outputs = network(VECTORS[0])
        self.assertAllClose(network(100 * VECTORS[0]), outputs, atol=0.01)
        self.assertAllClose(np.std(outputs, 1), np.ones(6), atol=0.01)

    def test_impalas_network_has_its_fifteen_convolutions(self):
        encoder = networks.ResidualConvEncoder()
        self.assertEqual(encoder(tf.zeros([1, 64, 64, 3])).shape, (1, 256))
        shapes = [v.shape for v in encoder.trainable_variables]
        self.assertLen([x for x in shapes if x.rank == 4], 15)
        self.assertIn([8 * 8 * 32, 256], shapes)


class SetTest(tf.test.TestCase):
    def features(self, items, mask, encoder=networks.SetEncoder):
        with initializers.seeded(0):
            spec = {
                "items": utils.Spec(np.shape(items)),
                "item_mask": utils.Spec([len(mask)], tf.bool),
            }
            network = networks.Encoder(spec, encoder and encoder())
            return network({"items": np.float32([items]), "item_mask": [mask]})

    def test_neither_order_nor_padding_matters(self):
        a, b = [1, 2], [-3, 0.5]
        expected = self.features([a, b], [True, True])
        padded = [b, [np.nan, 9], a, [4, 4]], [True, False, True, False]
        self.assertAllClose(self.features(*padded), expected)
        self.assertNotAllClose(self.features([a, b], [True, False]), expected)
        self.assertNotAllClose(self.features([a, b, a, b], [True] * 4), expected)

    def test_the_default_sees_order_but_no_padding(self):
        a, b, mask = [1, 2], [-3, 0.5], [True, True, False]
        first, padded, swapped = (
            self.features(x, mask, None) for x in ([a, b, a], [a, b, b], [b, a, a])
        )
        self.assertAllEqual(first, padded)
        self.assertNotAllClose(first, swapped)

    def test_an_empty_set_has_features_of_zero(self):
        self.assertAllEqual(self.features([[1, 2]], [False]), np.zeros([1, 129]))

    def test_statistics_leave_out_the_padding(self):
        encoder = networks.Encoder(SET)
        encoder.update(ITEMS)
        (mean,) = (v for v in encoder.variables if "mean" in v.name)
        self.assertAllClose(mean, ITEMS["items"][ITEMS["item_mask"]].mean(0))


class AttentionTest(tf.test.TestCase):
    def test_each_layer_reaches_back_exactly_its_steps(self):
        core, inputs = networks.GTrXL(8, steps=3, layers=2), tf.ones([9, 1, 2])
        with initializers.seeded(0), tf.GradientTape() as tape:
            tape.watch(inputs)
            done = np.zeros([9, 1], bool)
            last = networks.unroll(core, inputs, core.initial_state(1), done)[0][-1]
        reached = np.any(tape.gradient(last, inputs), (1, 2))
        self.assertAllEqual(reached, [False] * 2 + [True] * 7)

    def test_a_replayed_window_is_seen_as_it_was_when_acting(self):
        env, seen = testing.Probes(8), []
        spec = env.observation_spec
        agent = make(agents.DQN, None, spec, recurrent=networks.GTrXL(8, 2))

        def act(observation, state, seed):
            seen.append((agent.trunk(observation, state)[0], state))
            return agent.act(observation, state, seed)

        batch = nests.index(collect(agent, env, 7, act=act)[0], np.s_[2:])
        features, _ = agent.trunk.unroll(batch, seen[2][1])
        self.assertAllClose(features, [x for x, _ in seen[2:]], atol=1e-5)
