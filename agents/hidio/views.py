"""The observations of HIDIO's scheduler and worker."""

from collections.abc import Mapping
from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet import networks
from sestet.utils import Nest, Spec, privileged

MASK_KEY = "action_mask"


def _mask(observation: Nest) -> Nest:
    return observation.get(MASK_KEY) if isinstance(observation, Mapping) else None


def _flags(leaf: Any) -> Any:
    if isinstance(leaf, Spec):
        return Spec(leaf.shape, tf.bool)
    return tf.not_equal(tf.cast(leaf, tf.float32), 0)


def scheduler_view(observation: Nest, hides: bool = False) -> Nest:
    """An observation, or its spec, nested so that its mask does not mask skills.

    With `hides`, the key `privileged` stays at the top level, for the critics.
    """
    top = {}
    if hides and privileged.is_in(observation):
        top = {privileged.KEY: observation[privileged.KEY]}
        observation = privileged.without(observation)
    mask = _mask(observation)
    if mask is not None:
        observation = {**observation, MASK_KEY: tf.nest.map_structure(_flags, mask)}
    return {"observation": observation, **top}


def worker_view(observation: Nest, skill_and_step: Nest, hides: bool = False) -> Nest:
    """An observation, or its spec, with the skill added. Its mask still applies."""
    view = scheduler_view(observation, hides) | dict(skill_and_step)
    mask = _mask(observation)
    return view if mask is None else view | {MASK_KEY: mask}


class ViewEncoder(snt.Module):
    """Runs a user's encoder on the observation in a view, and appends any skill."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self._encoder = encoder

    def __call__(self, view: Nest, training: bool = False) -> tf.Tensor:
        rest = [view[key] for key in ("skill", "step") if key in view]
        features = networks.call(self._encoder, view["observation"], training=training)
        return tf.concat([features, *rest], 1)
