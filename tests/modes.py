"""Runs a function and its gradients in each of TensorFlow's four modes.

`make` builds the function, and any modules that it needs, afresh for each mode, so
that a session's variables belong to its graph. The function takes one argument, a
nest of tensors. Every axis of size `BATCH` is unknown in the traced modes.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.networks.layers import initializers
from tests.ops.cases import BATCH


class Result(NamedTuple):
    """Arrays from one mode. A gradient that does not exist is zeros."""

    outputs: Any
    input_gradients: Any
    weight_gradients: list[np.ndarray]


def eager(make, inputs):
    return _numpy(_taped(make)(_tensors(inputs)))


def function(make, inputs, jit_compile=False):
    traced = tf.function(
        _taped(make),
        input_signature=[tf.nest.map_structure(_spec, inputs)],
        jit_compile=jit_compile,
        autograph=not jit_compile,
    )
    return _numpy(traced(_tensors(inputs)))


def xla(make, inputs):
    return function(make, inputs, jit_compile=True)


def session(test, make, inputs):
    """Uses placeholders, `tf.gradients` and the session of the test case `test`."""
    with tf.Graph().as_default() as graph:
        placeholders = tf.nest.map_structure(
            lambda x: tf.compat.v1.placeholder(x.dtype, _spec(x).shape), inputs
        )
        weights = []
        with _recording(weights):
            outputs = make()(placeholders)
        result = _result(tf.gradients, _probe(outputs), outputs, placeholders, weights)
        feed = zip(tf.nest.flatten(placeholders), tf.nest.flatten(inputs), strict=True)
        with test.session(graph) as running:
            running.run(tf.compat.v1.global_variables_initializer())
            return running.run(result, dict(feed))


class ModesTestCase(tf.test.TestCase):
    """A test case that can compare the four modes."""

    def run_in_all_modes(self, make, inputs):
        """Yields each mode's name and `Result`, from the same initial weights."""
        runners = {
            "eager": eager,
            "function": function,
            "xla": xla,
            "session": lambda *arguments: session(self, *arguments),
        }
        for name, run in runners.items():
            with initializers.seeded(0):
                result = run(make, inputs)
            yield name, result

    def assert_modes_agree(self, make, inputs, tolerance=1e-5):
        """Checks that all modes give the same finite numbers, and returns them."""
        results = self.run_in_all_modes(make, inputs)
        _, expected = next(results)
        for leaf in tf.nest.flatten(expected):
            self.assertTrue(np.all(np.isfinite(leaf)), f"Not finite: {expected}")
        for mode, result in results:
            for wanted, got in zip(
                tf.nest.flatten(expected), tf.nest.flatten(result), strict=True
            ):
                self.assertEqual(wanted.dtype, got.dtype, mode)
                self.assertAllClose(wanted, got, tolerance, tolerance, msg=mode)
        return expected


@contextlib.contextmanager
def _recording(weights):
    """Appends each trainable variable made inside to `weights`."""

    def record(create, **arguments):
        variable = create(**arguments)
        if variable.trainable:
            weights.append(variable)
        return variable

    with tf.variable_creator_scope(record):
        yield


def _taped(make):
    """The function that `make` builds, extended to return a whole `Result`."""
    weights = []
    with _recording(weights):
        call = make()

    def run(inputs):
        with _recording(weights), tf.GradientTape() as tape:
            tape.watch([x for x in tf.nest.flatten(inputs) if x.dtype.is_floating])
            outputs = call(inputs)
            total = _probe(outputs)
        return _result(tape.gradient, total, outputs, inputs, weights)

    return run


@tf.autograph.experimental.do_not_convert
def _result(differentiate, total, outputs, inputs, weights):
    leaves = tf.nest.flatten(inputs)
    sources = [x for x in [*leaves, *weights] if x.dtype.is_floating]
    found = iter(differentiate(total, sources) if sources else ())

    def gradient_of(x):
        gradient = next(found) if x.dtype.is_floating else None
        return tf.zeros_like(x) if gradient is None else tf.convert_to_tensor(gradient)

    gradients = tf.nest.pack_sequence_as(inputs, [gradient_of(x) for x in leaves])
    return Result(outputs, gradients, [gradient_of(v) for v in weights])


@tf.autograph.experimental.do_not_convert
def _probe(outputs):
    """A scalar in which each float element of `outputs` has a weight of its own."""
    total = tf.zeros([], tf.float64)
    for i, leaf in enumerate(tf.nest.flatten(outputs)):
        if leaf.dtype.is_floating:
            flat = tf.cast(tf.reshape(leaf, [-1]), tf.float64)
            position = tf.cast(tf.range(tf.size(flat)), tf.float64)
            total += tf.reduce_sum(flat * tf.cos(position + i + 1))
    return total


def _spec(array):
    shape = [None if size == BATCH else size for size in np.shape(array)]
    return tf.TensorSpec(shape, array.dtype)


def _tensors(arrays):
    return tf.nest.map_structure(tf.convert_to_tensor, arrays)


def _numpy(tensors):
    return tf.nest.map_structure(np.asarray, tensors)
