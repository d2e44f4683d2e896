"""The settings of an experiment as JSON, and how two such records differ."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sestet.agents.base import Agent, constructor_settings
from sestet.envs.base import Environment
from sestet.training.policies.teams import Teams
from sestet.utils import nests
from sestet.utils.variables import checkpoint_names, modules, optimizers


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


def _parts(value: Any) -> Mapping[str, Any]:
    """The settings inside a dataclass, a dict, a partial function or an optimiser."""
    if isinstance(value, type):
        return {}
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args} | value.keywords
    if checkpoint_names.is_optimizer(value):
        return optimizers.hyperparameters(value)
    if dataclasses.is_dataclass(value):
        return {
            f.name: getattr(value, f.name)
            for f in dataclasses.fields(value)
            if f.compare
        }
    return {}


def _settings(name: str, value: Any, parts: Mapping[str, Any]) -> dict[str, Any]:
    """A value and the settings nested in it, as a flat dict with dotted names."""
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


def as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings in JSON's types, with a name in place of any other object."""
    return json.loads(json.dumps(settings, default=_for_json, skipkeys=True))


def _declared(agent: Agent) -> Mapping[str, Any]:
    declared = agent.data_request.settings
    return constructor_settings(agent) if declared is None else declared


def _inner_agents(agent: Agent) -> dict[str, Agent]:
    """Nested agents, such as HIDIO's scheduler and worker, by attribute name."""
    found = modules.attributes(agent).items()
    return {name: part for name, part in found if isinstance(part, Agent)}


def describe_agent(agent: Agent) -> dict[str, Any]:
    """The agent's settings, and any further settings of its nested agents."""
    declared = _declared(agent)
    settings = _settings("agent", agent, declared)
    for name, inner in _inner_agents(agent).items():
        own = {k: x for k, x in _declared(inner).items() if k not in declared}
        settings |= _settings(f"agent.{name}", inner, own)
    return as_json(settings)


def describe_experiment(
    agent: Agent, env: Environment | None, seed: int, bonus: Any = None
) -> dict[str, Any]:
    """Everything that must stay the same for a run to resume, in JSON's types.

    Networks and functions are known by their names only.
    """
    return as_json(
        {"agent": type(agent).__name__, "environment": env and env.name}
        | {"environment_options": env and env.options, "backend": env and env.backend}
        | {"num_envs": env and env.num_envs}
        | {"workers": agent.reducer.workers, "seed": seed}
        | describe_specs(env if env and not env.roster else agent)
        | describe_agent(agent)
        | _settings("bonus", bonus, _parts(bonus))
    )


def by_member(agent: Any, record: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """Pairs each team's agent, or the only agent, with its view of a run's record."""
    if not isinstance(agent, Teams):
        return [(agent, record)]

    def of_team(prefix: str) -> dict[str, Any]:
        own = {
            "agent" + name.removeprefix(prefix): value
            for name, value in record["experiment"].items()
            if f"{name}.".startswith(f"{prefix}.")
        }
        return record | {"experiment": own}

    return [(x, of_team(f"agent.team_{team}")) for team, x in agent.members.items()]


def differences(saved: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """The names of the settings that have changed since they were saved.

    A setting that `saved` lacks was added in a later release and does not count, unless
    it is an entry of a dict or lies inside a setting that has changed.
    """
    names = [name for name in saved if present.get(name) != saved[name]]
    for name in present:
        parent = name.rpartition(".")[0]
        is_entry = saved.get(parent) in ("dict", "_DictWrapper")
        if name not in saved and (is_entry or parent in names):
            names.append(name)
    return names


def settings_at(
    record: Mapping[str, Any], step: int, latest: dict[str, Any]
) -> dict[str, Any]:
    """A run's `latest` settings, with the changes since a checkpoint's step undone."""
    for change in reversed(record.get("changes", [])):
        if change["step"] >= step:
            latest = {k: x for k, x in latest.items() if k not in change["to"]}
            latest |= change["from"]
    return latest


def apply_settings(
    agent: Agent, record: Mapping[str, Any] | None = None, step: int = 0
) -> None:
    """Makes an agent's settings win over the checkpoint that it has just loaded.

    It calls `apply_settings(changed)` of each module that has that method, with the
    bare names of the settings that differ from those the checkpoint was trained with.

    Args:
        agent: The agent, or any module.
        record: The run.json of the checkpoint's run. With None, no setting differs.
        step: The step of the checkpoint.
    """
    changed: list[str] = []
    if record is not None:
        saved = settings_at(record, step, record["experiment"])
        present = describe_agent(agent)
        changed = [name for name in differences(saved, present) if name in present]
    prefixes = {
        id(part): f"agent.{name}."
        for name, inner in _inner_agents(agent).items()
        for part in modules.parts(inner)
    }
    for part in modules.parts(agent):
        if modules.is_network(part) and hasattr(part, "apply_settings"):
            own = [x for x in changed if x.startswith(prefixes.get(id(part), "agent"))]
            part.apply_settings({name.rpartition(".")[2] for name in own})
