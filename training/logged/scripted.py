"""A plain Python function from one observation to an action, as a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.host.arrays import Layout, Leaves
from sestet.envs.host.crossing import Crossing
from sestet.training.collecting.collection import Behaviour
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.nests import Nest

_NAME = "The function's action"


def is_function(policy: Any) -> bool:
    """Whether `policy` is a plain function: not an agent, frozen copy or export."""
    return callable(policy) and not hasattr(policy, "initial_state")


class Scripted:
    """Calls a function from the graph, with NumPy values, for each observation."""

    def __init__(self, function: Callable[[Nest], Nest], action_spec: Nest) -> None:
        self._function, self._spec = function, action_spec
        self._cross = Crossing()
        self.plain_errors = self._cross.plain_errors

    def behaviour(self, num_envs: int) -> Behaviour:
        """The extras (log-probabilities) are NaN, since the function may be random."""
        return Behaviour(
            lambda size: {},
            lambda state, done: state,
            lambda seen, state, seed: (
                self._act(seen),
                tf.fill([num_envs], np.nan),
                {},
            ),
            tf.TensorSpec([]),
        )

    def _act(self, observation: Nest) -> Nest:
        """The actions [B] for observations [B]."""
        seen = tf.nest.flatten(observation)
        count = seen[0].shape[0]

        def act(arrays: Leaves) -> Leaves:
            # Copy, since the function may modify arrays whose memory TensorFlow owns.
            rows = tf.nest.pack_sequence_as(observation, list(map(np.array, arrays)))
            given = (self._function(nests.index(rows, i)) for i in range(count))
            leaves = list(map(np.stack, zip(*map(self._checked, given), strict=True)))
            raise_first(specs.out_of_bounds(self._spec, leaves, _NAME))
            return leaves

        outputs = Layout("action", self._spec, count).leaves
        return tf.nest.pack_sequence_as(self._spec, self._cross(act, seen, outputs))

    def _checked(self, action: Nest) -> list[np.ndarray]:
        """The action's leaves in the spec's dtypes, with floats clipped to bounds."""
        if action is None:
            raise SestetError(f"{_NAME} is None; expected {self._spec}.")
        leaves = tf.nest.flatten(specs.conform(action, self._spec, 0, _NAME))
        return [
            np.clip(x, spec.minimum, spec.maximum)
            if spec.dtype.is_floating
            else x.numpy()
            for x, spec in zip(leaves, tf.nest.flatten(self._spec), strict=True)
        ]
