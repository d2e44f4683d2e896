"""An experiment as JSON, by which a run directory tells its own from any other."""

import dataclasses
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
import sonnet as snt

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.utils import nests

_MAY_CHANGE = ("debug_summaries",)


def describe_specs(holder: Agent | Environment) -> dict[str, str]:
    """The shape and dtype of each leaf, and the bounds of those of the action."""
    observation = {
        nests.path_name("observation", path): f"{spec.dtype.name} {list(spec.shape)}"
        for path, spec in nests.flatten_with_paths(holder.observation_spec)
    }
    return observation | {
        nests.path_name("action", path): f"{spec.dtype.name} {list(spec.shape)} from "
        f"{spec.minimum.tolist()} to {spec.maximum.tolist()}"
        for path, spec in nests.flatten_with_paths(holder.action_spec)
    }


def _parts(value: Any) -> dict[str, Any]:
    """The settings inside a dataclass, a dict, an agent or an optimiser."""
    if isinstance(value, type):
        return {}
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if isinstance(value, snt.Optimizer) or hasattr(value, "apply_gradients"):
        return {key: x for key, x in vars(value).items() if isinstance(x, float)}
    parts = _arguments(value) if isinstance(value, Agent) else {}
    if dataclasses.is_dataclass(value):
        parts |= {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    return parts


def _arguments(agent: Agent) -> dict[str, Any]:
    """Each argument of the constructor: its attribute, else its binding or default."""
    try:
        bound = gin.get_bindings(type(agent), resolve_references=False)
    except ValueError:  # The class is not configurable.
        bound = {}
    return {
        name: getattr(agent, name, bound.get(name, parameter.default))
        for name, parameter in inspect.signature(type(agent)).parameters.items()
        if parameter.default is not parameter.empty
        or name in bound
        or hasattr(agent, name)
    }


def _settings(name: str, value: Any) -> dict[str, Any]:
    """A value and the settings inside it, flat."""
    parts = _parts(value)
    flat = {name: type(value).__name__ if parts else value}
    for key, part in parts.items():
        if not key.endswith("_spec") and key not in _MAY_CHANGE:
            flat |= _settings(f"{name}.{key}", part)
    return flat


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Sequence):
        return list(value)
    return getattr(value, "__name__", type(value).__name__)


def describe_experiment(agent: Agent, env: Environment, seed: int) -> dict[str, Any]:
    """All that must stay the same for a run to be resumed, as JSON would give it back.

    Networks and functions are known by their names only.
    """
    experiment = (
        {"agent": type(agent).__name__, "environment": env.name}
        | {"environment_options": env.options, "backend": env.backend}
        | {"num_envs": env.num_envs, "workers": agent.reducer.workers, "seed": seed}
        | describe_specs(env)
        | _settings("agent", agent)
    )
    return json.loads(json.dumps(experiment, default=_for_json, skipkeys=True))
