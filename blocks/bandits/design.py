"""Which weights a bandit's linear model has, and which of them share a prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from sestet.blocks.bandits.trunk import Column

Features = tuple[tf.Tensor, tf.Tensor | None]
"""A context [N, C], and each action's own features [N or 1, A, F] if it has any."""


class Groups(NamedTuple):
    """A partition of D weights into G groups, each with one prior variance.

    Attributes:
        members: [D, G], 1 where a weight is in a group.
        optional: [G], true for interactions of the context with the action. Those are
            dropped unless the data gives evidence for them.
        flat: [G], true for the overall mean, which is not shrunk.
    """

    members: np.ndarray
    optional: np.ndarray
    flat: np.ndarray


class Design:
    """The layout of a linear model of the reward.

    Without action features there is a model for each action. With them there is one
    model, on the product of each context feature with each action feature. Both kinds
    of features end in a constant 1. A label that comes as an index is not a dense
    feature: each of its values has a weight for each action, or for each action
    feature.

    Attributes:
        columns: The `Column`s of the context.
        models: M, the number of models.
        context_size: C, the dense features of the context, with the 1.
        own_size: S, the features of an action, with the 1.
        size: D, the dense weights of a model: C * S.
        label_counts: The number of values of each label that comes as an index.
        is_one_hot: [C], true for features that need no scaling.
        groups: The `Groups` of the dense weights.
        label_groups: The `Groups` of the S weights of a label's value.
    """

    def __init__(
        self, num_actions: int, columns: Sequence[Column], own_groups: Sequence[int]
    ) -> None:
        self.columns = tuple(columns)
        self.models = 1 if len(own_groups) else num_actions
        widths = [x.width for x in columns]
        kinds = np.repeat(np.array([x.kind for x in columns], str), widths)
        dense = np.flatnonzero(kinds != "index")
        self._dense = np.append(dense, len(kinds))
        self._indices = np.flatnonzero(kinds == "index")
        self.label_counts = tuple(x.size for x in columns if x.kind == "index")
        self.is_one_hot = np.append(kinds[dense] == "one_hot", False)
        # All numeric features form one group, and each label forms its own.
        owners = np.repeat(np.arange(len(columns)), widths)
        context = _members(np.where(kinds == "numbers", -1, owners)[dense])
        own = _members(own_groups)
        self.context_size, self.own_size = len(context), len(own)
        self.size = self.context_size * self.own_size

        by_context, by_action = (
            np.arange(x.shape[1]) < x.shape[1] - 1 for x in (context, own)
        )
        depends_on_action = by_action | (self.models > 1)
        self.groups = Groups(
            np.kron(context, own),
            np.outer(by_context, depends_on_action).ravel(),
            np.outer(~by_context, ~by_action).ravel(),
        )
        self.label_groups = Groups(own, depends_on_action, np.zeros_like(by_action))

    def split(self, context: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The dense features [N, C] of a context, and the index [N] of each label."""
        labels = [tf.cast(context[:, i], tf.int32) for i in self._indices.tolist()]
        dense = with_one(context)
        return tf.gather(dense, self._dense, axis=1) if labels else dense, labels


def with_one(features: tf.Tensor) -> tf.Tensor:
    """Features with a constant 1 appended to their last axis."""
    paddings = [[0, 0]] * (features.shape.rank - 1) + [[0, 1]]
    return tf.pad(features, paddings, constant_values=1)


def products(context: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
    """The dense features [N, C * S] of a context [N, C] and an action's [N, S]."""
    size = context.shape[1] * own.shape[1]
    return tf.reshape(context[:, :, None] * own[:, None], [-1, size])


def _members(groups: Sequence[int] | np.ndarray) -> np.ndarray:
    """Each feature's group, one-hot, with an extra last group for the constant."""
    names, places = np.unique(groups, return_inverse=True)
    return np.eye(len(names) + 1)[np.append(places, len(names))]
