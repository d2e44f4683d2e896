"""Dense layers."""

import math
from collections.abc import Callable, Sequence

import gin
import sonnet as snt
import tensorflow as tf

from sestet.networks.layers.initializers import Orthogonal
from sestet.utils import settings

Activation = Callable[[tf.Tensor], tf.Tensor]
Network = Callable[..., tf.Tensor]


def linear(size: int, gain: float = 1.0, name: str | None = None) -> snt.Linear:
    """A linear layer with orthogonal initial weights."""
    return snt.Linear(size, w_init=Orthogonal(gain), name=name)


class MLP(snt.Module):
    """Hidden layers, each followed by the activation; with no layers, the identity."""

    def __init__(
        self,
        hidden_sizes: Sequence[int],
        activation: Activation = tf.nn.relu,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        hidden_sizes = list(hidden_sizes)
        settings.require(settings.Sizes, hidden_sizes=hidden_sizes)
        self._layers = [linear(size, math.sqrt(2.0)) for size in hidden_sizes]
        self._activation = activation

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        for layer in self._layers:
            inputs = self._activation(layer(inputs))
        return inputs


def layer_norm(axis: int | slice = -1, epsilon: float = 1e-5) -> snt.LayerNorm:
    return snt.LayerNorm(axis, create_scale=True, create_offset=True, eps=epsilon)


@gin.configurable(module="sestet.networks")
class LayerNormMLP(snt.Module):
    """Hidden layers, each normalised and then activated (Ba et al., 2016)."""

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (256, 256),
        activation: Activation = tf.nn.relu,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        settings.require(settings.Sizes, self, hidden_sizes=hidden_sizes)
        self._layers = [linear(size, math.sqrt(2.0)) for size in hidden_sizes]
        self._norms = [layer_norm() for _ in hidden_sizes]
        self._activation = activation

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        for layer, norm in zip(self._layers, self._norms, strict=True):
            inputs = self._activation(norm(layer(inputs)))
        return inputs


@gin.configurable(module="sestet.networks")
class ResidualMLP(snt.Module):
    """A linear layer, residual blocks, and a layer norm (Lee et al., 2025).

    Each block applies layer norm and a ReLU network four times as wide, and adds the
    result to its input.
    """

    def __init__(
        self, size: int = 128, blocks: int = 2, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        settings.require(settings.Size, self, size=size, blocks=blocks)
        self._input, self._norm = linear(size), layer_norm()
        self._blocks = [
            snt.Sequential(
                [
                    layer_norm(),
                    linear(4 * size, math.sqrt(2.0)),
                    tf.nn.relu,
                    linear(size),
                ]
            )
            for _ in range(blocks)
        ]

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        hidden = self._input(inputs)
        for block in self._blocks:
            hidden += block(hidden)
        return self._norm(hidden)
