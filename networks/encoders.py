"""From any nest of raw observations to one vector of features."""

import itertools
import math

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet.networks.initializers import Orthogonal
from sestet.networks.mlp import Network, linear
from sestet.networks.normalizers import Normalizer
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest, Path
from sestet.utils.reduction import Reducer
from sestet.utils.specs import Spec

_SMALLEST_IMAGE = 8


def _height_axis(spec: Spec) -> int:
    """The first of the two adjacent axes that are most likely height and width."""
    ranks = [(min(a, b), a == b) for a, b in itertools.pairwise(spec.shape)]
    return ranks.index(max(ranks))


def _kind(path: Path, spec: Spec) -> str:
    if path[:1] == (MASK_KEY,) or spec.dtype.is_bool:
        return "flags"
    if spec.categorical:
        binary = spec.shape and np.all(spec.minimum == 0) and np.all(spec.maximum == 1)
        return "flags" if binary else "labels"
    if len(spec.shape) >= 2:
        axis = _height_axis(spec)
        large = min(spec.shape[axis : axis + 2]) >= _SMALLEST_IMAGE
        # An image shows two of three signs: its size, a channel axis, byte values.
        if large + (len(spec.shape) >= 3) + (spec.dtype == tf.uint8) >= 2:
            return "image"
    return "vector"


def _one_hot(labels: tf.Tensor, spec: Spec) -> tf.Tensor:
    """The entries' one-hot codes, concatenated."""
    low, high = spec.minimum.ravel().tolist(), spec.maximum.ravel().tolist()
    values = [np.arange(a, b + 1) for a, b in zip(low, high, strict=True)]
    labels = tf.reshape(tf.cast(labels, tf.int64), [-1, len(values)])
    if len(values) > 1:
        entries = np.repeat(np.arange(len(values)), [len(v) for v in values])
        labels = tf.gather(labels, entries, axis=1)
    return tf.cast(tf.equal(labels, np.concatenate(values)), tf.float32)


def _image(pixels: tf.Tensor, spec: Spec) -> tf.Tensor:
    """[N, height, width, channels], in [0, 1] if the spec is bounded."""
    axis = _height_axis(spec)
    others = [i + 1 for i in range(len(spec.shape)) if i not in (axis, axis + 1)]
    channels = math.prod(spec.shape[i - 1] for i in others)
    pixels = tf.transpose(pixels, [0, axis + 1, axis + 2, *others])
    pixels = tf.reshape(pixels, [-1, *spec.shape[axis : axis + 2], channels])
    pixels = tf.cast(pixels, tf.float32)
    low, high = float(spec.minimum.min()), float(spec.maximum.max())
    if not 0 < high - low < 2**31:
        return pixels
    return (pixels - low if low else pixels) * (1 / (high - low))


class Preprocessor(snt.Module):
    """Turns a batch of raw observations into a float32 nest of the same structure.

    Vectors are standardised, labels become one-hot, flags and masks become 0 or 1,
    and images are scaled to [0, 1] with all other axes folded into last channels.
    """

    def __init__(
        self, observation_spec: Nest, normalize: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        leaves = nests.flatten_with_paths(observation_spec)
        self._specs = [spec for _, spec in leaves]
        self.kinds = tuple(_kind(path, spec) for path, spec in leaves)
        self._normalizers = {
            str(i): Normalizer(spec.shape)
            for i, spec in enumerate(self._specs)
            if normalize and self.kinds[i] == "vector"
        }

    def __call__(self, observation: Nest) -> Nest:
        leaves = [self._leaf(*pair) for pair in enumerate(tf.nest.flatten(observation))]
        return tf.nest.pack_sequence_as(observation, leaves)

    def _leaf(self, index: int, leaf: tf.Tensor) -> tf.Tensor:
        kind, spec = self.kinds[index], self._specs[index]
        if kind == "labels":
            return _one_hot(leaf, spec)
        if kind == "image":
            return _image(leaf, spec)
        leaf = tf.cast(leaf, tf.float32)
        if kind == "flags":
            return tf.cast(tf.not_equal(leaf, 0), tf.float32)
        normalizer = self._normalizers.get(str(index))
        return normalizer(leaf) if normalizer else leaf

    def update(self, observation: Nest, reducer: Reducer | None = None) -> None:
        """Adds observations, with any leading axes, to the running statistics."""
        leaves = tf.nest.flatten(observation)
        for index, normalizer in sorted(self._normalizers.items()):
            normalizer.update(leaves[int(index)], reducer)


class ConvNet(snt.Module):
    """The Atari network of Mnih et al. (2015); a smaller one under 36 pixels a side."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)

    @snt.once
    def _initialize(self, images: tf.Tensor) -> None:
        side = min(images.shape[1:3])
        if side >= 36:
            layers, padding, size = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], "VALID", 512
        else:
            stride = 2 if side > 10 else 1
            layers, padding, size = [(16, 3, stride), (32, 3, stride)], "SAME", 128
        gain = math.sqrt(2.0)
        self._layers = [
            snt.Conv2D(*layer, padding=padding, w_init=Orthogonal(gain))
            for layer in layers
        ]
        self._output = linear(size, gain)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        self._initialize(images)
        for layer in self._layers:
            images = tf.nn.relu(layer(images))
        return tf.nn.relu(self._output(_flatten(images)))


def _flatten(leaf: tf.Tensor) -> tf.Tensor:
    return tf.reshape(leaf, [nests.shape_of(leaf)[0], math.prod(leaf.shape[1:])])


class Encoder(snt.Module):
    """Maps a batch of raw observations, of any nest, to features [N, F].

    Args:
        observation_spec: A nest of `Spec`s.
        network: Maps the preprocessed nest (float32 leaves: standardised vectors,
            one-hot labels, channels-last images in [0, 1]) to [N, F]. By default,
            each image goes through a convolutional network, and all is concatenated.
        normalize: Whether to standardise vector leaves by running statistics.
        name: The module's name.
    """

    def __init__(
        self,
        observation_spec: Nest,
        network: Network | None = None,
        normalize: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        observation_spec = specs.as_specs(observation_spec, "observation_spec")
        self._conform = lambda x: specs.conform(x, observation_spec, 1, "observation")
        self.preprocessor = Preprocessor(observation_spec, normalize)
        self._network = network
        self._convolutions = {
            str(i): ConvNet()
            for i, kind in enumerate(self.preprocessor.kinds)
            if kind == "image" and network is None
        }

    def __call__(self, observation: Nest) -> tf.Tensor:
        inputs = self.preprocessor(self._conform(observation))
        if self._network is None:
            leaves = enumerate(tf.nest.flatten(inputs))
            parts = [self._convolutions.get(str(i), _flatten)(x) for i, x in leaves]
            return tf.concat(parts, 1)
        try:
            features = self._network(inputs)
        except (AttributeError, TypeError) as error:
            if not tf.nest.is_nested(inputs):
                raise
            shapes = tf.nest.map_structure(lambda leaf: list(leaf.shape), inputs)
            raise SestetError(
                f"The encoder gets a nest, with the shapes {shapes}, and raised "
                f"{type(error).__name__}: {error}"
            ) from error
        if not tf.is_tensor(features) or features.shape.rank != 2:
            got = getattr(features, "shape", type(features).__name__)
            raise SestetError(f"The encoder must return one [N, F] tensor, got {got}.")
        return features

    def update(self, observation: Nest, reducer: Reducer | None = None) -> None:
        """Adds observations, with any leading axes, to the running statistics."""
        self.preprocessor.update(observation, reducer)
