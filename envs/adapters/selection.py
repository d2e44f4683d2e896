"""Chooses the adapter for an environment that has been made."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import gymnasium
from gymnasium import vector

from sestet.envs.adapters import (
    brax,
    conversion,
    dm_env,
    envpool,
    gymnax,
    members,
    pettingzoo,
    pgx,
)
from sestet.envs.adapters.gymnasium_vector import (
    VectorEnvironment,
    autoreset_mode,
    forgets_resets,
)
from sestet.envs.base import Environment
from sestet.envs.host import layers
from sestet.envs.host.observations import Reading
from sestet.envs.host.serial import SerialEnvironment
from sestet.envs.host.subprocesses import SubprocessEnvironment
from sestet.utils.errors import SestetError

cloudpickle.register_pickle_by_value(members)


def is_batched(env: Any) -> bool:
    """Whether `env` holds a batch of environments already."""
    return (
        isinstance(env, Environment | vector.VectorEnv)
        or envpool.is_pool(env)
        or dm_env.is_py_batch(env)
    )


def jax_adapter(env: Any) -> Callable[..., Any] | None:
    """For a JAX environment, a factory of in-graph batches; otherwise None."""
    for is_one, adapter in (
        (gymnax.is_gymnax, gymnax.GymnaxTask),
        (brax.is_brax, brax.BraxTask),
        (pgx.is_pgx, pgx.adapt),
    ):
        if is_one(env):
            return functools.partial(adapter, env)
    return None


def is_ready(env: Any) -> bool:
    """Whether `env` is an environment, and not a name or a factory."""
    if isinstance(env, type):
        return False
    return (
        is_batched(env)
        or isinstance(env, gymnasium.Env)
        or jax_adapter(env) is not None
        or conversion.is_foreign(env)
        or pettingzoo.is_pettingzoo(env)
    )


def name_of(source: Any) -> str:
    """The name of a factory or a ready environment, for messages."""
    while isinstance(source, functools.partial):
        source = source.func
    if gymnax.is_gymnax(source):
        return gymnax.name_of(source)
    if not is_ready(source):
        return getattr(source, "__name__", type(source).__name__)
    base = getattr(source, "unwrapped", source)
    if isinstance(base, vector.SyncVectorEnv):
        return name_of(base.envs[0])
    name = getattr(getattr(base, "spec", None), "id", getattr(base, "name", None))
    return name if isinstance(name, str) else type(base).__name__


def adapt(
    env: Any, name: str, reading: Reading, wrappers: Sequence[layers.Wrapper]
) -> Environment:
    """A ready Python environment of any kind, as an `Environment`."""

    def serial(envs: Sequence[Any], owner: Any = None) -> Environment:
        prepared = [members.prepare(member, wrappers, name) for member in envs]
        return SerialEnvironment(name, prepared, reading, owner)

    if not is_batched(env):
        return serial([env])
    if dm_env.is_py_batch(env):
        return serial(dm_env.py_members(env, name), env)
    if type(env) is vector.SyncVectorEnv:  # Stepping its members directly is quicker.
        return serial(env.envs, env)
    if isinstance(env, vector.AsyncVectorEnv) and forgets_resets(env):
        env.close()
        return in_subprocesses(name, env.env_fns, reading, wrappers, env.num_envs)
    if _resets_only_as_a_whole(env):
        remade = _member_by_member(env)
        return serial(remade.envs, remade)
    if wrappers:
        raise SestetError(
            f"{name} is a batch already, so wrappers and time limits for single "
            "environments cannot apply. Pass an id or a function that makes one."
        )
    if envpool.is_pool(env):
        return envpool.PoolEnvironment(name, env, reading)
    for layer in layers.layers_of(env):
        if _resets_only_as_a_whole(getattr(layer, "env", None)):
            layer.env = _member_by_member(layer.env)
    return VectorEnvironment(name, env, reading)


def in_subprocesses(
    name: str,
    factories: Sequence[Callable[[], Any]],
    reading: Reading,
    wrappers: Sequence[layers.Wrapper],
    processes: int | None,
) -> SubprocessEnvironment:
    """A batch whose members are made in `processes`; by default one for each core."""
    makers = [functools.partial(members.make, f, wrappers, name) for f in factories]
    return SubprocessEnvironment(name, makers, reading, processes)


def _member_by_member(env: Any) -> vector.SyncVectorEnv:
    """Closes a natively vectorised Gymnasium task, and remakes it member by member."""
    kwargs = dict(env.spec.kwargs)
    for key in ("num_envs", "vectorization_mode"):
        kwargs.pop(key, None)
    make = functools.partial(
        gymnasium.make, env.spec.id, disable_env_checker=True, **kwargs
    )
    env.close()
    return vector.SyncVectorEnv([make] * env.num_envs)


def _resets_only_as_a_whole(env: Any) -> bool:
    """Gymnasium's own vectorised tasks reset at the next step, and take no mask."""
    return (
        type(env).__module__.startswith("gymnasium.envs.")
        and autoreset_mode(env) is vector.AutoresetMode.NEXT_STEP
        and env.spec is not None
    )
