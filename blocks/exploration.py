"""Choosing among discrete actions by their values."""

import tensorflow as tf

from sestet import ops
from sestet.networks.actions import MASKED, ActionCodec
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


def epsilon_greedy(
    codec: ActionCodec, values: tf.Tensor, epsilon: tf.Tensor | None, seed: Seed
) -> Nest:
    """The action of the highest `codec.masked` value, or by a chance any allowed."""
    if epsilon is None:
        choice = tf.argmax(values, -1, tf.int32)
    else:
        choice = ops.epsilon_greedy(epsilon).sample(seed, values, mask=values > MASKED)
    return codec.decode(codec.from_parts(None, choice))
