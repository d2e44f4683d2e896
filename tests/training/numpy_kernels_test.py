"""Each NumPy kernel gives what TensorFlow gives, or is not used."""

import inspect
import itertools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet.training.opponents import numpy_kernels

FLOATS = [0.0, 1e-20, 0.5, 1.5, 2.5, -0.5, -20, 20, 200, -200, np.inf, -np.inf]
DTYPES = (tf.float32, tf.float64, tf.int32, tf.int64, tf.uint8, tf.bool)


def edges(dtype):
    if dtype.is_integer:
        values = [1, 2, 7, 200, dtype.max, dtype.min or 3, dtype.max - 1, 100]
        return np.array(values, dtype.as_numpy_dtype)
    return np.array(FLOATS, dtype.as_numpy_dtype)


def kernel(function, *arrays):
    """The kernel of the last op of `function`, as a function of `arrays`; or None."""
    with tf.Graph().as_default():
        inputs = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in arrays]
        found = numpy_kernels.kernel_for(tf.nest.flatten(function(*inputs))[0].op)
    return found and found[0]


class KernelsTest(parameterized.TestCase, tf.test.TestCase):
    def agrees(self, function, *arrays):
        """Whether there is a kernel, which must then give TensorFlow's result."""
        try:
            expected = tf.nest.flatten(function(*map(tf.constant, arrays)))
        except (TypeError, ValueError, tf.errors.OpError):
            return False  # TensorFlow has no such op for this dtype.
        if not (found := kernel(function, *arrays)):
            return False
        with np.errstate(all="ignore"):
            results = tf.nest.flatten(found(*arrays))
        for wanted, got in zip(expected, results, strict=True):
            self.assertEqual(wanted.numpy().dtype, got.dtype)
            slack = 1e-5 * wanted.dtype.is_floating
            np.testing.assert_allclose(got, wanted, slack, slack * 1e-30)
        return True

    @parameterized.parameters(*numpy_kernels._PLAIN)
    def test_ops_on_elements(self, name):
        op = getattr(tf.raw_ops, name)
        arguments = inspect.signature(op).parameters
        arguments = [x for x in arguments if x in ("x", "y", "features", "logits")]
        covered = []
        for dtype in DTYPES:
            values = edges(dtype)
            if name in ("FloorMod", "Softmax"):
                values = values[np.isfinite(values)]
            pairs = np.array(list(itertools.product(values, values))).T
            if name == "SelectV2":
                covered.append(self.agrees(tf.where, pairs[0] > pairs[1], *pairs))
                continue
            arrays = [pairs.T] if name == "Softmax" else pairs[: len(arguments)]

            def function(*inputs):
                return op(**dict(zip(arguments, inputs, strict=True)))

            covered.append(self.agrees(function, *arrays))
        self.assertTrue(any(covered))

    @parameterized.parameters(*numpy_kernels._REDUCTIONS)
    def test_reductions(self, name):
        covered = []
        for dtype, axis, keep in itertools.product(DTYPES, (0, [-1], [0, 1]), (0, 1)):

            def function(x, axis=axis, keep=keep):
                return getattr(tf.raw_ops, name)(
                    input=x, axis=axis, keep_dims=bool(keep)
                )

            covered.append(self.agrees(function, edges(dtype)[:8].reshape(2, 4)))
        self.assertTrue(any(covered))

    @parameterized.parameters(*DTYPES)
    def test_ops_that_move_elements(self, dtype):
        x = edges(dtype)[:8].reshape(2, 4)
        for function in (
            lambda x: tf.reshape(x, [4, -1]),
            lambda x: tf.expand_dims(x, 1),
            lambda x: tf.broadcast_to(x, [3, 2, 4]),
            lambda x: tf.slice(x, [1, 1], [-1, 2]),
            lambda x: x[..., None, ::-2],
            lambda x: x[-1, 1:],
            lambda x: tf.split(x, 2, -1),
            lambda x: tf.split(x, [1, -1], 1),
            lambda x: tf.cast(x, tf.float32 if dtype == tf.bool else tf.bool),
        ):
            self.assertTrue(self.agrees(function, x))
        self.assertTrue(self.agrees(lambda *xs: tf.concat(xs, -1), x, x[:, :1]))
        self.assertTrue(self.agrees(lambda *xs: tf.stack(xs, -1), x, x[::-1]))
        at = np.int32([[3, 0]])
        self.assertTrue(self.agrees(lambda x, at: tf.gather(x, at, axis=1), x, at))

    def test_products_and_choices(self):
        x, y = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(np.float32)
        self.assertTrue(self.agrees(tf.matmul, x, y))
        self.assertTrue(self.agrees(tf.nn.bias_add, x, y[0]))
        self.assertTrue(self.agrees(lambda x: tf.argmax(x, -1, tf.int32), x.round()))

    @parameterized.parameters(
        (tf.bfloat16, 1, 512),
        (tf.float16, 100, 1000),
        (tf.uint8, 200, 4),
        (tf.float32, 1, 0),
    )
    def test_a_mean_that_numpy_would_get_wrong_is_left(self, dtype, value, count):
        values = np.full([count], value, dtype.as_numpy_dtype)
        self.assertIsNone(kernel(tf.reduce_mean, values))
