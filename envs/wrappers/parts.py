"""The parts of an observation that wrappers change, keep and add."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from sestet.utils import goals, masks, privileged
from sestet.utils.nests import Nest

# Agents read these entries by name, and need them exact and current.
_RESERVED = (masks.MASK_KEY, "action_features", goals.ACHIEVED, goals.DESIRED)


def sensed(observation: Nest) -> Nest:
    """An observation, or its spec, without `privileged` and the other reserved keys."""
    seen = privileged.without(observation)
    if not isinstance(seen, Mapping):
        return seen
    return {key: part for key, part in seen.items() if key not in _RESERVED}


def with_sensed(observation: Nest, changed: Nest) -> Nest:
    """An observation, or its spec, with `changed` in place of what `sensed` gives."""
    seen = privileged.without(observation)
    if isinstance(seen, Mapping):
        changed = {**seen, **changed}
    if privileged.is_in(observation):
        return privileged.joined(changed, observation[privileged.KEY])
    return changed


def with_privileged(observation: Nest, name: str, value: Nest) -> Nest:
    """An observation, or its spec, with one more entry in the dict `privileged`."""
    hidden = observation[privileged.KEY] if privileged.is_in(observation) else {}
    if not isinstance(hidden, Mapping) or name in hidden:
        hidden = {"task": hidden}
    return privileged.joined(privileged.without(observation), {**hidden, name: value})


def idle_action(action_spec: Nest, num_envs: int) -> Nest:
    """For each environment, the action within the bounds that is nearest to zero."""
    return tf.nest.map_structure(
        lambda x: tf.constant(
            np.zeros([num_envs, *x.shape]).clip(x.minimum, x.maximum), x.dtype
        ),
        action_spec,
    )
