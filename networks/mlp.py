"""Dense layers."""

import math
from collections.abc import Callable, Sequence

import sonnet as snt
import tensorflow as tf

from sestet.networks.initializers import Orthogonal

Activation = Callable[[tf.Tensor], tf.Tensor]
Network = Callable[..., tf.Tensor]


def linear(size: int, gain: float = 1.0, name: str | None = None) -> snt.Linear:
    """A linear layer with orthogonal initial weights."""
    return snt.Linear(size, w_init=Orthogonal(gain), name=name)


class MLP(snt.Module):
    """Hidden layers, each followed by the activation; the identity without any."""

    def __init__(
        self,
        hidden_sizes: Sequence[int],
        activation: Activation = tf.nn.relu,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._layers = [linear(size, math.sqrt(2.0)) for size in hidden_sizes]
        self._activation = activation

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        for layer in self._layers:
            inputs = self._activation(layer(inputs))
        return inputs
