"""A plain Python function from one observation to an action, as a policy."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.training.collecting.collection import Behaviour
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.nests import Nest

_NAME = "The function's action"


def is_function(policy: Any) -> bool:
    """Whether it is one, and not an agent, a frozen copy or an export."""
    return callable(policy) and not hasattr(policy, "initial_state")


class Scripted:
    """Calls a function from the graph, with NumPy values, for each observation."""

    def __init__(self, function: Callable[[Nest], Nest], action_spec: Nest) -> None:
        self._function, self._spec = function, action_spec
        self._error: BaseException | None = None

    def behaviour(self, num_envs: int) -> Behaviour:
        """Its extras are NaN: a function may draw its actions, with unknown chances."""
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
        seen, leaves = tf.nest.flatten(observation), tf.nest.flatten(self._spec)

        def call(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return self._actions(tf.nest.pack_sequence_as(observation, arrays))
            except BaseException as error:  # TensorFlow would wrap it.
                self._error = error
                raise SestetError("The function has failed.") from None

        found = tf.nest.flatten(
            tf.numpy_function(call, seen, [x.dtype for x in leaves])
        )
        for action, spec in zip(found, leaves, strict=True):
            action.set_shape([seen[0].shape[0], *spec.shape])
        return tf.nest.pack_sequence_as(self._spec, found)

    def _actions(self, observations: Nest) -> list[np.ndarray]:
        count = len(tf.nest.flatten(observations)[0])
        # Copies, since the function may change them, and they are TensorFlow's memory.
        observations = tf.nest.map_structure(np.array, observations)
        given = (self._function(nests.index(observations, i)) for i in range(count))
        leaves = zip(*map(self._checked, given), strict=True)
        actions = tf.nest.pack_sequence_as(self._spec, list(map(np.stack, leaves)))
        raise_first(specs.out_of_bounds(self._spec, actions, _NAME))
        return tf.nest.flatten(actions)

    def _checked(self, action: Nest) -> list[np.ndarray]:
        """Its leaves in their dtypes, with real numbers clipped to the bounds."""
        if action is None:
            raise SestetError(f"{_NAME} is None; expected {self._spec}.")
        leaves = tf.nest.flatten(specs.conform(action, self._spec, 0, _NAME))
        return [
            np.clip(x, spec.minimum, spec.maximum)
            if spec.dtype.is_floating
            else x.numpy()
            for x, spec in zip(leaves, tf.nest.flatten(self._spec), strict=True)
        ]

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Raises what the function has raised, in place of TensorFlow's error."""
        try:
            yield
        except tf.errors.OpError:
            if self._error is None:
                raise
            raise self._error from self._error.__cause__
