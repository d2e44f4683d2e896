"""The observations of HIDIO's scheduler and worker."""

from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.networks.mlp import Network
from sestet.utils import nests
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec


def _flags(leaf: Any) -> Any:
    if isinstance(leaf, Spec):
        return Spec(leaf.shape, tf.bool)
    return tf.not_equal(tf.cast(leaf, tf.float32), 0)


def scheduler_view(observation: Nest) -> Nest:
    """An observation, or its spec, nested so that its mask does not mask skills."""
    mask = nests.at_path(observation, (MASK_KEY,))
    if mask is not None:
        observation = {**observation, MASK_KEY: tf.nest.map_structure(_flags, mask)}
    return {"observation": observation}


def worker_view(observation: Nest, skill_and_step: Nest) -> Nest:
    """An observation, or its spec, with the skill beside it and its mask in force."""
    view = scheduler_view(observation) | dict(skill_and_step)
    mask = nests.at_path(observation, (MASK_KEY,))
    return view if mask is None else view | {MASK_KEY: mask}


class ViewEncoder(snt.Module):
    """Runs a user's encoder on the observation in a view, and appends any skill."""

    def __init__(self, encoder: Network) -> None:
        super().__init__()
        self._encoder = encoder

    def __call__(self, view: Nest) -> tf.Tensor:
        rest = [view[key] for key in ("skill", "step") if key in view]
        return tf.concat([self._encoder(view["observation"]), *rest], 1)
