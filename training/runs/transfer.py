"""Which weights of a run a warm start takes, and where they go in the new agent."""

import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents.base import Agent
from sestet.data.logged.schema import Schema
from sestet.training.runs import carrying, variable_files
from sestet.training.runs.migrations.steps import Stored, given
from sestet.training.runs.variable_files import MismatchError
from sestet.utils.variables import checkpoint_names, modules


def _is_within(name: str, paths: Iterable[str]) -> bool:
    return any(f"{name}/".startswith(f"{path}/") or not path for path in paths)


def _paths_of(agent: Agent, kind: type) -> list[str]:
    paths = checkpoint_names.paths(agent)
    parts = (x for x in modules.parts(agent) if isinstance(x, kind) and id(x) in paths)
    return [paths[id(x)] for x in parts]


def _learned(agent: Agent) -> dict[str, tf.Variable]:
    """The agent's weights, except step counts and normalisers' `frozen` flags."""
    fresh = set()
    for part in modules.parts(agent):
        if isinstance(part, Agent):
            fresh.add(id(modules.raw(part.steps)))
        elif isinstance(part, networks.Normalizer):
            fresh.add(id(modules.raw(part.frozen)))
    weights = checkpoint_names.weights(agent)
    return {name: x for name, x in weights.items() if id(x) not in fresh}


def _moved(name: str, moves: Mapping[str, str]) -> str:
    for old, new in moves.items():
        if _is_within(name, [old]):
            return new + name.removeprefix(old)
    return name


def _fits(values: Mapping[str, Stored], weights: Mapping[str, Any]) -> bool:
    return all(
        name in values and x.shape.is_compatible_with(values[name].shape)
        for name, x in weights.items()
    )


def take_weights(
    agent: Agent,
    prefix: pathlib.Path,
    is_another: bool,
    encoder_only: bool,
    schemas: tuple[Schema, Schema] | None = None,
) -> None:
    """Loads a file's weights into an agent, or raises `MismatchError` and loads none.

    Args:
        agent: The new agent.
        prefix: The file's path prefix.
        is_another: Whether the file is of another algorithm.
        encoder_only: Whether to take just the weights of the `networks.Encoder`s.
        schemas: The file's and the agent's, if both are for tables and they differ.
    """
    roles, moves = variable_files.roles_of(agent), {}
    if is_another:
        with variable_files.reading(prefix, {}, whole=False) as file:
            moves = {path: file.roles.get(role, path) for role, path in roles.items()}
    # From here on, all names are the file's.
    own = {_moved(k, moves) for k in checkpoint_names.everything(agent)}
    weights = {_moved(k, moves): x for k, x in _learned(agent).items()}
    needed = list(moves.values()) or [""]
    if encoder_only:
        needed = _paths_of(agent, networks.Encoder)
        weights = {k: x for k, x in weights.items() if _is_within(k, needed)}
        needed = [x for x in needed if "value_trunk" not in x.split("/")]
    if not weights:
        raise MismatchError(f"{type(agent).__name__} has no such weights to take")
    # These exist only with certain settings, so either side may lack them.
    optional = _paths_of(agent, blocks.RewardScale)
    optional += ["costs", *(f"{x}/costs" for x in _paths_of(agent, Agent) if x)]
    optimizers = _paths_of(agent, blocks.Optimizer)
    tops = {name.split("/")[0] for name in weights}

    def is_needed(name: str) -> bool:
        return _is_within(name, needed) and not _is_within(name, optional)

    def is_a_layer_too_many(name: str) -> bool:
        is_state = checkpoint_names.OF in name or _is_within(name, optimizers)
        elsewhere = is_another and name.split("/")[0] not in tops
        return is_needed(name) and not (name in own or is_state or elsewhere)

    taken, others = {}, dict[str, dict[str, tf.Variable]]()
    for name, variable in weights.items():
        if is_needed(name):
            taken[name] = variable
        else:  # Each optional part or top-level attribute is taken whole or not at all.
            owner = next((x for x in optional if _is_within(name, [x])), None)
            others.setdefault(owner or name.split("/")[0], {})[name] = variable
    with variable_files.reading(prefix, weights, whole=False) as file:
        if schemas:
            found = (x for x in file.values if checkpoint_names.OF not in x)
            stored = {name: np.asarray(file.values[name].read()) for name in found}
            moved = carrying.carried(agent, weights, stored, *schemas, not encoder_only)
            file.values = {name: given(x) for name, x in moved.items()}
        variable_files.require_fit(file.values, taken, is_a_layer_too_many)
        for part in others.values():
            taken |= part if _fits(file.values, part) else {}
        variable_files.assign(file.values, taken)
