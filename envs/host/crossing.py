"""Calling a NumPy function on tensors, eagerly or in a plain graph."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from sestet.envs.host.arrays import Leaf, Leaves


class Crossing:
    """Calls NumPy functions on tensors, and passes their errors out of the graph."""

    def __init__(self) -> None:
        self._faults: list[BaseException] | None = None

    def __call__(
        self,
        function: Callable[[Leaves], Leaves],
        inputs: Sequence[tf.Tensor],
        outputs: Sequence[Leaf],
    ) -> list[tf.Tensor]:
        if tf.executing_eagerly():
            return list(map(tf.constant, function([x.numpy() for x in inputs])))

        def call(*arrays: np.ndarray) -> Leaves:
            try:
                return function(list(arrays))[: len(outputs)]
            except BaseException as error:
                if self._faults is None:
                    raise
                self._faults.append(error)
                # TensorFlow logs any exception that stops a graph, except
                # StopIteration.
                raise StopIteration(str(error)) from None

        results = tf.numpy_function(call, inputs, [leaf.spec.dtype for leaf in outputs])
        results = tf.nest.flatten(results)
        for result, leaf in zip(results, outputs, strict=True):
            result.set_shape(leaf.batch_shape)
        return results

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Re-raises the function's own error, in place of TensorFlow's."""
        faults: list[BaseException] = []
        outer, self._faults = self._faults, faults
        try:
            yield
        except tf.errors.OpError:
            if not faults:
                raise
        finally:
            self._faults = outer
        if faults:
            raise faults[0]
