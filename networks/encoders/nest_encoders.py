"""Encoders for an agent's `encoder` argument, for any nest of observations."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import gin
import sonnet as snt
import tensorflow as tf

from sestet.networks.encoders import convolutions
from sestet.networks.encoders.preprocessing import (
    ITEM_MASK,
    ITEMS,
    flatten,
    image_side,
    is_set,
    kind_of,
    units,
)
from sestet.networks.layers import initializers
from sestet.networks.layers.mlp import linear
from sestet.utils import nests, settings
from sestet.utils.errors import SestetError
from sestet.utils.masks import without_mask
from sestet.utils.nests import Nest

_LARGEST_BOARD = 19


class Pool(snt.Module):
    """Runs one network on each item of a set; returns mean, max and log count.

    With `ordered`, a learned position embedding is added to each item.
    """

    def __init__(self, size: int = 64, ordered: bool = False) -> None:
        super().__init__()
        self.layers = [linear(size, math.sqrt(2.0)) for _ in range(2)]
        self._ordered, self.places = ordered, None

    def __call__(self, both: Nest) -> tf.Tensor:
        mask = both[ITEM_MASK][..., None]
        size, length = nests.shape_of(mask)[:2]
        leaves = tf.nest.flatten(nests.merge_time(both[ITEMS]))
        hidden = self.layers[0](tf.concat([flatten(leaf) for leaf in leaves], 1))
        hidden = nests.split_time(hidden, size, length)
        if self._ordered:
            if self.places is None:
                places = initializers.normal(hidden.shape[1:], 0.5)
                self.places = tf.Variable(places, name="places")
            hidden += self.places
        hidden = self.layers[1](nests.merge_time(tf.nn.relu(hidden)))
        hidden = nests.split_time(tf.nn.relu(hidden), size, length) * mask
        count = tf.reduce_sum(mask, 1)
        mean = tf.reduce_sum(hidden, 1) / tf.maximum(count, 1.0)
        return tf.concat([mean, tf.reduce_max(hidden, 1), tf.math.log(1 + count)], 1)


class NestEncoder(snt.Module):
    """Runs a network on each image and each set, and concatenates all features."""

    _CHECKPOINT_NAMES: ClassVar = {"_networks": ""}
    _NEEDS: ClassVar[str]

    def _for_image(self) -> Any:
        return convolutions.ConvNet()

    def _for_set(self) -> Any:
        return Pool(ordered=True)

    @snt.once
    def _initialize(self, found: dict[str, Any]) -> None:
        kinds = {
            name: "set" if is_set(x) else "image" if x.shape.rank == 4 else "vector"
            for name, x in found.items()
        }
        if self._NEEDS not in kinds.values():
            raise SestetError(
                f"{type(self).__name__} needs an observation with "
                + {
                    "image": "an image, of height, width and channels.",
                    "set": f"a Sequence, or a dict of {ITEMS!r} and {ITEM_MASK!r}.",
                }[self._NEEDS]
            )
        make = {"image": self._for_image, "set": self._for_set}
        self._networks = {name: make[x]() for name, x in kinds.items() if x in make}

    def __call__(self, observation: Nest) -> tf.Tensor:
        found = {nests.path_name("observation", p): x for p, x in units(observation)}
        self._initialize(found)
        return tf.concat(
            [self._networks.get(k, flatten)(x) for k, x in found.items()], 1
        )


@gin.configurable(module="sestet.networks")
class ConvEncoder(NestEncoder):
    """For screens: unpadded convolutions and a dense layer, on standardised images.

    The default is the Atari network at half its width.

    Args:
        layers: The (filters, kernel size, stride) of each convolution.
        size: The width of the dense layer.
        standardize: Whether each image is brought to mean 0 and variance 1, which
            makes small things stand out from a plain background.
        name: The module's name.
    """

    _NEEDS = "image"

    def __init__(
        self,
        layers: convolutions.Layers = ((16, 8, 4), (32, 4, 2), (32, 3, 1)),
        size: int = 256,
        standardize: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        is_list = isinstance(layers, tuple | list)
        if not is_list or not all(
            isinstance(x, tuple | list) and len(x) == 3 for x in layers
        ):
            raise SestetError(
                "ConvEncoder.layers must be a sequence of (filters, kernel, stride), "
                f"such as ((16, 8, 4), (32, 4, 2)); got {layers!r}."
            )
        for layer in layers:
            settings.require(settings.Sizes, **{"Each of ConvEncoder.layers": layer})
        settings.require(settings.Size, self, size=size)
        settings.require(settings.Flag, self, standardize=standardize)
        self._shape, self._standardize = (layers, size), standardize

    def _for_image(self) -> Any:
        return convolutions.ConvNet(self._shape, self._standardize)


@gin.configurable(module="sestet.networks")
class GridEncoder(NestEncoder):
    """For boards and small images: a convolution and a dense layer, normalised."""

    _NEEDS = "image"

    def __init__(
        self, channels: int = 16, size: int = 128, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        settings.require(settings.Size, self, channels=channels, size=size)
        self._sizes = channels, size

    def _for_image(self) -> Any:
        return convolutions.GridNet(*self._sizes)


@gin.configurable(module="sestet.networks")
class BoardEncoder(NestEncoder):
    """For board games: AlphaZero's residual tower, at a size that suits a CPU.

    Args:
        channels: The filters of each convolution.
        blocks: The residual blocks, each of two convolutions.
        size: The width of the dense layer at the end.
        name: The module's name.
    """

    _NEEDS = "image"

    def __init__(
        self,
        channels: int = 32,
        blocks: int = 2,
        size: int = 128,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        settings.require(
            settings.Size, self, channels=channels, blocks=blocks, size=size
        )
        self._sizes = channels, blocks, size

    @staticmethod
    def suits(observation_spec: Nest) -> bool:
        """Whether the spec has planes [height, width, channels], at most 19 x 19."""
        leaves = [x for _, x in units(without_mask(observation_spec)) if not is_set(x)]
        sides = [
            image_side(x) or max(x.shape[:2])
            for x in leaves
            if image_side(x) or (len(x.shape) == 3 and kind_of((), x) != "labels")
        ]
        return 0 < max(sides, default=0) <= _LARGEST_BOARD

    def _for_image(self) -> Any:
        return convolutions.BoardNet(*self._sizes)


@gin.configurable(module="sestet.networks")
class ResidualConvEncoder(NestEncoder):
    """IMPALA's residual convolutions, with a stage for each of `channels`."""

    _NEEDS = "image"

    def __init__(
        self,
        channels: Sequence[int] = (16, 32, 32),
        size: int = 256,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        settings.require(settings.Sizes, self, channels=channels)
        settings.require(settings.Size, self, size=size)
        self._sizes = channels, size

    def _for_image(self) -> Any:
        return convolutions.ResidualConvNet(*self._sizes)


@gin.configurable(module="sestet.networks")
class SetEncoder(NestEncoder):
    """For sets of entities: ignores their order and padding (Zaheer et al., 2017)."""

    _NEEDS = "set"

    def __init__(self, size: int = 64, name: str | None = None) -> None:
        super().__init__(name=name)
        settings.require(settings.Size, self, size=size)
        self._size = size

    def _for_set(self) -> Any:
        return Pool(self._size)
