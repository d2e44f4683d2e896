"""`dm_env` environments, seen through the interface of Gymnasium."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet.envs.host import SpaceError
from sestet.utils.nests import Nest


def is_dm_env(env: Any) -> bool:
    """Whether `env` is a `dm_env.Environment`; does not import that package."""
    module = sys.modules.get("dm_env")
    return module is not None and isinstance(env, module.Environment)


class DmEnv(gymnasium.Env):
    """A last step with discount 0 terminates an episode; any other truncates it."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._action_spec = env.action_spec()
        self.observation_space = _space(env.observation_spec())
        self.action_space = _space(self._action_spec)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Any, dict]:
        return self.env.reset().observation, {}

    def step(self, action: Nest) -> tuple[Any, Any, bool, bool, dict]:
        if isinstance(action, dict | tuple):  # The spec may use lists or named tuples.
            action = tf.nest.pack_sequence_as(
                self._action_spec, tf.nest.flatten(action)
            )
        step = self.env.step(action)
        last = bool(step.last())
        terminated = last and bool(step.discount == 0)
        return step.observation, step.reward, terminated, last and not terminated, {}

    def close(self) -> None:
        self.env.close()


def _space(spec: Nest) -> spaces.Space:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space(child) for key, child in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(child) for child in spec])
    dtype = np.dtype(spec.dtype)
    if hasattr(spec, "num_values"):
        return spaces.Discrete(spec.num_values, dtype=dtype.type)
    low: Any
    high: Any
    if hasattr(spec, "minimum"):
        low, high = spec.minimum, spec.maximum
    elif dtype.kind == "f":
        low, high = -np.inf, np.inf
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif dtype.kind == "b":
        low, high = 0, 1
    else:
        raise SpaceError(f"{spec} is not numeric. Wrap the environment to drop it.")
    low, high = (np.full(spec.shape, bound, dtype) for bound in (low, high))
    return spaces.Box(low, high, spec.shape, dtype.type)
