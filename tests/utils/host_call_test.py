"""Python functions as ops of a graph, with XLA and without."""

import concurrent.futures
import traceback
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet.utils.tracing import graphs, host_call, xla_ffi

SCALAR = tf.TensorSpec([], tf.int32)
both_ways = parameterized.named_parameters(("xla", None), ("plain", False))


def traced(channel, function):
    function = tf.function(function, jit_compile=channel.compiles, autograph=False)
    return function.get_concrete_function()


def copy(inputs, outputs):
    for place, array in zip(outputs, inputs, strict=True):
        place[...] = array


class HostCallTest(tf.test.TestCase, parameterized.TestCase):
    def test_it_compiles_on_the_release_that_it_was_written_for(self):
        if tf.__version__.startswith("2.22."):
            self.assertTrue(host_call.Channel().compiles)
        with mock.patch.object(xla_ffi, "_VERSION", (0, -1)):
            self.assertFalse(xla_ffi.register(print))

    @both_ways
    def test_every_dtype_and_layout_crosses_unchanged(self, compiles):
        channel = host_call.Channel(compiles)
        dtypes = [
            "bool",
            "uint8",
            "int8",
            "uint16",
            "int32",
            "int64",
            "float16",
            "float32",
            "float64",
        ]
        arrays = [(np.arange(24).reshape(2, 3, 4) % 5).astype(x) for x in dtypes]
        arrays += [np.zeros([0, 1, 2], np.float32)]
        source = [tf.Variable(x.T) for x in arrays]
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in arrays]
        run = lambda: channel.call(copy, list(map(tf.transpose, source)), specs)  # noqa: E731
        for results in (run(), traced(channel, run)()):
            for result, array in zip(results, arrays, strict=True):
                self.assertDTypeEqual(result, array.dtype)
                self.assertAllEqual(result, array)

    @both_ways
    def test_calls_whose_results_are_unused_happen_in_program_order(self, compiles):
        channel, seen = host_call.Channel(compiles), []

        def body(i):
            for k in range(3):
                channel.call(lambda x, _: seen.append(int(x[0])), [3 * i + k], [])
            return [i + 1]

        traced(channel, lambda: tf.while_loop(lambda i: i < 50, body, [0]))()
        self.assertEqual(seen, list(range(150)))

    @both_ways
    def test_another_thread_can_answer_later_and_changes_no_result(self, compiles):
        channel, spec = host_call.Channel(compiles), tf.TensorSpec([])
        thread = self.enterContext(concurrent.futures.ThreadPoolExecutor(1))
        thread.submit(int).result()  # Started by XLA, it would inherit XLA's modes.

        def later(inputs, outputs):
            return host_call.Later(
                lambda finish: thread.submit(lambda: (copy(inputs, outputs), finish()))
            )

        def shrunk(function, count):
            """From 1e-30, it soon reaches the denormal numbers."""

            def body(i, x):
                return i + 1, channel.call(function, [x], [spec])[0] / 8

            loop = lambda: tf.while_loop(lambda i, _: i < count, body, (0, 1e-30))  # noqa: E731
            return traced(channel, loop)()[1].numpy()

        self.assertEqual(shrunk(later, 3), np.float32(1e-30) / 8**3)
        self.assertEqual(shrunk(later, 12), shrunk(copy, 12))
        self.assertGreater(thread.submit(lambda: np.float32(1e-30) / 8**12).result(), 0)

    @both_ways
    def test_an_error_keeps_its_type_and_traceback(self, compiles):
        channel = host_call.Channel(compiles)

        def broken(inputs, outputs):
            raise KeyError("fuel")

        function = traced(channel, lambda: channel.call(broken, [], [SCALAR]))
        try:
            with host_call.original_errors():
                function()
        except KeyError:
            self.assertIn("in broken", traceback.format_exc())
        else:
            self.fail("Nothing was raised.")

    def test_two_channels_give_the_same_program(self):
        def digest(channel):
            function = traced(channel, lambda: channel.call(copy, [7], [SCALAR]))
            return graphs.digest(function.graph)

        if host_call.is_available():
            self.assertEqual(digest(host_call.Channel()), digest(host_call.Channel()))
