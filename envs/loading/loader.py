"""`load`: from a name, a factory or a ready environment to an `Environment`."""

import dataclasses
import inspect
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sestet.envs import limits
from sestet.envs.adapters import selection
from sestet.envs.base import Environment
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.observations import Reading
from sestet.envs.loading import lookup
from sestet.envs.loading import wrappers as named_wrappers
from sestet.envs.loading.backends import Request
from sestet.envs.roster import Seating
from sestet.utils import configurables
from sestet.utils.errors import SestetError, suggest
from sestet.utils.settings import Flag, require

BACKENDS = ("auto", "graph", "gym", "envpool")
_SEATING = tuple(field.name for field in dataclasses.fields(Seating))
_READING = tuple(x.name for x in dataclasses.fields(Reading) if x.compare)
_OURS = ("wrappers", *_READING, *_SEATING)


def load(
    name: Any,
    num_envs: int | None = None,
    backend: str = "auto",
    subprocess: bool | int | None = None,
    *,
    any_thread: bool | None = None,
    wrappers: Sequence[Any] | None = None,
    observation_keys: Sequence[str] | None = None,
    info_keys: Sequence[str] | None = None,
    log_keys: Sequence[str] | None = None,
    signals: Sequence[str] | None = None,
    max_sequence_length: int | None = None,
    teams: Mapping[str, Any] | None = None,
    player_id: bool | None = None,
    hide_state: bool | None = None,
    max_players: int | None = None,
    pad_to: Sequence[int] | None = None,
    **kwargs: Any,
) -> Environment:
    """Makes a batch of environments.

    gin can set all but the first three arguments, as `envs.load.subprocess`.

    Args:
        name: A Gymnasium id, "module:Id-v0", "gymnax:Id", "brax:name",
            "pettingzoo:module", "module:attribute", a factory, a `GraphEnvironment`
            subclass, or a ready environment of Gymnasium (single or vector),
            PettingZoo, EnvPool, `dm_env`, TF-Agents, Gym, gymnax, Brax or Sestet.
        num_envs: The number of parallel environments; by default 1, or a ready batch's.
        backend: "graph", "gym" or "envpool". "auto" takes the in-graph version if
            there is one that honours the other arguments, and "gym" otherwise.
        subprocess: True spreads the environments over one process for each core, and
            a number over that many processes. By default they run in this process.
        any_thread: Declares that any thread may step the environment, which is a
            little faster. By default, only the thread that calls the trainer does.
        wrappers: Wrappers, innermost first: classes, functions, or names such as
            "module:Wrapper(size=5)". A `GraphWrapper`, such as "ActionDelay(2)", keeps
            a task in the graph. Gymnasium's make it a Python environment.
        observation_keys: The entries of a dict observation to keep; by default, all
            whose space is known.
        info_keys: Entries of `info` for the agent to see. The observation becomes a
            dict of them, with the original under "observation". An empty list says
            that an "action_mask" in `info` is to be ignored.
        log_keys: Keys of numbers that `info` sometimes has, whose means are logged.
        signals: Keys of numbers that `info` has in every step, such as "cost". They
            reach the learner and the logs, and never the policy.
        max_sequence_length: The length that a `Sequence` is padded to; by default 64.
        teams: Maps a team's name to the players that share its policy: a list of names,
            or a pattern such as "red_*". Other players share one if their spaces match.
        player_id: Whether a player's observation has its index in its team.
        hide_state: Whether to hide the global state from critics and mixers.
        max_players: For a PettingZoo environment without `possible_agents`, the largest
            number of players with equal spaces that play at the same time.
        pad_to: For a PettingZoo environment whose players' sizes differ or change, the
            observation size and the number of actions that all are padded to.
        **kwargs: For the environment, as in `gymnasium.make`. Any argument from
            `wrappers` on goes to the environment, if that has a parameter of the same
            name.

    Raises:
        SestetError: Says why the environment cannot be made, and what to do.
    """
    if backend not in BACKENDS:
        raise SestetError(
            f"Unknown backend {backend!r}.{suggest(str(backend), BACKENDS)} "
            f"Choose from {', '.join(BACKENDS)}."
        )
    if num_envs is not None:
        num_envs = limits.batch_size(num_envs, "graph")
    given = {
        "subprocess": subprocess,
        "any_thread": any_thread,
        "wrappers": wrappers,
        "observation_keys": observation_keys,
        "info_keys": info_keys,
        "log_keys": log_keys,
        "signals": signals,
        "max_sequence_length": max_sequence_length,
        "teams": teams,
        "player_id": player_id,
        "hide_state": hide_state,
        "max_players": max_players,
        "pad_to": pad_to,
    }
    kwargs |= {key: value for key, value in given.items() if value is not None}
    kwargs = _with_bindings(**kwargs)
    subprocess = _processes(kwargs.pop("subprocess", None))
    any_thread = kwargs.pop("any_thread", False)
    require(Flag, any_thread=any_thread)
    if subprocess and backend in ("graph", "envpool"):
        raise SestetError(f'subprocess=True needs the "gym" backend, not "{backend}".')
    request = _request(name, num_envs, backend, subprocess, any_thread, kwargs)
    before = configurables.called()
    env = request.make()
    configurables.note_calls(env.name, before)
    if isinstance(env, HostEnvironment) and request.reading.ignores_info:
        env.ignores_info = True
        if env.roster is not None:  # It then decides what the players observe.
            env.options["info_keys"] = []
    if env is not name and isinstance(env, HostEnvironment) and env.observer.left_out:
        warnings.warn(
            f"{env.name}: the agent will not see {', '.join(env.observer.left_out)}, "
            "whose space cannot be read. Encode it with one of envs.load.wrappers, or "
            "name the entries to keep in envs.load.observation_keys.",
            stacklevel=2,
        )
    return env


def _processes(value: Any) -> bool | int:
    """The checked `subprocess` option: a flag, or a number of processes."""
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral) and int(value) >= 0:
        return int(value)
    raise SestetError(
        f"subprocess must be True or False, or a number of processes; got {value!r}."
    )


# Separate from `load`, since gin adds its own lines to any error that passes through a
# configurable.
@gin.configurable("load", module="envs", denylist=["name", "num_envs", "backend"])
def _with_bindings(**kwargs: Any) -> dict[str, Any]:
    return kwargs


def _request(
    source: Any,
    num_envs: int | None,
    backend: str,
    subprocess: bool | int,
    any_thread: bool,
    arguments: dict[str, Any],
) -> Request:
    """Resolves `source`, and splits Sestet's arguments from the environment's."""
    name = source if isinstance(source, str) else selection.name_of(source)
    with lookup.making(name):
        found = lookup.resolve(name) if isinstance(source, str) else source
        ours = [key for key in _OURS if key in arguments and not _has(found, key)]
    kwargs, options = dict(arguments), dict(arguments)
    settings = {key: kwargs.pop(key) for key in ours}
    in_graph, wrappers, texts = named_wrappers.resolve(settings.pop("wrappers", None))
    seating = {key: settings.pop(key) for key in _SEATING if key in settings}
    reading = Reading.of(settings)
    for key in ours:  # Record the options that define the task, in JSON's types.
        value = texts if key == "wrappers" else getattr(reading, key, seating.get(key))
        options[key] = list(value) if isinstance(value, tuple) else value
        if key == "log_keys" or not value:
            del options[key]
    return Request(
        source=found,
        name=name,
        by_name=isinstance(source, str),
        num_envs=num_envs,
        backend=backend,
        subprocess=subprocess,
        any_thread=any_thread,
        kwargs=kwargs,
        options=options,
        reading=reading,
        wrappers=wrappers,
        graph_wrappers=in_graph,
        seating=Seating(**seating),
    )


def _has(source: Any, parameter: str) -> bool:
    """Whether the environment's constructor or factory itself takes `parameter`."""
    if isinstance(source, EnvSpec):
        if parameter in source.kwargs:
            return True
        lookup.require_extra(source)
        source = lookup.with_entry_point(source).entry_point
    try:
        return parameter in inspect.signature(source).parameters
    except (TypeError, ValueError):
        return False
