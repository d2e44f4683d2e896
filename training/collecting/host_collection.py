"""Stepping a policy through environments that run in Python."""

import contextlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.training.collecting.collection import Behaviour, Collector
from sestet.training.collecting.lag import Flat, Lag
from sestet.training.collecting.numpy_graph import NumpyGraph, Step, UntranslatableError
from sestet.training.compiling.compilation import Mode, flat_function
from sestet.utils import specs
from sestet.utils.distribute import devices
from sestet.utils.nests import Nest

# Under this, fetching the weights for NumPy costs more than it saves.
_SHORTEST_NUMPY_ROLLOUT = 4


class HostCollector(Collector):
    """Its `collect` is a Python loop, on the caller's thread.

    Attributes:
        numpy_graph: The policy's traced step, if it can run in NumPy. If not, each
            step is one call into TensorFlow.
        step_host: Steps the environment; a caller may wrap it.
    """

    def __init__(
        self,
        behaviour: Behaviour,
        env: Environment,
        length: int,
        mode: Mode,
        lag: Lag | None = None,
    ) -> None:
        super().__init__(behaviour, env, length)
        self._lag = lag
        self.step_host: Step = self._env.step_host
        done = tf.TensorSpec([], tf.bool)
        self._input_spec = env.observation_spec, done, self._state_spec
        self._leaves = tf.nest.flatten(
            specs.tensor_specs(self._input_spec, env.num_envs)
        )
        self.numpy_graph = None
        on_cpu = devices.is_cpu(devices.current())
        if mode is Mode.XLA and on_cpu and length >= _SHORTEST_NUMPY_ROLLOUT:
            with contextlib.suppress(UntranslatableError):
                self.numpy_graph = NumpyGraph(self._act, self._leaves)
        if graph := self.numpy_graph:
            self._call = self._trace(
                lambda: graph.prepare(self._seeds(length)[:, 0]), [], mode
            )
        else:
            self._call = self._trace_step(mode)

    def _trace(self, function: Flat, inputs: list[tf.TensorSpec], mode: Mode) -> Flat:
        if self._lag:
            function = self._lag.on_copies(function, inputs)
        return flat_function(function, inputs, mode, from_host=True)

    def _trace_step(self, mode: Mode) -> Flat:
        self._mode = mode
        return self._trace(
            lambda *inputs: self._act(self._seeds(1)[0, 0], *inputs), self._leaves, mode
        )

    def _step_in_tensorflow(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            outputs = self._call(*inputs)
        except tf.errors.OpError:
            if self._mode is not Mode.XLA:
                raise
            # XLA lacks an op, which matters only if learning needs XLA too.
            self._call = self._trace_step(Mode.GRAPH)
            outputs = self._call(*inputs)
        return [tensor.numpy() for tensor in outputs]

    def _act(self, seed: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
        observation, done, state = tf.nest.pack_sequence_as(self._input_spec, leaves)
        state = self._behaviour.reset_state(state, done)
        action, extras, next_state = self._behaviour.act(observation, state, seed)
        return tf.nest.flatten((action, extras, state, next_state))

    def _stepper(self) -> Step:
        if self.numpy_graph:
            return self.numpy_graph.stepper(self._call())
        return self._step_in_tensorflow

    def _begin(self, env_state: Nest, observation: Nest, state: Nest) -> None:
        first = observation, np.zeros(self._env.num_envs, bool), state
        self._inputs = [np.asarray(leaf) for leaf in tf.nest.flatten(first)]

    def collect(self) -> Sequence[np.ndarray]:
        act, step, inputs, rows = self._stepper(), self.step_host, self._inputs, []
        row, state = self._spec
        seen, chosen, extras, remembered = (
            len(tf.nest.flatten(part))
            for part in (row.observation, row.action, row.extras, state)
        )
        stored = chosen + extras + remembered
        for _ in range(self._length):
            outputs = act(inputs)  # The leaves that `_act` returns.
            action, kept = outputs[:chosen], outputs[chosen:stored]
            result = step(action)  # Those of a `TimeStep`.
            outcome, observation = result[:-seen], result[-seen:]
            rows.append(inputs[:seen] + action + outcome + kept)
            inputs = [*observation, outcome[1] | outcome[2], *outputs[stored:]]
        self._inputs = inputs
        return [np.array(column) for column in zip(*rows, strict=True)]
