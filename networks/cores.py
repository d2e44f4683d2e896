"""Recurrent cores, and an unroll that starts afresh with each episode."""

import sonnet as snt
import tensorflow as tf

from sestet.networks.initializers import Orthogonal
from sestet.utils import nests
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


def unroll(
    core: snt.RNNCore, inputs: tf.Tensor, state: Nest, done: tf.Tensor
) -> tuple[tf.Tensor, Nest]:
    """Runs a core over time, resetting each sequence after its episode ends.

    Args:
        core: Any Sonnet core.
        inputs: [T, B, F].
        state: The core's state before the first row.
        done: [T, B] bool: the rows that end an episode.

    Returns:
        The outputs [T, B, H], and the state after each row, [T, B, ...], from before
        any reset: the one to evaluate that row's next observation with.
    """
    inputs, done = tf.convert_to_tensor(inputs), tf.convert_to_tensor(done)
    fresh = core.initial_state(nests.shape_of(inputs)[1])
    # This call makes the weights outside the loop and shows the output's shape.
    output, _ = core(inputs[0], state)
    starts = tf.concat([tf.zeros_like(done[:1]), done[:-1]], 0)

    def step(carry: tuple[Nest, Nest], row: tuple[Nest, Nest]) -> tuple[Nest, Nest]:
        output, state = core(row[0], nests.select(row[1], fresh, carry[1]))
        return output, tf.nest.pack_sequence_as(carry[1], tf.nest.flatten(state))

    first = (tf.zeros_like(output), state)
    return tf.scan(step, (inputs, starts), first, parallel_iterations=1)
