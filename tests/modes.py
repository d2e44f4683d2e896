"""Runs a function and its gradients in each of TensorFlow's four modes.

`make` builds the function and any modules that it needs. It is called several times, so
that weights are made eagerly, in a `tf.function` and in a session's graph. The function
takes one argument, a nest of tensors. Every axis of size `BATCH` is unknown in the
traced modes.

The gradients are those of a sum in which each float element of the outputs has a
weight of its own.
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
    with initializers.seeded(0):
        return _numpy(_taped(make)(_tensors(inputs)))


def traced(run, inputs, jit_compile=False):
    """Calls `run` in a `tf.function`: compiled, or else converted by AutoGraph."""
    function = tf.function(
        run,
        input_signature=[tf.nest.map_structure(_spec, inputs)],
        jit_compile=jit_compile,
        autograph=not jit_compile,
    )
    return _numpy(function(_tensors(inputs)))


def session(test, make, inputs, like):
    """Uses placeholders, `tf.gradients` and the session of the test case `test`."""
    with tf.Graph().as_default() as graph, initializers.seeded(0):
        placeholders = tf.nest.map_structure(
            lambda x: tf.compat.v1.placeholder(x.dtype, _spec(x).shape), inputs
        )
        weights = []
        with _recording(weights):
            outputs = make()(placeholders)
        result = _result(tf.gradients, outputs, like, placeholders, weights)
        feed = zip(tf.nest.flatten(placeholders), tf.nest.flatten(inputs), strict=True)
        with test.session(graph) as running:
            running.run(tf.compat.v1.global_variables_initializer())
            return running.run(result, dict(feed))


class ModesTestCase(tf.test.TestCase):
    """A test case that can compare the four modes."""

    def run_in_all_modes(self, make, inputs):
        """Yields each mode's name and `Result`, from the same initial weights."""
        first = eager(make, inputs)
        yield "eager", first
        with initializers.seeded(0):
            run = _taped(make, first.outputs)
            result = traced(run, inputs)  # Its first trace makes the weights.
        yield "function", result
        yield "xla", traced(run, inputs, jit_compile=True)
        yield "session", session(self, make, inputs, first.outputs)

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


def _taped(make, like=None):
    """The function that `make` builds, extended to return a whole `Result`."""
    weights = []
    with _recording(weights):
        call = make()

    def run(inputs):
        count = len(weights)
        with _recording(weights), tf.GradientTape() as tape:
            tape.watch([x for x in tf.nest.flatten(inputs) if x.dtype.is_floating])
            outputs = call(inputs)
        if like is None:
            return _result(tape.gradient, outputs, outputs, inputs, weights)
        if len(weights) > count:  # TensorFlow discards a trace that made variables.
            return None
        return _result(tape.gradient, outputs, like, inputs, weights)

    return run


@tf.autograph.experimental.do_not_convert
def _result(differentiate, outputs, like, inputs, weights):
    targets, factors = [], []
    pairs = zip(tf.nest.flatten(outputs), tf.nest.flatten(like), strict=True)
    for i, (leaf, example) in enumerate(pairs):
        if leaf.dtype.is_floating:
            positions = np.arange(np.size(example)).reshape(np.shape(example))
            targets.append(leaf)
            factors.append(tf.constant(np.cos(positions + i + 1), leaf.dtype))
    leaves = tf.nest.flatten(inputs)
    sources = [x for x in [*leaves, *weights] if x.dtype.is_floating]
    found = iter(differentiate(targets, sources, factors) if sources else ())

    def gradient_of(x):
        gradient = next(found) if x.dtype.is_floating else None
        return tf.zeros_like(x) if gradient is None else tf.convert_to_tensor(gradient)

    gradients = tf.nest.pack_sequence_as(inputs, [gradient_of(x) for x in leaves])
    return Result(outputs, gradients, [gradient_of(v) for v in weights])


def _spec(array):
    shape = [None if size == BATCH else size for size in np.shape(array)]
    return tf.TensorSpec(shape, array.dtype)


def _tensors(arrays):
    return tf.nest.map_structure(tf.convert_to_tensor, arrays)


def _numpy(tensors):
    return tf.nest.map_structure(np.asarray, tensors)
