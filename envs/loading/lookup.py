"""Resolving the name of an environment to its spec or factory."""

import contextlib
import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs import registration

from sestet.envs.adapters import brax, conversion, gymnax, pettingzoo, pgx
from sestet.envs.host.environment import describe
from sestet.envs.tasks.registry import GRAPH_TASKS
from sestet.utils.errors import SestetError, import_extra, missing_extra, suggest

# By entry point prefix: the module that an environment needs, and the extra that
# installs it.
_EXTRAS = {
    "gymnasium.envs.box2d": ("Box2D", "box2d"),
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
}


def resolve(name: str) -> Any:
    """The `EnvSpec` or attribute that `name` stands for, or None if it is unknown."""
    module_name, _, key = name.rpartition(":")
    if module_name == "gymnax":
        return gymnax.factory(key)
    if module_name == "brax":
        return brax.factory(key)
    if module_name == "pgx":
        return pgx.factory(key)
    if module_name == "pettingzoo":
        add_current_folder()
        return pettingzoo.factory(key)
    module = import_module(module_name, name) if module_name else None
    if module and all(part.isidentifier() for part in key.split(".")):
        with contextlib.suppress(AttributeError):
            return functools.reduce(getattr, key.split("."), module)
    spec = _registered(key)
    if spec is None and name not in GRAPH_TASKS:
        with contextlib.suppress(ImportError):
            # Importing either package registers its tasks.
            robotic = looks_like_robotics(key)
            importlib.import_module("gymnasium_robotics" if robotic else "ale_py")
        spec = _registered(key)
    return spec or (conversion.old_gym_factory(key) if module else None)


def with_entry_point(spec: registration.EnvSpec) -> registration.EnvSpec:
    """`spec` with its entry point imported, so that gin knows its configurables."""
    if not isinstance(spec.entry_point, str):
        return spec
    creator: Any = registration.load_env_creator(spec.entry_point)
    return dataclasses.replace(spec, entry_point=creator)


def import_all_of(name: str) -> None:
    """Imports the user's own code behind a name of the form "module:..."."""
    if ":" in name and isinstance(found := resolve(name), registration.EnvSpec):
        with making(name):
            with_entry_point(found)


def _registered(key: str) -> registration.EnvSpec | None:
    """The spec of an id; for an id with no version, that of the newest version."""
    if key in gymnasium.registry:
        return gymnasium.registry[key]
    versions = [
        spec
        for spec in gymnasium.registry.values()
        if spec.id == f"{key}-v{spec.version}"
    ]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def add_current_folder() -> None:
    """An installed command does not have the current folder on its import path."""
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_module(module: str, name: str) -> ModuleType:
    """Imports a module that the user named in `name`, or says what is wrong."""
    add_current_folder()
    try:
        return importlib.import_module(module)
    except Exception as error:
        missing = getattr(error, "name", None)
        if module.endswith(".py"):
            raise SestetError(f'{name}: name the module without ".py".') from None
        if isinstance(error, ImportError) and f"{module}.".startswith(f"{missing}."):
            if missing in ("minigrid", "shimmy"):
                raise missing_extra(name, str(missing)) from None
            raise SestetError(
                f"{name}: there is no module {module!r}. Install it, or run from the "
                "folder that holds it."
            ) from None
        raise SestetError(
            f"{name}: importing {module} raised {describe(error)}"
        ) from error


def looks_like_atari(name: str) -> bool:
    """Whether `name` has the form of an id that `ale_py` registers."""
    return name.upper().startswith("ALE/") or "NoFrameskip" in name


def looks_like_robotics(name: str) -> bool:
    """Whether `name` has the form of an id that `gymnasium_robotics` registers."""
    return name.startswith(
        ("Fetch", "HandManipulate", "HandReach", "AntMaze", "PointMaze")
    )


def unknown(name: str) -> SestetError:
    """The error for a name that `resolve` does not know."""
    module, _, key = name.rpartition(":")
    if looks_like_atari(key) and not sys.modules.get("ale_py"):
        return missing_extra(name, "atari")
    if looks_like_robotics(key) and not sys.modules.get("gymnasium_robotics"):
        return missing_extra(name, "robotics")
    known = [*gymnasium.registry, *GRAPH_TASKS]
    if module:
        known += [n for n in dir(sys.modules[module]) if not n.startswith("_")]
    advice = suggest(key, [f"ALE/{key}"] if f"ALE/{key}" in known else known) or (
        " Give a Gymnasium id, module:Id-v0 for one that a module registers, or "
        "module:attribute for a factory or a GraphEnvironment."
    )
    return SestetError(f"Unknown environment {name!r}.{advice}")


def require_extra(spec: registration.EnvSpec) -> None:
    """Says which extra to install, if `spec` needs one that is missing."""
    for prefix, (module, extra) in _EXTRAS.items():
        if str(spec.entry_point).startswith(prefix):
            import_extra(module, spec.id, extra)


@contextlib.contextmanager
def making(name: str) -> Iterator[None]:
    """Adds the environment's name to any error raised while making it."""
    try:
        yield
    except SestetError:
        raise
    except Exception as error:
        raise SestetError(f"{name}: making it raised {describe(error)}") from error
