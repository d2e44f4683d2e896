"""Scoring each discrete action from features of its own."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import sonnet as snt
import tensorflow as tf

from sestet.networks.actions import ActionCodec
from sestet.networks.encoders.nest_encoders import Pool
from sestet.networks.encoders.preprocessing import (
    ITEM_MASK,
    ITEMS,
    ItemPreprocessor,
    flatten,
)
from sestet.utils import masks, nests
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

KEY = "action_features"


def is_in(observation_spec: Nest) -> bool:
    return isinstance(observation_spec, Mapping) and KEY in observation_spec


def describes(observation_spec: Nest, codec: ActionCodec) -> bool:
    """Whether the observation has a feature vector for each discrete action."""
    if not is_in(observation_spec):
        return False
    spec, leaves = observation_spec[KEY], codec.leaves
    one_choice = len(leaves) == 1 and bool(codec.discrete) and leaves[0].size == 1
    if one_choice and isinstance(spec, Spec) and spec.shape[:1] == (codec.num_choices,):
        return True
    warnings.warn(
        f"observation/{KEY} is treated as an ordinary key, since it does not have one "
        f"feature vector for each value of a single Discrete action: it is {spec}, and "
        f"the action is {codec.spec}.",
        stacklevel=2,
    )
    return False


def without(observation: Nest) -> Nest:
    """An observation, or its spec, without the action features and the mask."""
    return {k: x for k, x in observation.items() if k not in (KEY, masks.MASK_KEY)}


class ActionLayout(NamedTuple):
    """A feature layout that ends in `size` features for each of `choices` actions."""

    choices: int
    size: int

    def shared(self, features: tf.Tensor) -> tf.Tensor:
        """The part of features [N, F] that all actions share."""
        return features[:, : features.shape[1] - self.choices * self.size]

    def expand(self, features: tf.Tensor) -> tf.Tensor:
        """[N * choices, ...]: for each action, the shared features and then its own."""
        shared = self.shared(features)
        own = tf.reshape(features[:, shared.shape[1] :], [-1, self.choices, self.size])
        shared = tf.tile(shared[:, None], [1, self.choices, 1])
        return nests.merge_time(tf.concat([shared, own], 2))

    def collect(self, outputs: tf.Tensor) -> tf.Tensor:
        """Reshapes outputs [N * choices, 1, ...] for `expand` to [N, choices, ...]."""
        return tf.reshape(outputs, [-1, self.choices, *outputs.shape[2:]])


class ActionFeatures(snt.Module):
    """Preprocesses all actions' features alike, and pools the allowed actions'."""

    def __init__(
        self, spec: Nest, codec: ActionCodec, normalize: bool, sums_up: bool
    ) -> None:
        super().__init__()
        self._codec = codec
        both = {ITEMS: spec, ITEM_MASK: Spec(spec.shape[:1], tf.bool)}
        self._preprocessor = ItemPreprocessor(both, normalize, f"observation/{KEY}")
        self._pool = Pool() if sums_up else None

    def _items(self, observation: Nest) -> Nest:
        allowed = self._codec.allowed_choices(observation)
        return {ITEMS: observation[KEY], ITEM_MASK: allowed}

    def __call__(self, observation: Nest) -> tuple[Any, tf.Tensor]:
        """The pooled summary [N, S] or None, and features [N, choices * size]."""
        both = self._preprocessor(self._items(observation))
        return self._pool and self._pool(both), flatten(both[ITEMS])

    def update(self, observation: Nest, reducer: Reducer | None) -> None:
        """Adds observations [N] to the running statistics."""
        self._preprocessor.update(self._items(observation), reducer)
