"""Finding PettingZoo's environments, and making batches of them."""

import importlib
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from sestet.envs import roster
from sestet.envs.adapters.joint_env import JointEnv
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.layers import Wrapper
from sestet.utils.errors import SestetError, import_extra

HAS_PLAYERS = "has several players"
"""Part of the error for a multi-player environment where one player is expected."""

_FAMILIES = r"(atari|butterfly|classic|sisl|test\.example_envs)\."


def is_published(key: str) -> bool:
    """Whether `key` looks like the name of a PettingZoo or mpe2 environment."""
    return bool(re.fullmatch(rf"(mpe2\.|(pettingzoo\.)?{_FAMILIES})\w+_v\d+", key))


def is_pettingzoo(env: Any) -> bool:
    """Whether `env` is a PettingZoo parallel or AEC environment; imports nothing."""
    module = sys.modules.get("pettingzoo")
    return module is not None and isinstance(env, module.ParallelEnv | module.AECEnv)


def factory(key: str) -> Callable[..., Any]:
    """The factory for a name such as "mpe2.simple_spread_v4" or "classic.rps_v2"."""
    name = f"pettingzoo:{key}"
    import_extra("pettingzoo", name, "pettingzoo")
    if key.startswith("mpe2."):
        import_extra("mpe2", name, "pettingzoo")
    elif re.match(_FAMILIES, key):
        key = f"pettingzoo.{key}"
    try:
        # PettingZoo deprecates imports in favour of its registry.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            module = importlib.import_module(key)
    except (ImportError, ValueError) as error:
        raise SestetError(
            f"{name}: cannot import {key} ({error}). Name a module that has "
            "parallel_env or env, such as pettingzoo:mpe2.simple_spread_v4."
        ) from error
    for attribute in ("parallel_env", "env"):
        if callable(found := getattr(module, attribute, None)):
            return found
    raise SestetError(f"{name}: the module has neither parallel_env nor env.")


def make_joint(
    make: Callable[[], Any], wrappers: Sequence[Wrapper], name: str, *options: Any
) -> JointEnv:
    """One environment in its own wrappers, with the `options` of `JointEnv`."""
    env = make()
    for wrapper in wrappers:
        env = wrapper(env)
    if not is_pettingzoo(env):
        raise SestetError(
            f"{name}: expected one of PettingZoo's environments, got {env!r:.100}. Its "
            "wrappers must be PettingZoo's too."
        )
    return JointEnv(env, name, *options)


def seat(batch: HostEnvironment, seating: roster.Seating) -> HostEnvironment:
    """Gives a batch of `JointEnv`s its roster, and the specs of one player."""
    names, joint = batch.reach("get", "seat_names")[0], batch.observation_spec
    batch.roster = roster.Roster(
        {name: joint["players"][name] for name in names},
        {name: batch.action_spec[name] for name in names},
        joint.get("state"),
        batch.reach("get", "takes_turns")[0],
        sorted(joint["signals"]),
        seating,
    )
    batch.observation_spec, batch.action_spec = batch.roster.own_specs()
    return batch
