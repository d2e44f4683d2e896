"""Migrates what older releases stored to the current format, as it is read.

Migrating happens in memory, so a run that is read-only or in use opens too. Only a
trainer that saves into an old run rewrites run.json and config.gin, each atomically.
A checkpoint is never rewritten: each file of variables shows its own format.

To change what is stored, write a `steps.Step` in a file of its own, and list it here.
"""

import pathlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.runs import files
from sestet.training.runs.experiment_record import by_member
from sestet.training.runs.migrations import (
    acting_parts,
    activation,
    actor_batch_norm,
    bandit_prior,
    encoder_version,
    format_1,
    hyperparameters,
    layer_norm,
    moved_names,
    privileged_key,
    replay_layout,
)
from sestet.training.runs.migrations.steps import Record, Step, VariableFile, values_in
from sestet.utils.variables import checkpoint_names

FORMAT_VERSION = 3

# Format 1 differs from format 2 only in its files of variables: see `format_1`.
_STEPS_TO: dict[int, tuple[Step, ...]] = {
    3: (
        moved_names.STEP,
        bandit_prior.STEP,
        encoder_version.STEP,
        activation.STEP,
        layer_norm.STEP,
        actor_batch_norm.STEP,
        privileged_key.STEP,
        replay_layout.STEP,
        acting_parts.STEP,
        hyperparameters.STEP,
    ),
}


def _steps_after(version: int) -> list[Step]:
    return [x for target, steps in _STEPS_TO.items() if target > version for x in steps]


def upgrade_record(record: Record, run_dir: pathlib.Path) -> None:
    """Migrates the contents of run.json to the current format, in place."""
    for step in _steps_after(record["format_version"]):
        step.record(record, run_dir)
    record["format_version"] = FORMAT_VERSION


def upgrade_config(text: str, version: int, record: Record) -> str:
    """Migrates a config.gin of format `version`, given the migrated record."""
    for step in _steps_after(version):
        text = step.config(text, record)
    return text


def upgrade_variables(file: VariableFile, version: int) -> None:
    for step in _steps_after(version):
        step.variables(file)


def adapt_agent(agent: Agent, record: Record) -> None:
    """Sets the agent's unspecified settings to what the run was trained with."""
    for member, own in by_member(agent, record):
        for step in _steps_after(0):
            step.agent(member, own)


def adapt_encoder(agent: Agent, record: Record) -> None:
    """The part of `adapt_agent` that a warm start needs: the encoder version."""
    encoder_version.STEP.agent(agent, record)


def adapt_norms(agent: Agent, record: Record) -> None:
    """The part of `adapt_agent` that a warm start of the actor and critics needs."""
    layer_norm.STEP.agent(agent, record)
    actor_batch_norm.STEP.agent(agent, record)


def own_checkpoint(prefix: pathlib.Path, root: Any) -> pathlib.Path:
    """Prepares the agents in `root` for a user's own checkpoint. Returns `prefix`."""
    with files.plain_path(prefix.parent) as folder:
        is_old = tf.train.load_checkpoint(str(folder / prefix.name)).has_tensor(
            format_1.MARK
        )
    for part in checkpoint_names.objects(root) if is_old else ():
        adapt_encoder(part, {"experiment": {encoder_version.KEY: 1}})
    return prefix


def read_variables_without_header(
    prefix: pathlib.Path, wanted: Mapping[str, Any], whole: bool
) -> VariableFile:
    """Reads a file of format 1 or 2, and migrates it to the current format.

    Args:
        prefix: The file's path prefix.
        wanted: The variables to be read, by name.
        whole: Whether optimisers and targets are wanted too, and not just weights.
    """
    # Format 1 had the best weights only inside the best policy.
    best = prefix.name == "best_weights" and not prefix.with_suffix(".index").exists()
    path = str(prefix.with_name("agent") if best else prefix)
    reader = tf.train.load_checkpoint(path)
    if reader.has_tensor(format_1.MARK):
        values, objects = format_1.read(path, wanted, whole, best), (path, "agent/")
    else:
        values, objects = values_in(reader), (f"{path}.objects", "")
    file = VariableFile(pathlib.Path(path), wanted, values, {}, objects)
    upgrade_variables(file, 2)
    return file
