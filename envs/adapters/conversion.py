"""Gives the single environments of other libraries the interface of Gymnasium."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium

from sestet.envs import limits
from sestet.envs.adapters import dm_env, pettingzoo
from sestet.envs.host import layers
from sestet.utils.errors import SestetError, import_extra


def _is_old_gym(env: Any) -> bool:
    module = sys.modules.get("gym")
    return module is not None and isinstance(env, module.Env)


def is_foreign(env: Any) -> bool:
    """Whether `env` is from `dm_env`, TF-Agents or Gym; imports none of them."""
    return dm_env.is_dm_env(env) or dm_env.is_py_environment(env) or _is_old_gym(env)


def as_gymnasium(env: Any, name: str) -> Any:
    """Converts what the factory `name` returned to one Gymnasium environment."""
    if pettingzoo.is_pettingzoo(env):
        raise SestetError(f"{name} {pettingzoo.HAS_PLAYERS}.")
    if dm_env.is_dm_env(env):
        return dm_env.DmEnv(env)
    if dm_env.is_py_environment(env) and not dm_env.is_py_batch(env):
        return dm_env.PyEnv(env)
    if hasattr(env, "num_envs") or dm_env.is_py_batch(env):
        raise SestetError(
            f"{name} returned a {type(env).__name__}, which is a batch. Here a factory "
            "must return one gymnasium.Env, or a dm_env, TF-Agents or Gym environment."
        )
    if _is_old_gym(env):
        return _through_shimmy(env, name)
    if all(hasattr(env, x) for x in ("reset", "step", "close")) and isinstance(
        getattr(env, "observation_space", None), gymnasium.Space
    ):
        return env
    raise SestetError(
        f"{name} returned a {type(env).__name__}, not an environment. Return a "
        "gymnasium.Env, a vector environment, or a dm_env, TF-Agents, Gym or gymnax "
        "environment."
    )


def _through_shimmy(env: Any, name: str) -> gymnasium.Env:
    shimmy = import_extra("shimmy", f"{name}, an environment of the old Gym,", "shimmy")
    if _takes_a_seed(env):
        return shimmy.GymV26CompatibilityV0(env=env)
    if not hasattr(env, "seed"):  # Gym 0.26 took it out of the base class.
        env.seed = lambda seed: None
    return shimmy.GymV21CompatibilityV0(env=env)


def _takes_a_seed(env: Any) -> bool:
    """Whether `env` has the interface of Gym 0.26, which Gymnasium kept."""
    return any(
        "seed" in inspect.signature(layer.reset).parameters
        for layer in layers.layers_of(env)
    )


def old_gym_factory(key: str) -> Callable[..., Any] | None:
    """The factory for the old Gym's id `key`; None if it is not registered there."""
    gym = sys.modules.get("gym")
    if gym is None:
        return None
    known = getattr(gym.envs.registry, "env_specs", gym.envs.registry)
    return functools.partial(_make_old_gym, gym.spec(key)) if key in known else None


def _make_old_gym(spec: Any, max_episode_steps: Any = None, **kwargs: Any) -> Any:
    # Avoid gym.make, whose wrappers suit only one of Gym's two interfaces.
    creator = spec.entry_point
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    env = as_gymnasium(creator(**(getattr(spec, "kwargs", {}) | kwargs)), spec.id)
    limit = limits.steps(max_episode_steps or spec.max_episode_steps)
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
