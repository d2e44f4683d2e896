"""Chooses the adapter for an environment that has been made."""

import functools
from typing import Any

import gymnasium
from gymnasium import vector

from sestet.envs import dm, pool
from sestet.envs.base import Environment
from sestet.envs.processes import SubprocessEnvironment
from sestet.envs.serial import SerialEnvironment
from sestet.envs.vector import VectorEnvironment, autoreset_mode, forgets_resets
from sestet.utils.errors import SestetError


def is_batched(env: Any) -> bool:
    """Whether `env` holds a batch of environments already."""
    return isinstance(env, Environment | vector.VectorEnv) or pool.is_pool(env)


def is_ready(env: Any) -> bool:
    """Whether `env` is an environment, and not a name or a factory."""
    if isinstance(env, type):
        return False
    return is_batched(env) or isinstance(env, gymnasium.Env) or dm.is_dm_env(env)


def name_of(source: Any) -> str:
    """What to call a factory or a ready environment in messages."""
    while isinstance(source, functools.partial):
        source = source.func
    if not is_ready(source):
        return getattr(source, "__name__", type(source).__name__)
    base = getattr(source, "unwrapped", source)
    if isinstance(base, vector.SyncVectorEnv):
        return name_of(base.envs[0])
    name = getattr(getattr(base, "spec", None), "id", getattr(base, "name", None))
    return name if isinstance(name, str) else type(base).__name__


def single(env: Any, name: str) -> gymnasium.Env:
    """What a factory returned, as one Gymnasium environment."""
    if dm.is_dm_env(env):
        return dm.DmEnv(env)
    if not isinstance(env, gymnasium.Env):
        raise SestetError(
            f"{name} returned a {type(env).__name__}, not an environment. Return a "
            "gymnasium.Env, a vector environment or a dm_env.Environment."
        )
    return env


def adapt(env: Any, name: str) -> Environment:
    """A ready environment of any kind, as an `Environment`."""
    if isinstance(env, Environment):
        return env
    if pool.is_pool(env):
        return pool.PoolEnvironment(name, env)
    if not isinstance(env, vector.VectorEnv):
        return SerialEnvironment(name, [single(env, name)])
    if type(env) is vector.SyncVectorEnv:  # Stepping its members directly is quicker.
        return SerialEnvironment(name, env.envs, owner=env)
    if isinstance(env, vector.AsyncVectorEnv) and forgets_resets(env):
        env.close()
        return SubprocessEnvironment(name, env.env_fns)
    if _resets_only_as_a_whole(env) and env.spec:
        kwargs = dict(env.spec.kwargs)
        for key in ("num_envs", "vectorization_mode"):
            kwargs.pop(key, None)
        make = functools.partial(gymnasium.make, env.spec.id, disable_env_checker=True)
        members = [make(**kwargs) for _ in range(env.num_envs)]
        env.close()
        return SerialEnvironment(name, members)
    return VectorEnvironment(name, env)


def _resets_only_as_a_whole(env: vector.VectorEnv) -> bool:
    """Gymnasium's own vectorised tasks reset at the next step, and take no mask."""
    return (
        type(env).__module__.startswith("gymnasium.envs.")
        and autoreset_mode(env) is vector.AutoresetMode.NEXT_STEP
    )
