"""Arrays that reach a compiled function through shared memory."""

import numpy as np
import tensorflow as tf

from sestet.training.compiling.compilation import Mode, flat_function
from sestet.training.compiling.inbox import Inbox

DTYPES = bool, np.uint8, np.int16, np.int32, np.int64, np.float32, np.float64
SHAPES = (), (1,), (3, 0), (2, 1, 3), (130, 130)
SPECS = [tf.TensorSpec(shape, dtype) for shape in SHAPES for dtype in DTYPES]


def draw(seed):
    random = np.random.default_rng(seed)
    return [
        random.integers(0, 3, x.shape).astype(x.dtype.as_numpy_dtype).T.copy().T
        for x in SPECS
    ]


class InboxTest(tf.test.TestCase):
    def test_arrays_of_every_kind_arrive_and_outlast_the_next_call(self):
        function = flat_function(lambda *x: list(x), SPECS, Mode.XLA, from_host=True)
        results = [function(*draw(seed)) for seed in range(3)]
        for seed, result in enumerate(results):
            for got, sent in zip(result, draw(seed), strict=True):
                self.assertDTypeEqual(got, sent.dtype)
                self.assertAllEqual(got, sent)

    def test_small_arrays_of_a_dtype_cross_as_one(self):
        specs = [tf.TensorSpec(shape) for shape in ([2, 3], [130, 130], [4])]
        self.assertEqual(
            Inbox(specs, shares=True).specs, [tf.TensorSpec([10]), specs[1]]
        )

    def test_a_variable_keeps_what_it_was_assigned(self):
        kept = tf.Variable([0.0, 0.0])

        def swap(new):
            old = kept.read_value()
            kept.assign(new)
            return [old]

        function = flat_function(swap, [tf.TensorSpec([2])], Mode.XLA, from_host=True)
        function(np.float32([1, 2]))
        self.assertAllEqual(function(np.float32([3, 4]))[0], [1, 2])

    def test_an_input_that_decides_a_shape_finds_its_own_compilation(self):
        def total(count):
            return [tf.reduce_sum(tf.eye(count))]

        spec = tf.TensorSpec([], tf.int32)
        function = flat_function(total, [spec], Mode.XLA, from_host=True)
        for count in [*range(1, 20), *range(1, 20)]:
            self.assertEqual(function(np.int32(count))[0], count)
