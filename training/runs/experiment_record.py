"""An experiment as JSON, by which a run directory tells its own from any other."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sestet.agents.base import Agent, constructor_settings
from sestet.envs.base import Environment
from sestet.utils import nests
from sestet.utils.variables import checkpoint_names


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
    """The settings inside a dataclass, a dict or an optimiser."""
    if isinstance(value, type):
        return {}
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if checkpoint_names.is_optimizer(value):
        return {key: x for key, x in vars(value).items() if isinstance(x, float)}
    if dataclasses.is_dataclass(value):
        return {
            f.name: getattr(value, f.name)
            for f in dataclasses.fields(value)
            if f.compare
        }
    return {}


def _settings(name: str, value: Any, parts: Mapping[str, Any]) -> dict[str, Any]:
    """A value and the settings inside it, flat."""
    flat = {name: type(value).__name__ if parts else value}
    for key, part in parts.items():
        if not key.endswith("_spec"):
            flat |= _settings(f"{name}.{key}", part, _parts(part))
    return flat


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Sequence):
        return list(value)
    return getattr(value, "__name__", type(value).__name__)


def describe_experiment(
    agent: Agent, env: Environment | None, seed: int, bonus: Any = None
) -> dict[str, Any]:
    """All that must stay the same for a run to be resumed, as JSON would give it back.

    Networks and functions are known by their names only.
    """
    if (declared := agent.data_request.settings) is None:
        declared = constructor_settings(agent)
    experiment = (
        {"agent": type(agent).__name__, "environment": env and env.name}
        | {"environment_options": env and env.options, "backend": env and env.backend}
        | {"num_envs": env and env.num_envs}
        | {"workers": agent.reducer.workers, "seed": seed}
        | describe_specs(env or agent)
        | _settings("agent", agent, declared)
        | _settings("bonus", bonus, _parts(bonus))
    )
    return json.loads(json.dumps(experiment, default=_for_json, skipkeys=True))
