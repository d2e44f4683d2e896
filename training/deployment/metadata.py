"""A SavedModel of an agent or a run, with a JSON description."""

import json
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged.schema import Column
from sestet.training.policies import inputs, policy_specs
from sestet.training.policies.saved_policy import SavedPolicy
from sestet.training.policies.signatures import flat_names
from sestet.training.policies.teams import Teams
from sestet.training.runs import destinations, files, run_directory
from sestet.utils import specs

Description = dict[str, Any]
FILE, FOLDER = "sestet.json", "assets.extra"


def to_json(description: Description) -> str:
    return json.dumps(description, allow_nan=False)


def _of_column(column: Column) -> dict[str, Any]:
    record = {"shape": list(column.shape), "dtype": column.dtype}
    if column.labels is not None:
        return record | {"labels": list(column.labels)}
    if column.bounds:
        return record | dict(zip(("minimum", "maximum"), column.bounds, strict=True))
    scales = {"centre": column.centre, "scale": column.scale}
    return record | scales | {"may_be_missing": column.flagged}


def _leaves(policy: Any) -> dict[str, dict[str, Any]]:
    """The description of each leaf of the observation and the action, by path."""
    if table := policy_specs.schema_in(policy):
        columns = {f"observation/{x.name}": x for x in table.features}
        columns = dict(sorted(columns.items())) | {"action": table.action}
        return {path: _of_column(x) for path, x in columns.items()}
    known = policy_specs.carried_by(policy)
    return {path: specs.to_record(spec) for path, spec in known.items()}


def _interface(policy: Any) -> Description:
    """The inputs and outputs of `serving_default`, without the batch axis."""
    leaves = _leaves(policy)
    found = {
        name: {"path": path} | leaves[path]
        for name, path in zip(inputs.names_in(policy, leaves), leaves, strict=True)
    }
    taken = {k: x for k, x in found.items() if k.startswith("observation")}
    given = {k: x for k, x in found.items() if k not in taken}
    if "initial_state" in policy.signatures:
        state = policy.initial_state(1)
        for name, row in zip(
            flat_names("state", state), tf.nest.flatten(state), strict=True
        ):
            given[f"next_{name}"] = specs.to_record(specs.specs_of(row))
            taken[name] = given[f"next_{name}"] | {
                "initial": specs.brief(np.asarray(row)[0, ...])
            }
    # JSON has no infinity, so a bound that is absent is null.
    text = json.dumps({"inputs": taken, "outputs": given})
    return json.loads(text, parse_constant=lambda _: None)


def teams_of(source: Agent | files.PathLike) -> Sequence[str]:
    """The teams of an agent or a run that has one policy per team; else empty."""
    if isinstance(source, Agent):
        return source.team_names if isinstance(source, Teams) else ()
    return run_directory.RunDirectory(source).teams()


def save(
    source: Agent | files.PathLike,
    best: bool,
    folder: pathlib.Path,
    team: str | None = None,
) -> tuple[Any, Description]:
    """Writes a SavedModel with a description. Returns the loaded model and that."""
    own = run_directory.version_of("sestet")
    if isinstance(source, Agent):
        source = source.members[team] if isinstance(source, Teams) and team else source
        SavedPolicy(source).save(folder)
        policy = run_directory.load_saved(folder)
        agent, env, step, trained = type(source).__name__, None, int(source.steps), own
    else:
        run = run_directory.RunDirectory(source)
        origin, record = run.policy_path(best), run.read()
        destinations.copy(origin / (team or ""), str(folder))
        progress = json.loads(origin.with_name("progress.json").read_text("utf-8"))
        policy = run_directory.load_saved(folder)
        policy_specs.attach(policy, run.specs())
        key = f"agent.team_{team}" if team else "agent"
        agent, env = (record["experiment"][x] for x in (key, "environment"))
        step = (progress["best"] if best else progress)["step"]
        trained = record["versions"]["sestet"]
    description = {"agent": agent, "environment": env, "step": step}
    description |= {"team": team} if team else {}
    description |= {"sestet": own, "trained_with": trained} | _interface(policy)
    (folder / FOLDER).mkdir()
    (folder / FOLDER / FILE).write_text(to_json(description), "utf-8")
    return policy, description
