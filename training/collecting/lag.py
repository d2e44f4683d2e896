"""Acting on copies of an agent's variables, while the agent itself learns."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.utils.tracing import graphs
from sestet.utils.variables import storage


class Lag:
    """Keeps copies of the agent's variables that acting reads and does not write."""

    def __init__(self, agent: Agent) -> None:
        self._sources = {graphs.handle_id(x): x for x in agent.variables}
        self._copies: dict[int, tf.Variable] = {}

    def on_copies(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `function` to read the copies of the variables. Only for graphs."""

        def call(*inputs: Any) -> Any:
            traced = tf.function(function, autograph=False)
            concrete = traced.get_concrete_function(*inputs)
            self._copy_what_is_read(concrete)
            outputs = graphs.call_on(self._copies, concrete, tf.nest.flatten(inputs))
            shapes = (x.shape for x in concrete.outputs)
            outputs = list(map(tf.ensure_shape, outputs, shapes))
            return tf.nest.pack_sequence_as(concrete.structured_outputs, outputs)

        return call

    def _copy_what_is_read(self, concrete: Any) -> None:
        used = graphs.variables(concrete)
        written = set(map(graphs.handle_id, graphs.written(concrete.graph, used)))
        for key in map(graphs.handle_id, used):
            if key in self._sources and key not in (*written, *self._copies):
                self._copies[key] = storage.copy_of(self._sources[key])

    def catch_up(self) -> list[tf.Tensor]:
        """Copies the agent's current values. Returns [], for `flat_function`."""
        for key, copy in self._copies.items():
            copy.assign(self._sources[key], read_value=False)
        return []
