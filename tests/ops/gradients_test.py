"""`clip_gradient`."""

import tempfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import ops
from tests import modes


def gradient(function, x):
    x = tf.convert_to_tensor(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


class Clipper(tf.Module):
    def __init__(self):
        self.limit = tf.Variable(2.0, trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def fixed(self, x):
        return ops.clip_gradient(x, 2.0, 3.0) ** 2

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def adjustable(self, x):
        return ops.clip_gradient(x, -self.limit, self.limit) ** 2


class ClipGradientTest(parameterized.TestCase, modes.ModesTestCase):
    @parameterized.parameters((2, 3, [2, 3]), (1, 2, [1, 2]))
    def test_clips_the_inputs_gradient_only(self, low, high, expected):
        def call(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = ops.clip_gradient(x, low, high)
                z = tf.reduce_sum(y**2)
            return y, *tape.gradient(z, [y, x])

        x = tf.constant([0.5, 2.0])
        for run in (call, tf.function(call), tf.function(call, jit_compile=True)):
            self.assertAllEqual(run(x), [[0.5, 2], [1, 4], expected])

    def test_limits_and_dtypes_differ_within_one_graph(self):
        uses = [(tf.float32, 2, 3), (tf.float32, 1, 2), (tf.float64, 0, 1.5)]
        with tf.Graph().as_default() as graph, self.session(graph) as session:
            gradients = []
            for dtype, low, high in [*uses, (tf.float16, -1, 0.5)]:
                x = tf.constant([0.5, 2.0], dtype)
                y = ops.clip_gradient(x, low, high)
                gradients.append(tf.gradients(y**2, [y, x]))
            dz_dy, dz_dx = zip(*session.run(gradients), strict=True)
        self.assertAllEqual(dz_dy, [[1, 4]] * 4)
        self.assertAllEqual(dz_dx, [[2, 3], [1, 2], [1, 1.5], [0.5, 0.5]])

    def test_keeps_static_shapes(self):
        with tf.Graph().as_default():
            x = tf.compat.v1.placeholder(tf.float32, [None, 3, None])
            y = ops.clip_gradient(x, -1, 1)
            (dx,) = tf.gradients(tf.reshape(y, [-1]), x)
        self.assertEqual(y.shape.as_list(), [None, 3, None])
        self.assertEqual(dx.shape.as_list(), [None, 3, None])

    def test_limits_may_be_tensors_or_variables(self):
        low, high = tf.Variable(1.5), tf.constant([9.0, 3.0])
        x = tf.Variable([0.5, 2.0])
        dx = gradient(lambda _: ops.clip_gradient(_, low, high) ** 2, x)
        self.assertAllEqual(dx, [1.5, 3])
        with tf.GradientTape() as tape:
            z = ops.clip_gradient(x, low, high) ** 2
        self.assertAllEqual(tape.gradient(z, x), [1.5, 3])

    def test_slices_are_summed_first_and_unused_rows_are_clipped_too(self):
        def call(x):
            rows = tf.gather(ops.clip_gradient(x, 0.25, 0.5), [0, 0, 2])
            # The harness weighs a lone scalar output by cos(1).
            return tf.reduce_sum(rows) * 0.375 / np.cos(1)

        result = self.assert_modes_agree(lambda: call, np.ones(3, np.float32))
        self.assertAllClose(result.input_gradients, [0.5, 0.25, 0.375])

    def test_clips_after_a_saved_model_round_trip(self):
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(Clipper(), folder)
            loaded = tf.saved_model.load(folder)
        self.assertAllEqual(gradient(loaded.fixed, [0.5, 2.0]), [2, 3])
        self.assertAllEqual(gradient(loaded.adjustable, [0.5, 2.0]), [1, 2])
        loaded.limit.assign(0.5)
        self.assertAllEqual(gradient(loaded.adjustable, [0.5, 2.0]), [0.5, 0.5])

    def test_refuses_integers_and_crossed_limits(self):
        for net in (tf.constant([1, 2]), [1, 2], tf.constant([True])):
            with self.assertRaisesRegex(ValueError, "^net: expected a float"):
                ops.clip_gradient(net, 0, 1)
        with self.assertRaisesRegex(ValueError, "^clip_value_min"):
            ops.clip_gradient([1.0], 1, 0)
