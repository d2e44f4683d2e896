"""Acting on copies of an agent's variables, while the agent itself learns."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.utils.tracing import graphs
from sestet.utils.variables import storage

Flat = Callable[..., Sequence[tf.Tensor]]


class Lag:
    """Copies of those variables of an agent that some functions only read."""

    def __init__(self, agent: Agent) -> None:
        self._sources = {graphs.handle_id(x): x for x in agent.variables}
        self._copies: dict[int, tf.Variable] = {}

    def on_copies(self, function: Flat, input_specs: Sequence[tf.TensorSpec]) -> Flat:
        """The function, reading the copies in place of the agent's variables."""
        traced = tf.function(function, autograph=False)
        concrete = traced.get_concrete_function(*input_specs)
        used = graphs.variables(concrete)
        written = set(map(graphs.handle_id, graphs.written(concrete.graph, used)))
        for key in map(graphs.handle_id, used):
            if key in self._sources and key not in (*written, *self._copies):
                self._copies[key] = storage.copy_of(self._sources[key])
        return lambda *inputs: graphs.call_on(self._copies, concrete, inputs)

    def catch_up(self) -> list[tf.Tensor]:
        """Gives the copies the agent's present values. It has no outputs."""
        for key, copy in self._copies.items():
            copy.assign(self._sources[key], read_value=False)
        return []
