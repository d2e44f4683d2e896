"""Runs a traced policy step with NumPy, for an opponent inside a Python environment.

The environment calls its opponent in mid-step, where the compiled loop cannot act for
it. The step's graph is split: TensorFlow computes what does not depend on the inputs,
for many steps at once, and the rest runs op by op in NumPy. With PPO's default
networks, a call takes 25 us of CPU time this way, and 120 us as a single TensorFlow op.
Skipping no-op ops saves 7 us, and broadcasting the weights in advance saves 5 us.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.training.opponents import numpy_kernels

Step = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class UntranslatableError(Exception):
    """The graph has an op for which there is no NumPy kernel."""


def _downstream(graph: tf.Graph, sources: Sequence[tf.Tensor]) -> set[tf.Operation]:
    found = {tensor.op for tensor in sources}
    for op in graph.get_operations():  # In creation order, so inputs come first.
        if any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found


class NumpyGraph:
    """Runs `function(seed, *inputs)` in NumPy. All tensors need static shapes.

    Raises:
        UntranslatableError: From the constructor, if NumPy cannot run the function.
    """

    def __init__(
        self,
        function: Callable[..., list[tf.Tensor]],
        input_specs: Sequence[tf.TensorSpec],
    ) -> None:
        traced = tf.compat.v1.wrap_function(
            function, [tf.TensorSpec([2], tf.int32), *input_specs]
        )
        graph = traced.graph
        for op in graph.get_operations():
            if op.op_def.is_stateful and op.type != "ReadVariableOp":
                raise UntranslatableError(op.type)
        seed, *inputs = traced.inputs[: 1 + len(input_specs)]
        self._live, self._seeded = (
            _downstream(graph, inputs),
            _downstream(graph, [seed]),
        )
        # Each tensor's value has a slot in one list, the inputs' first.
        self._slots = {tensor.name: i for i, tensor in enumerate(inputs)}
        self._size = len(inputs)
        self._program: list[tuple[numpy_kernels.Kernel, list[int], int | slice]] = []
        self._fixed: dict[int, tf.Tensor] = {}
        self._drawn: dict[int, tf.Tensor] = {}
        self._outputs = [self._slot(tensor) for tensor in traced.outputs]

        fix = traced.prune([], list(self._fixed.values()))
        draw = traced.prune([seed], list(self._drawn.values()))
        dtypes = [tensor.dtype for tensor in self._drawn.values()]

        def prepare(seeds: tf.Tensor) -> list[tf.Tensor]:
            noise = tf.map_fn(draw, seeds, fn_output_signature=dtypes) if dtypes else []
            return [*fix(), *noise]

        self.prepare = prepare

    def _slot(self, tensor: tf.Tensor) -> int:
        """The slot of `tensor`'s value, adding the ops that compute it if needed."""
        if tensor.name not in self._slots:
            op = tensor.op
            if op not in self._live:
                prepared = self._drawn if op in self._seeded else self._fixed
                prepared[self._size] = tensor
                self._allocate([tensor])
            elif (source := numpy_kernels.equal_input(op)) is not None:
                self._slots[tensor.name] = self._slot(source)
            else:
                static = all(result.shape.is_fully_defined() for result in op.outputs)
                if not (found := static and numpy_kernels.kernel_for(op)):
                    raise UntranslatableError(op.type)
                kernel, sources = found
                arguments = [self._slot(self._stretched(x, op)) for x in sources]
                self._program.append((kernel, arguments, self._allocate(op.outputs)))
        return self._slots[tensor.name]

    def _stretched(self, source: tf.Tensor, op: tf.Operation) -> tf.Tensor:
        """An input of `op`, broadcast in advance if it is the same in every step."""
        varies = source.op in self._live or source.op in self._seeded
        if varies or not numpy_kernels.works_by_element(op):
            return source
        with source.graph.as_default():
            return tf.broadcast_to(source, op.outputs[0].shape)

    def _allocate(self, tensors: Sequence[tf.Tensor]) -> int | slice:
        first = self._size
        self._size += len(tensors)
        self._slots |= {tensor.name: first + i for i, tensor in enumerate(tensors)}
        return first if len(tensors) == 1 else slice(first, self._size)

    def stepper(self, prepared: Sequence[tf.Tensor]) -> Step:
        """A function of the inputs, to call once for each seed given to `prepare`."""
        arrays = [np.asarray(tensor) for tensor in prepared]
        values: list[Any] = [None] * self._size
        for slot, array in zip(self._fixed, arrays, strict=False):
            values[slot] = array
        draws: list[tuple[int, Iterator[Any]]] = list(
            zip(self._drawn, map(iter, arrays[len(self._fixed) :]), strict=True)
        )
        program, outputs, read = self._program, self._outputs, values.__getitem__

        @np.errstate(all="ignore")  # TensorFlow is silent about log(0), too.
        def step(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            values[: len(inputs)] = inputs
            for slot, rows in draws:
                values[slot] = next(rows)
            for kernel, arguments, target in program:
                values[target] = kernel(*map(read, arguments))
            return list(map(read, outputs))

        return step
