"""Chooses a backend for one call of `load`, and makes the batch there."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sestet.envs import graph_parameters, limits
from sestet.envs.adapters import atari, envpool, gymnax, members, pettingzoo, selection
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.envs.graph_players import MultiPlayerEnvironment
from sestet.envs.gymnasium_view import to_gymnasium
from sestet.envs.host import layers, outcomes
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.observations import Reading
from sestet.envs.host.serial import SerialEnvironment
from sestet.envs.host.subprocesses import SubprocessEnvironment
from sestet.envs.loading import lookup
from sestet.envs.roster import Seating
from sestet.envs.tasks.registry import GRAPH_TASKS
from sestet.utils import settings, signals
from sestet.utils.errors import SestetError


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of one call of `load`.

    Attributes:
        source: An `EnvSpec`, a factory or an environment; None for an unknown name.
        kwargs: The arguments for the environment.
        options: `kwargs`, and those of Sestet's arguments that define the task.
        wrappers: Gymnasium's, which go around any `graph_wrappers`.
    """

    source: Any
    name: str
    by_name: bool
    num_envs: int | None
    backend: str
    subprocess: bool | int
    any_thread: bool
    kwargs: dict[str, Any]
    options: dict[str, Any]
    reading: Reading
    wrappers: Sequence[layers.Wrapper]
    seating: Seating = dataclasses.field(default_factory=Seating)
    graph_wrappers: Sequence[layers.Wrapper] = ()

    @property
    def count(self) -> int:
        return self.num_envs or 1

    @property
    def host_count(self) -> int:
        return limits.batch_size(
            self.count, "subprocess" if self.subprocess else "host"
        )

    @property
    def needs_host(self) -> bool:
        return bool(self.subprocess or self.wrappers)

    def make(self) -> Environment:
        is_made = isinstance(self.source, Environment)
        # gin passes its bindings again for an environment that is already loaded.
        is_wrapped = is_made and self.options == self.source.options
        wraps = bool(self.graph_wrappers) and not is_wrapped
        with lookup.making(self.name):
            env = self._wrapped_in_graph() if wraps else self._from_source()
        if env.roster is None and self.seating != Seating():
            env.close()
            raise SestetError(
                f"{self.name} has one player, so teams, player_id, hide_state, "
                "max_players and pad_to cannot apply."
            )
        if self.any_thread and isinstance(env, HostEnvironment):
            env.any_thread = True
        if is_made and not (self.by_name or wraps):
            return env
        options = {
            key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for key, value in self.options.items()
        }
        env.options = {
            key: value for key, value in options.items() if _fits_json(value)
        }
        env._makers = (self.source, *self.wrappers, *self.kwargs.values())
        env.loadable = self.by_name and _fits_json(self.options)
        if self.by_name:
            env.name = self.name
        return env

    def _from_source(self) -> Environment:
        if self.by_name and isinstance(self.source, EnvSpec | None):
            return self._with_arcade_rules(self.source)
        return self._from_object(self.source)

    def _wrapped_in_graph(self) -> Environment:
        kwargs = dict(self.kwargs)
        render_mode = kwargs.pop("render_mode", None)
        is_ours = self.by_name and getattr(self.source, "id", self.name) in GRAPH_TASKS
        env = dataclasses.replace(
            self,
            backend="graph" if is_ours else "auto",
            subprocess=False,
            kwargs=kwargs,
            reading=Reading(),
            wrappers=(),
        )._from_source()
        if not isinstance(env, GraphEnvironment):
            if env is not self.source:
                env.close()
            raise SestetError(
                f"{self.name} is a Python environment, so it takes Gymnasium's "
                "wrappers, such as FrameStackObservation and DelayObservation, and no "
                "in-graph ones."
            )
        for wrapper in self.graph_wrappers:
            env = wrapper(env)
        return self._placed(env, render_mode)

    def _remake(self, num_envs: int) -> Environment:
        source = self.source
        if isinstance(source, GraphEnvironment):
            source = graph_parameters.sharing(source, num_envs)
        return dataclasses.replace(self, source=source, num_envs=num_envs).make()

    def _clonable(self, env: HostEnvironment) -> Environment:
        env.remake = self._remake
        return env

    def _with_arcade_rules(self, found: EnvSpec | None) -> Environment:
        """`_from_id`, plus an Atari game's reward clipping and life-loss options."""
        if not atari.is_game(found or gymnasium.registry.get(f"ALE/{self.name}")):
            return self._from_id(found)
        kwargs = dict(self.kwargs)
        switches = {name: kwargs.pop(name, False) for name in outcomes.ARCADE_OPTIONS}
        settings.require(settings.Flag, **switches)
        env: Any = dataclasses.replace(self, kwargs=kwargs)._from_id(found)
        if any(switches.values()):
            env.outcome_rules = outcomes.ArcadeRules(env.num_envs, *switches.values())
        return self._clonable(env)

    def _from_id(self, found: EnvSpec | None) -> Environment:
        if self.backend == "envpool":
            return self._clonable(self._pool(found))
        task = GRAPH_TASKS.get(found.id if found else self.name)
        if task and (found is None or self._prefers_graph(task)):
            return self._from_graph_class(task)
        if found is None:
            raise lookup.unknown(self.name)
        self._require_backend("gym")
        lookup.require_extra(found)
        if not atari.is_atari(found, self.kwargs):
            limits.steps(self.kwargs.get("max_episode_steps"))
            spec = dataclasses.replace(
                lookup.with_entry_point(found), order_enforce=False
            )
            return self._from_factory(
                functools.partial(gymnasium.make, spec, disable_env_checker=True)
            )
        # ale_py's vector environment has no info for the last step of an episode.
        single = self.needs_host or self.reading.info_keys or self.reading.signals
        if single or not atari.can_vectorise(found, self.kwargs):
            factory = atari.single_game_factory(found, **self.kwargs)
            return dataclasses.replace(self, kwargs={})._from_factory(factory)
        return self._clonable(
            atari.make_vector(
                self.name, found, self.host_count, self.reading, self.kwargs
            )
        )

    def _pool(self, spec: EnvSpec | None) -> HostEnvironment:
        if self.wrappers:
            raise SestetError('wrappers need the "gym" backend, not "envpool".')
        spec = spec or gymnasium.registry.get(f"ALE/{self.name}")  # EnvPool's own id.
        if spec is None and lookup.looks_like_atari(self.name):
            raise lookup.unknown(self.name)
        rest = self.host_count, self.reading, self.kwargs
        if spec and atari.is_atari(spec, self.kwargs):
            return atari.make_atari_pool(self.name, spec, *rest)
        return envpool.make_pool(self.name, spec.id if spec else self.name, *rest)

    def _prefers_graph(self, cls: type[GraphEnvironment]) -> bool:
        if self.backend != "auto":
            return self.backend == "graph"
        # Stored runs with no time limit used Gymnasium's version, and must resume on
        # it.
        unlimited = self.kwargs.get("max_episode_steps") == -1
        elsewhere = self.needs_host or self.reading.info_keys or unlimited
        return _takes(cls, self.kwargs) and not elsewhere

    def _from_object(self, source: Any) -> Environment:
        if adapter := selection.jax_adapter(source):
            return self._from_graph_class(adapter)
        if selection.is_ready(source):
            if self.subprocess and not isinstance(source, SubprocessEnvironment):
                raise SestetError(
                    f"{self.name} is already made, so it cannot move to a subprocess. "
                    "Pass a function that makes it."
                )
            ours = isinstance(source, Environment)
            wanted = self.options if ours else self.kwargs
            # gin has passed the same bindings again.
            if ours and wanted == source.options:
                done = dataclasses.replace(self, reading=Reading(), wrappers=())
                return done._from_ready(source)
            if self.kwargs or (wanted and not isinstance(source, GraphEnvironment)):
                raise SestetError(
                    f"{self.name} is already made, so {', '.join(wanted)} cannot "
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
        env = ready
        if pettingzoo.is_pettingzoo(ready):
            one = dataclasses.replace(self, num_envs=1)
            env = one._with_players(lambda: ready, ready, None)
        elif not isinstance(ready, Environment):
            env = selection.adapt(ready, self.name, self.reading, self.wrappers)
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

    def _from_graph_class(self, cls: Callable[..., GraphEnvironment]) -> Environment:
        kwargs = dict(self.kwargs)
        render_mode = kwargs.pop("render_mode", None)
        return self._placed(cls(num_envs=self.count, **kwargs), render_mode)

    def _placed(self, env: GraphEnvironment, render_mode: str | None) -> Environment:
        """An in-graph environment as it is, or as a Python one if that is needed."""
        if isinstance(env, MultiPlayerEnvironment) and hasattr(env, "num_envs"):
            if self.needs_host or self.backend == "gym":
                raise SestetError(
                    f"{self.name} has players and runs in the graph, so it takes no "
                    'subprocess, wrappers or "gym" backend.'
                )
            render_mode = None  # It renders from its state.
            if self.seating != Seating() or not env.is_seated:
                env = env.seated(self.seating)
        for attribute in ("num_envs", "observation_spec", "action_spec"):
            if not hasattr(env, attribute):
                raise SestetError(
                    f"{self.name} has no {attribute}. A GraphEnvironment sets its two "
                    "specs, and its __init__ calls super().__init__(num_envs)."
                )
        if wanted := self.reading.signals:
            env.read_signals(wanted)
            env.signal_names = signals.checked_names(env.signal_names + wanted)
        if self.backend != "gym" and not self.needs_host and render_mode is None:
            self._require_backend("graph")
            if self.reading.info_keys or self.reading.log_keys:
                raise SestetError(
                    f"{self.name} runs in the graph, where there is no info for "
                    "info_keys or log_keys to read. What the agent needs belongs in "
                    "the observation, and what is to be logged among the signals that "
                    "transition returns."
                )
            keys = self.reading.observation_keys
            return env.with_observation_keys(keys) if keys else env
        self._require_backend("gym")
        reading = dataclasses.replace(self.reading, signals=env.signal_names)
        sized = dataclasses.replace(self, num_envs=env.num_envs, reading=reading)
        make = functools.partial(to_gymnasium, env, render_mode)
        host = sized._members(make, [])
        for name in graph_parameters.row_variables(env):
            if np.any((rows := env.get(name)) != rows[0]):
                host.set(name, rows)
        return self._clonable(host)

    def _from_factory(self, factory: Callable[..., Any]) -> Environment:
        if isinstance(factory, gymnax.Named):
            return self._from_graph_class(factory)
        kwargs, request = dict(self.kwargs), self
        asked = None
        if not _takes(factory, {"max_episode_steps": None}):
            asked = kwargs.pop("max_episode_steps", None)
        if limit := limits.steps(asked):
            wrapper = functools.partial(members.TimeLimit, max_episode_steps=limit)
            request = dataclasses.replace(self, wrappers=[wrapper, *self.wrappers])
        make = functools.partial(factory, **kwargs)
        if self.subprocess:
            try:
                if not self.name.startswith("pettingzoo:"):
                    return self._clonable(request._members(make, []))
            except SestetError as error:
                # Only the child process can tell that it has players.
                if pettingzoo.HAS_PLAYERS not in str(error):
                    raise
            return self._clonable(self._with_players(make, None, limit))
        first = make()
        if pettingzoo.is_pettingzoo(first):
            return self._clonable(self._with_players(make, first, limit))
        if adapter := selection.jax_adapter(first):
            return self._placed(adapter(self.count, asked), None)
        if isinstance(first, GraphEnvironment):
            env = graph_parameters.sharing(first, self.num_envs or first.num_envs)
            if asked is not None:
                env.max_episode_steps = limit
            return self._placed(env, None)
        has_options = request.wrappers or self.reading != Reading()
        if isinstance(first, Environment) and has_options:
            raise SestetError(
                f"{self.name} returns a loaded environment, to which no more options "
                "can apply. Give them to the envs.load inside it."
            )
        if selection.is_batched(first):
            return request._from_ready(first)
        self._require_backend("gym")
        return self._clonable(request._members(make, [first]))

    def _with_players(
        self, make: Callable[[], Any], first: Any, limit: int | None
    ) -> HostEnvironment:
        """A batch of PettingZoo environments. `first` is one already made, or None."""
        self._require_backend("gym")
        rest = self.wrappers, self.name, self.reading, self.seating, limit
        made = [] if first is None else [pettingzoo.make_joint(lambda: first, *rest)]
        reading = Reading(log_keys=self.reading.log_keys, signals=self.reading.signals)
        joint = dataclasses.replace(self, reading=reading, wrappers=())
        make = functools.partial(pettingzoo.make_joint, make, *rest)
        return pettingzoo.seat(joint._members(make, made), self.seating)

    def _members(self, make: Callable[[], Any], made: list[Any]) -> HostEnvironment:
        """A batch of single environments: those `made`, and as many more as needed."""
        count = self.host_count
        if self.subprocess:
            processes = None if self.subprocess is True else self.subprocess
            return selection.in_subprocesses(
                self.name, [make] * count, self.reading, self.wrappers, processes
            )
        made = made + [make() for _ in range(count - len(made))]
        prepared = [members.prepare(env, self.wrappers, self.name) for env in made]
        if len({id([*layers.layers_of(env)][-1]) for env in made}) < count:
            raise SestetError(
                f"{self.name} returned the same environment twice. Make a new one in "
                "every call."
            )
        return SerialEnvironment(self.name, prepared, self.reading)

    def _require_backend(self, actual: str) -> None:
        if self.backend not in ("auto", actual):
            advice = ""
            if self.wrappers:
                advice = " Gymnasium's wrappers need a Python environment."
            elif self.backend == "graph":
                advice = f" The in-graph tasks are {', '.join(GRAPH_TASKS)}."
            raise SestetError(
                f'{self.name} cannot run on the "{self.backend}" backend; use '
                f'"{actual}".{advice}'
            )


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
