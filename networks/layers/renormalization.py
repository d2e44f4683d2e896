"""Batch renormalisation (Ioffe, 2017)."""

import math
from collections.abc import Sequence

import gin
import sonnet as snt
import tensorflow as tf

from sestet.networks.layers.mlp import Activation, linear
from sestet.utils import settings

_EPSILON = 1e-3
_MOST_STRETCH, _MOST_SHIFT = 3.0, 5.0


class BatchRenorm(snt.Module):
    """Batch norm whose outputs in training are, within limits, those of inference."""

    def __init__(self, momentum: float, warmup: int) -> None:
        super().__init__()
        self._momentum, self._warmup = momentum, warmup

    @snt.once
    def _initialize(self, size: int) -> None:
        self.scale = tf.Variable(tf.ones([size]), name="scale")
        self.offset = tf.Variable(tf.zeros([size]), name="offset")
        self.mean = tf.Variable(tf.zeros([size]), trainable=False, name="mean")
        self.variance = tf.Variable(tf.ones([size]), trainable=False, name="variance")
        # A float, so that a skipped gradient step restores it like the other
        # statistics.
        self.count = tf.Variable(0.0, trainable=False, name="count")

    def __call__(self, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        self._initialize(inputs.shape[-1])
        usual = tf.math.rsqrt(self.variance + _EPSILON)
        if not training:
            return (inputs - self.mean) * (usual * self.scale) + self.offset
        mean, variance = tf.nn.moments(inputs, [0])
        own, warm = tf.math.rsqrt(variance + _EPSILON), self.count >= self._warmup
        stretch = tf.clip_by_value(usual / own, 1 / _MOST_STRETCH, _MOST_STRETCH)
        shift = tf.clip_by_value((mean - self.mean) * usual, -_MOST_SHIFT, _MOST_SHIFT)
        stretch = tf.stop_gradient(tf.where(warm, stretch, 1.0))
        shift = tf.stop_gradient(tf.where(warm, shift, 0.0))
        # At first, the statistics are the plain means over the batches so far.
        rate = tf.maximum(1 - self._momentum, 1 / self.count.assign_add(1.0))
        self.mean.assign_add(rate * (mean - self.mean))
        self.variance.assign_add(rate * (variance - self.variance))
        factor = own * stretch * self.scale
        return (inputs - mean) * factor + (shift * self.scale + self.offset)


@gin.configurable(module="sestet.networks")
class BatchRenormMLP(snt.Module):
    """Hidden layers, with batch renormalisation before the first and after each.

    Args:
        hidden_sizes: The layers' widths.
        momentum: The decay of the running statistics at each batch.
        warmup: The number of initial batches that use plain batch norm.
        activation: Comes before each layer's renormalisation.
        name: The module's name.
    """

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (256, 256),
        momentum: float = 0.99,
        warmup: int = 100_000,
        activation: Activation = tf.nn.relu,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        settings.require(settings.Sizes, self, hidden_sizes=hidden_sizes)
        settings.require(settings.Fraction, self, momentum=momentum)
        settings.require(settings.Whole, self, warmup=warmup)
        self._activation = activation
        self._layers = [linear(size, math.sqrt(2.0)) for size in hidden_sizes]
        self._norms = [BatchRenorm(momentum, warmup) for _ in (0, *hidden_sizes)]

    def __call__(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        hidden = self._norms[0](inputs, training)
        for layer, norm in zip(self._layers, self._norms[1:], strict=True):
            hidden = norm(self._activation(layer(hidden)), training)
        return hidden
