"""`load`: from a name, a factory or a ready environment to an `Environment`."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sestet.envs import adapters, atari, names, pool
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.envs.gymnasium_view import to_gymnasium
from sestet.envs.host import HostEnvironment
from sestet.envs.processes import SubprocessEnvironment
from sestet.envs.registry import GRAPH_TASKS
from sestet.envs.serial import SerialEnvironment
from sestet.utils.checks import positive_integer
from sestet.utils.errors import SestetError, suggest

BACKENDS = ("auto", "graph", "gym", "envpool")


def load(
    name: Any,
    num_envs: int | None = None,
    backend: str = "auto",
    subprocess: bool | None = None,
    **kwargs: Any,
) -> Environment:
    """Makes a batch of environments.

    gin can set `subprocess` and the keyword arguments, as `envs.load.subprocess`.

    Args:
        name: A Gymnasium id, "module:Id-v0", "module:attribute", a factory, a
            `GraphEnvironment` subclass, or a ready environment of Gymnasium (single
            or vector), EnvPool, `dm_env` or Sestet.
        num_envs: The batch size. By default 1, or that of a ready environment.
        backend: "graph", "gym" or "envpool". "auto" takes the in-graph version if
            there is one that honours the other arguments, and "gym" otherwise.
        subprocess: Whether each environment gets a process; by default it does not.
        **kwargs: For the environment, as in `gymnasium.make`.

    Raises:
        SestetError: Says why the environment cannot be made, and what to do.
    """
    if backend not in BACKENDS:
        raise SestetError(
            f"Unknown backend {backend!r}.{suggest(str(backend), BACKENDS)} "
            f"Choose from {', '.join(BACKENDS)}."
        )
    if num_envs is not None:
        num_envs = positive_integer(num_envs, "num_envs")
    if subprocess is not None:
        kwargs["subprocess"] = subprocess
    kwargs = _with_bindings(**kwargs)
    subprocess = bool(kwargs.pop("subprocess", False))
    if subprocess and backend in ("graph", "envpool"):
        raise SestetError(f'subprocess=True needs the "gym" backend, not "{backend}".')
    return _Request(name, num_envs, backend, subprocess, kwargs).make()


# Apart from `load`, since gin adds its own lines to any error that passes through it.
@gin.configurable("load", module="envs", denylist=["name", "num_envs", "backend"])
def _with_bindings(**kwargs: Any) -> dict[str, Any]:
    return kwargs


@dataclasses.dataclass(frozen=True)
class _Request:
    """The arguments of one call of `load`."""

    source: Any
    num_envs: int | None
    backend: str
    subprocess: bool
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        source = self.source
        return source if isinstance(source, str) else adapters.name_of(source)

    @property
    def count(self) -> int:
        return self.num_envs or 1

    def make(self) -> Environment:
        with names.making(self.name):
            if isinstance(self.source, str):
                env = self._from_string()
            else:
                env = self._from_object(self.source)
        if adapters.is_ready(self.source):
            return env
        options = {
            key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for key, value in self.kwargs.items()
        }
        env.options = {
            key: value for key, value in options.items() if _fits_json(value)
        }
        env.loadable = isinstance(self.source, str) and _fits_json(self.kwargs)
        if isinstance(self.source, str):
            env.name = self.source
        return env

    def _remake(self, num_envs: int) -> Environment:
        source = self.source
        if isinstance(source, GraphEnvironment):
            source = source.clone(num_envs)
        return dataclasses.replace(self, source=source, num_envs=num_envs).make()

    def _clonable(self, env: HostEnvironment) -> Environment:
        env.remake = self._remake
        return env

    def _from_string(self) -> Environment:
        found = names.resolve(self.name)
        if found is not None and not isinstance(found, EnvSpec):
            return self._from_object(found)
        if self.backend == "envpool":
            return self._clonable(self._pool(found))
        graph = GRAPH_TASKS.get(found.id if found else self.name)
        if graph and (found is None or self._prefers_graph(graph)):
            return self._from_graph_class(graph)
        if found is None:
            raise names.unknown(self.name)
        self._require_backend("gym")
        names.require_extra(found)
        if not atari.is_atari(found, self.kwargs):
            spec = dataclasses.replace(
                names.with_entry_point(found), order_enforce=False
            )
            return self._from_factory(
                functools.partial(gymnasium.make, spec, disable_env_checker=True)
            )
        if self.subprocess or not atari.can_vectorise(found, self.kwargs):
            return self._from_factory(functools.partial(atari.make_single, found))
        return self._clonable(
            atari.make_vector(self.name, found, self.count, **self.kwargs)
        )

    def _pool(self, spec: EnvSpec | None) -> HostEnvironment:
        spec = spec or gymnasium.registry.get(f"ALE/{self.name}")  # EnvPool's own id.
        if spec is None and names.looks_like_atari(self.name):
            raise names.unknown(self.name)
        if spec and atari.is_atari(spec, self.kwargs):
            return atari.make_atari_pool(self.name, spec, self.count, **self.kwargs)
        task = spec.id if spec else self.name
        return pool.make_pool(self.name, task, self.count, **self.kwargs)

    def _prefers_graph(self, cls: type[GraphEnvironment]) -> bool:
        if self.backend != "auto":
            return self.backend == "graph"
        # Gymnasium reads a limit of -1 as none at all.
        unlimited = self.kwargs.get("max_episode_steps") == -1
        return _takes(cls, self.kwargs) and not (self.subprocess or unlimited)

    def _from_object(self, source: Any) -> Environment:
        if adapters.is_ready(source):
            if self.subprocess and not isinstance(source, SubprocessEnvironment):
                raise SestetError(
                    f"{self.name} is already made, so it cannot move to a subprocess. "
                    "Pass a function that makes it."
                )
            if self.kwargs and self.kwargs != getattr(source, "options", None):
                raise SestetError(
                    f"{self.name} is already made, so {', '.join(self.kwargs)} cannot "
                    "apply. Pass an id or a function that makes it."
                )
            return self._from_ready(source)
        if isinstance(source, type) and issubclass(source, GraphEnvironment):
            return self._from_graph_class(source)
        if not callable(source):
            raise SestetError(
                "Expected the id of an environment, a factory or a ready environment, "
                f"got {source!r}."
            )
        return self._from_factory(source)

    def _from_ready(self, ready: Any) -> Environment:
        env = adapters.adapt(ready, self.name)
        if self.num_envs not in (None, env.num_envs):
            raise SestetError(
                f"{self.name} is already made with num_envs={env.num_envs}, not "
                f"{self.num_envs}. Leave num_envs out, or pass an id or a function "
                "that makes one environment."
            )
        if isinstance(env, GraphEnvironment):
            return self._placed(env, None)
        self._require_backend(env.backend)
        return env

    def _from_graph_class(self, cls: type[GraphEnvironment]) -> Environment:
        kwargs = dict(self.kwargs)
        render_mode = kwargs.pop("render_mode", None)
        return self._placed(cls(num_envs=self.count, **kwargs), render_mode)

    def _placed(self, env: GraphEnvironment, render_mode: str | None) -> Environment:
        """An in-graph environment as it is, or on the host if that is asked for."""
        for attribute in ("num_envs", "observation_spec", "action_spec"):
            if not hasattr(env, attribute):
                raise SestetError(
                    f"{self.name} has no {attribute}. A GraphEnvironment sets its two "
                    "specs, and its __init__ calls super().__init__(num_envs)."
                )
        if self.backend != "gym" and not self.subprocess and render_mode is None:
            self._require_backend("graph")
            return env
        self._require_backend("gym")
        make = functools.partial(to_gymnasium, env, render_mode)
        if self.subprocess:
            return self._clonable(
                SubprocessEnvironment(self.name, [make] * env.num_envs)
            )
        views = [make() for _ in range(env.num_envs)]
        return self._clonable(SerialEnvironment(self.name, views))

    def _from_factory(self, factory: Callable[..., Any]) -> Environment:
        make = _bound(factory, self.kwargs)
        if self.subprocess:
            return self._clonable(SubprocessEnvironment(self.name, [make] * self.count))
        first = make()
        if isinstance(first, GraphEnvironment):
            return self._placed(first.clone(self.num_envs or first.num_envs), None)
        if adapters.is_batched(first):
            return self._from_ready(first)
        self._require_backend("gym")
        made = [first, *(make() for _ in range(self.count - 1))]
        members = [adapters.single(env, self.name) for env in made]
        if len({id(getattr(env, "unwrapped", env)) for env in made}) < len(made):
            raise SestetError(
                f"{self.name} returned the same environment twice. Make a new one in "
                "every call."
            )
        return self._clonable(SerialEnvironment(self.name, members))

    def _require_backend(self, actual: str) -> None:
        if self.backend not in ("auto", actual):
            advice = ""
            if self.backend == "graph":
                advice = f" The in-graph tasks are {', '.join(GRAPH_TASKS)}."
            raise SestetError(
                f'{self.name} cannot run on the "{self.backend}" backend; use '
                f'"{actual}".{advice}'
            )


def _bound(factory: Callable[..., Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
    """`factory` with its arguments; a time limit that it does not take wraps it."""
    rest = dict(kwargs)
    limit = rest.pop("max_episode_steps", None)
    if limit is None or _takes(factory, {"max_episode_steps": limit}):
        return functools.partial(factory, **kwargs)
    return lambda: gymnasium.wrappers.TimeLimit(factory(**rest), limit)


def _takes(function: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind_partial(**kwargs)
    except TypeError:
        return False
    return True


def _fits_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
