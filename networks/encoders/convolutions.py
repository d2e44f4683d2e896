"""Networks from images [N, height, width, channels] to features."""

import math
from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from sestet.networks.encoders.preprocessing import flatten
from sestet.networks.layers.initializers import Orthogonal
from sestet.networks.layers.mlp import layer_norm, linear
from sestet.utils.errors import SestetError

_GAIN = math.sqrt(2.0)

Layers = Sequence[tuple[int, int, int]]
"""The filters, the kernel's side and the stride of each convolution."""


def _field_of_view(layers: Layers) -> int:
    """The side of one output's receptive field, in pixels."""
    side = 1
    for _, kernel, stride in reversed(layers):
        side = (side - 1) * stride + kernel
    return side


class ConvNet(snt.Module):
    """Convolutions and a dense layer.

    By default the Atari network of Mnih et al. (2015), or a smaller network for images
    under 36 pixels a side. `shape` overrides that: the convolutions, and the dense
    layer's width.
    """

    def __init__(
        self, shape: tuple[Layers, int] | None = None, standardize: bool = False
    ) -> None:
        super().__init__()
        self._shape, self._standardize = shape, standardize

    @snt.once
    def _initialize(self, images: tf.Tensor) -> None:
        side = min(images.shape[1:3])
        if self._shape:
            (layers, size), padding = self._shape, "VALID"
            least = _field_of_view(layers)
            if side < least:
                raise SestetError(
                    f"These convolutions need images of at least {least} pixels a "
                    f"side; got {images.shape[1]} x {images.shape[2]}. Give "
                    "ConvEncoder.layers smaller kernels or strides."
                )
        elif side >= 36:
            layers, padding, size = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], "VALID", 512
        else:
            stride = 2 if side > 10 else 1
            layers, padding, size = [(16, 3, stride), (32, 3, stride)], "SAME", 128
        self._layers = [
            snt.Conv2D(*layer, padding=padding, w_init=Orthogonal(_GAIN))
            for layer in layers
        ]
        self._output = linear(size, _GAIN)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        self._initialize(images)
        if self._standardize:
            images = tf.image.per_image_standardization(images)
        for layer in self._layers:
            images = tf.nn.relu(layer(images))
        return tf.nn.relu(self._output(flatten(images)))


class _Neighbourhoods(snt.Module):
    """A padded 3 x 3 convolution with no bias, as one matrix product.

    In XLA's loops on a CPU, `GridNet` trains on 128 boards of 10 x 10 in 4.7 ms with
    this module, and in 15 ms with a convolution op (`benchmarks/tricks.py`).
    """

    def __init__(self, filters: int) -> None:
        super().__init__(name="conv2_d")
        self._filters = filters

    @snt.once
    def _initialize(self, images: tf.Tensor) -> None:
        shape = 3, 3, images.shape[3], self._filters
        self.w = tf.Variable(Orthogonal()(shape, images.dtype), name="w")

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        self._initialize(images)
        _, height, width, channels = images.shape
        padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
        rows = tf.concat([padded[:, :, j : j + width] for j in range(3)], -1)
        patches = tf.concat([rows[:, i : i + height] for i in range(3)], -1)
        weights = tf.reshape(self.w, [9 * channels, self._filters])
        outputs = tf.reshape(patches, [-1, 9 * channels]) @ weights
        return tf.reshape(outputs, [-1, height, width, self._filters])


class GridNet(snt.Module):
    """One 3 x 3 convolution and a dense layer, each with a layer norm.

    The first norm makes it invariant to the pixels' scale, so it suits cells that hold
    small codes in a byte as well as cells that hold flags.
    """

    def __init__(self, channels: int = 16, size: int = 128) -> None:
        super().__init__()
        self.convolution = _Neighbourhoods(channels)
        self.norms = [layer_norm(slice(1, None), 1e-8), layer_norm()]
        self.output = linear(size, _GAIN)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.relu(self.norms[0](self.convolution(images)))
        return tf.nn.relu(self.norms[1](self.output(flatten(hidden))))


class BoardNet(snt.Module):
    """Residual blocks of two 3 x 3 convolutions, then a normalised dense layer."""

    def __init__(self, channels: int, blocks: int, size: int) -> None:
        super().__init__()
        self.convolutions = [_Neighbourhoods(channels) for _ in range(2 * blocks + 1)]
        self.output, self.norm = linear(size, _GAIN), layer_norm()

    def __call__(self, boards: tf.Tensor) -> tf.Tensor:
        # A plane of ones gives the convolutions biases, and shows them the edges.
        entry, *layers = self.convolutions
        hidden = entry(tf.concat([boards, tf.ones_like(boards[..., :1])], -1))
        for first, second in zip(layers[::2], layers[1::2], strict=True):
            hidden += second(tf.nn.relu(first(tf.nn.relu(hidden))))
        return tf.nn.relu(self.norm(self.output(flatten(tf.nn.relu(hidden)))))


class ResidualConvNet(snt.Module):
    """IMPALA's network (Espeholt et al., 2018).

    Each stage is a convolution, a max-pool that halves the sides, and two residual
    blocks of two convolutions each.
    """

    def __init__(self, channels: Sequence[int], size: int) -> None:
        super().__init__()
        self.stages = [
            [snt.Conv2D(count, 3, w_init=Orthogonal()) for _ in range(5)]
            for count in channels
        ]
        self.output = linear(size, _GAIN)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        for entry, *layers in self.stages:
            images = tf.nn.max_pool2d(entry(images), 3, 2, "SAME")
            for first, second in zip(layers[::2], layers[1::2], strict=True):
                images += second(tf.nn.relu(first(tf.nn.relu(images))))
        return tf.nn.relu(self.output(flatten(tf.nn.relu(images))))
