"""Recurrent cores, and an unroll that starts afresh with each episode."""

from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.networks.interop import calls
from sestet.networks.layers.initializers import Orthogonal
from sestet.utils import nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


class LSTM(snt.LSTM):
    """Sonnet's LSTM with orthogonal weights, which follow an agent's seed."""

    def __init__(self, hidden_size: int, name: str | None = None) -> None:
        super().__init__(
            hidden_size, w_i_init=Orthogonal(), w_h_init=Orthogonal(), name=name
        )


class GRU(snt.GRU):
    """Sonnet's GRU with orthogonal weights, which follow an agent's seed."""

    def __init__(self, hidden_size: int, name: str | None = None) -> None:
        super().__init__(
            hidden_size, w_i_init=Orthogonal(), w_h_init=Orthogonal(), name=name
        )


class KerasCore(snt.RNNCore):
    """A Keras RNN cell as a Sonnet core."""

    def __init__(self, cell: Any) -> None:
        super().__init__()
        if hasattr(cell, "return_sequences") or not hasattr(cell, "state_size"):
            raise SestetError(
                "A Keras core must be a cell, such as LSTMCell; got "
                f"{type(cell).__name__}."
            )
        self.cell = cell
        self._shapes = tuple(
            tuple(tf.TensorShape(x)) for x in tf.nest.flatten(cell.state_size)
        )

    def initial_state(self, batch_size: Any, **_: Any) -> list[tf.Tensor]:
        return [tf.zeros([batch_size, *shape]) for shape in self._shapes]

    def __call__(
        self, inputs: tf.Tensor, prev_state: Nest, training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        sizes, state = self.cell.state_size, list(prev_state)
        if tf.nest.is_nested(sizes):
            state = tf.nest.pack_sequence_as(_plain_lists(sizes), state)
        state = tf.nest.map_structure(
            lambda x: tf.cast(x, self.cell.compute_dtype), state
        )
        output, state = self.cell(inputs, state, training=training)
        # A cell caches its dropout masks, which its RNN layer would normally reset
        # after each sequence.
        for cell in getattr(self.cell, "cells", [self.cell]):
            for name in ("reset_dropout_mask", "reset_recurrent_dropout_mask"):
                getattr(cell, name, tuple)()
        return output, tf.nest.flatten(state)


def _plain_lists(nest: Nest) -> Nest:
    return [_plain_lists(x) for x in nest] if isinstance(nest, list | tuple) else nest


def unroll(
    core: snt.RNNCore,
    inputs: tf.Tensor,
    state: Nest,
    done: tf.Tensor,
    training: bool = False,
) -> tuple[tf.Tensor, Nest]:
    """Runs a core over time, resetting each sequence after its episode ends.

    Args:
        core: Any Sonnet core.
        inputs: [T, B, F].
        state: The core's state before the first time step.
        done: [T, B] bool: the time steps that end an episode.
        training: The mode, for a core that takes one.

    Returns:
        The outputs [T, B, H], and the state [T, B, ...] after each time step. That
        state is from before any reset, so it goes with the step's next observation.
    """
    inputs, done = tf.convert_to_tensor(inputs), tf.convert_to_tensor(done)
    fresh = core.initial_state(nests.shape_of(inputs)[1])
    # This call makes the weights outside the loop and shows the output's shape.
    output, _ = calls.call(core, inputs[0], state)
    starts = tf.concat([tf.zeros_like(done[:1]), done[:-1]], 0)

    def step(carry: tuple[Nest, Nest], row: tuple[Nest, Nest]) -> tuple[Nest, Nest]:
        state = nests.select(row[1], fresh, carry[1])
        output, state = calls.call(core, row[0], state, training=training)
        return output, tf.nest.pack_sequence_as(carry[1], tf.nest.flatten(state))

    first = (tf.zeros_like(output), state)
    return tf.scan(step, (inputs, starts), first, parallel_iterations=1)
