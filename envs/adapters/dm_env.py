"""`dm_env` and TF-Agents environments, seen through the interface of Gymnasium."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet.envs.host.info import DISCOUNT_KEY
from sestet.envs.host.observations import SpaceError
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

_LAST = 2  # The step type that ends an episode, in both libraries.
_PY_METHODS = ("time_step_spec", "observation_spec", "action_spec", "reset", "step")


def is_dm_env(env: Any) -> bool:
    """Whether `env` is a `dm_env.Environment`; does not import that package."""
    module = sys.modules.get("dm_env")
    return module is not None and isinstance(env, module.Environment)


def is_py_environment(env: Any) -> bool:
    """Whether `env` has the methods of TF-Agents' `PyEnvironment`."""
    return all(callable(getattr(type(env), name, None)) for name in _PY_METHODS)


def is_py_batch(env: Any) -> bool:
    """Whether `env` is a TF-Agents environment that has a batch axis."""
    return is_py_environment(env) and getattr(env, "batched", False) is True


def py_members(env: Any, name: str) -> Sequence[Any]:
    """The single environments in a batch of TF-Agents."""
    inner = getattr(env, "pyenv", env)  # A TFPyEnvironment wraps a PyEnvironment.
    if not isinstance(getattr(type(inner), "envs", None), property):
        raise SestetError(
            f"{name} is a batched TF-Agents environment whose members cannot be reset "
            "one at a time. Pass a function that makes one PyEnvironment with no batch "
            "axis."
        )
    return inner.envs


class DmEnv(gymnasium.Env):
    """A `dm_env` environment with Gymnasium's interface.

    A last step with discount 0 terminates the episode, and any other last step
    truncates it. Each step's discount is passed on in its `info`.
    """

    gives_discounts = True

    def __init__(self, env: Any) -> None:
        self.env = env
        self._action_spec = env.action_spec()
        self.observation_space = self._space(env.observation_spec(), False)
        self.action_space = self._space(self._action_spec, True)

    def _space(self, spec: Nest, is_action: bool) -> spaces.Space:
        if isinstance(spec, Mapping):
            return spaces.Dict({k: self._space(x, is_action) for k, x in spec.items()})
        if isinstance(spec, tuple | list):
            return spaces.Tuple([self._space(child, is_action) for child in spec])
        return self._leaf_space(spec, is_action)

    def _leaf_space(self, spec: Any, is_action: bool) -> spaces.Space:
        if hasattr(spec, "num_values"):
            return spaces.Discrete(spec.num_values, dtype=np.dtype(spec.dtype).type)
        return _box(spec)

    def _info(self) -> dict:
        return {}

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Any, dict]:
        return self.env.reset().observation, self._info()

    def step(self, action: Nest) -> tuple[Any, Any, bool, bool, dict]:
        if isinstance(action, dict | tuple):  # The spec may use lists or named tuples.
            action = tf.nest.pack_sequence_as(
                self._action_spec, tf.nest.flatten(action)
            )
        step = self.env.step(action)
        discount = _discount(step.discount)
        last = bool(step.step_type == _LAST)
        terminated = last and discount == 0
        info = self._info() | {DISCOUNT_KEY: discount}
        return step.observation, step.reward, terminated, last and not terminated, info

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class PyEnv(DmEnv):
    """A `PyEnvironment` of TF-Agents, whose discrete specs are bounded integers."""

    def _leaf_space(self, spec: Any, is_action: bool) -> spaces.Space:
        box: Any = _box(spec)
        kind = box.low.dtype
        if kind.kind not in "iu" or (box.shape and not is_action):
            return box
        counts = box.high.astype(np.float64) - box.low + 1
        if np.any(counts > 2**24) or np.any(box.high == np.iinfo(kind).max):
            return box  # Bounded only by its type.
        if box.shape:
            return spaces.MultiDiscrete(counts, dtype=kind.type, start=box.low)
        return spaces.Discrete(int(counts), start=int(box.low), dtype=kind.type)

    def _info(self) -> dict:
        info = self._optional("get_info")
        return dict(info) if isinstance(info, Mapping) else {}

    def _optional(self, method: str, *arguments: Any) -> Any:
        if hasattr(self.env, method):
            with contextlib.suppress(NotImplementedError):
                return getattr(self.env, method)(*arguments)
        return None

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Any, dict]:
        if seed is not None:
            self._optional("seed", seed)
        return super().reset()


def _discount(value: Any) -> float:
    if value is None:
        return 1.0
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf" or not 0 <= array.item() <= 1:
        raise SestetError(f"discount: expected one number from 0 to 1, got {value!r}.")
    return float(array.item())


def _box(spec: Any) -> spaces.Box:
    dtype = np.dtype(spec.dtype)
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
