"""From any nest of raw observations to one vector of features."""

from typing import Any, ClassVar

import sonnet as snt
import tensorflow as tf

from sestet.networks.encoders import preprocessing
from sestet.networks.encoders.convolutions import ConvNet, GridNet
from sestet.networks.encoders.nest_encoders import Pool
from sestet.networks.interop import calls
from sestet.networks.layers.mlp import Network
from sestet.utils import specs
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.spaces import as_specs
from sestet.utils.variables import modules

_MOST_ONE_HOT_IN_VERSION_1 = 2**16
_LARGEST_GRID = 10


def _oldest_version(observation_spec: Nest) -> int:
    """The lowest version that works: 2 for a set or very many labels, else 1."""
    return 1 + any(
        preprocessing.is_set(spec)
        or preprocessing.label_count(spec) > _MOST_ONE_HOT_IN_VERSION_1
        for _, spec in preprocessing.units(observation_spec)
    )


def versions_differ(observation_spec: Nest) -> bool:
    """Whether the observation has a set, labels to embed, or a small image."""
    return any(
        preprocessing.is_set(spec)
        or preprocessing.label_count(spec) > preprocessing.MOST_ONE_HOT
        or 0 < preprocessing.image_side(spec) <= _LARGEST_GRID
        for _, spec in preprocessing.units(observation_spec)
    )


class Encoder(modules.HasReferences, snt.Module):
    """Maps a batch of raw observations, of any nest, to features [N, F].

    Args:
        observation_spec: A nest of `Spec`s.
        network: Maps the preprocessed nest (float32 leaves: standardised vectors,
            one-hot or embedded labels, channels-last images in [0, 1]) to [N, F]. By
            default, each image and set gets a network, and all is concatenated.
        normalize: Whether to standardise vector leaves by running statistics.
        name: The module's name.
        version: 2 embeds labels of over 512 values, pools sets and has a network of its
            own for small images; 1 does none of that. By default 1, if it suffices.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_convolutions": "parts"}

    def __init__(
        self,
        observation_spec: Nest,
        network: Network | None = None,
        normalize: bool = True,
        name: str | None = None,
        version: int | None = None,
    ) -> None:
        super().__init__(name=name)
        observation_spec = as_specs(observation_spec, "observation_spec")
        if version not in (None, 1, 2):
            raise SestetError(f"The encoder's version must be 1 or 2; got {version!r}.")
        self._version = version or _oldest_version(observation_spec)
        self._observation_spec = observation_spec
        self.preprocessor = preprocessing.Preprocessor(
            observation_spec, normalize, self._version
        )
        self._network = network
        # Also holds each set's `Pool`. Users' checkpoints depend on this name.
        self._convolutions: dict[str, Any] = {}

    def __call__(self, observation: Nest, training: bool = False) -> tf.Tensor:
        spec = self._observation_spec
        observation = specs.conform(observation, spec, 1, "observation")
        if self._network is None:
            runs = self.preprocessor.runs(observation)
            return tf.concat([self._by_default(*run) for run in runs], 1)
        inputs = self.preprocessor(observation)
        try:
            features = calls.call(self._network, inputs, training=training)
        except (AttributeError, TypeError) as error:
            if not tf.nest.is_nested(inputs):
                raise
            shapes = tf.nest.map_structure(lambda leaf: list(leaf.shape), inputs)
            raise SestetError(
                f"The encoder gets a nest, with the shapes {shapes}, and raised "
                f"{type(error).__name__}: {error}"
            ) from error
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            if not self.preprocessor.embeds:
                raise
            raise SestetError(
                f"The encoder gets labels of over {preprocessing.MOST_ONE_HOT} values "
                f"as embeddings, and raised {type(error).__name__}: {error!s:.150} If "
                "it was made for one-hot labels, set encoder_version=1."
            ) from error
        if not tf.is_tensor(features) or features.shape.rank != 2:
            got = getattr(features, "shape", type(features).__name__)
            raise SestetError(f"The encoder must return one [N, F] tensor, got {got}.")
        return features

    def _by_default(self, index: int, leaf: Any) -> tf.Tensor:
        kind, name = self.preprocessor.kinds[index], str(index)
        if kind not in ("image", "set"):
            return preprocessing.flatten(leaf)
        if name not in self._convolutions:
            if kind == "set":
                self._convolutions[name] = Pool(ordered=True)
            elif self._version > 1 and max(leaf.shape[1:3]) <= _LARGEST_GRID:
                self._convolutions[name] = GridNet()
            else:
                self._convolutions[name] = ConvNet()
        return self._convolutions[name](leaf)

    def update(self, observation: Nest, reducer: Reducer | None = None) -> None:
        """Adds observations, with any leading axes, to the running statistics."""
        self.preprocessor.update(observation, reducer)
