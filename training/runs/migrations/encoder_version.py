"""Before format 3, a run did not always record its encoder version.

Release 0.1.0 had only version 1. Release 0.2.0 recorded None, and took version 2 unless
the user gave a network. The record does not tell a network from a function, so the
version is read from the weights.
"""

import pathlib
import re

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.agents.network_agent import NetworkAgent
from sestet.training.runs import files
from sestet.training.runs.migrations.steps import Record, Step, with_agent_setting

KEY = "agent.encoder_version"

# With any of these leaves, release 0.2.0 used version 2 whatever the networks.
_NEEDS_2 = re.compile(r"observation/(action_features(/.*)?|(.*/)?item_mask)")
# The two versions differ only in how they encode labels and images.
_MAY_DIFFER = re.compile(r"u?int\d+ .*|\w+ \[.*,.*\]")
# An embedding's table, or the convolution of the network for small images.
_WEIGHT_OF_2 = re.compile(r".*encoder/(preprocessor/.*/table|parts/\d+/convolution/w)")


def weight_shapes(run_dir: pathlib.Path) -> dict[str, list[int]]:
    """The weights' shapes in the last readable checkpoint, by name."""
    for index in sorted(run_dir.glob("checkpoints/*[0-9]/agent.index"), reverse=True):
        try:
            with files.plain_path(index.parent) as folder:
                variables = tf.train.list_variables(str(folder / "agent"))
        except (tf.errors.OpError, ValueError):  # Damaged, or just removed.
            continue
        return dict(variables)
    return {}


def _version(experiment: Record, run_dir: pathlib.Path) -> int:
    """The encoder version of a 0.2.0 run; 2 where both versions encode alike."""
    leaves = {k: x for k, x in experiment.items() if k.split("/")[0] == "observation"}
    if any(map(_NEEDS_2.fullmatch, leaves)):
        return 2
    if not any(map(_MAY_DIFFER.fullmatch, leaves.values())):
        return 2
    names = weight_shapes(run_dir)
    return 1 if names and not any(map(_WEIGHT_OF_2.fullmatch, names)) else 2


def _record(record: Record, run_dir: pathlib.Path) -> None:
    experiment = record["experiment"]
    if KEY in experiment:
        experiment[KEY] = experiment[KEY] or _version(experiment, run_dir)
    elif "agent.normalize_observations" in experiment and "agent.encoder" in experiment:
        experiment[KEY] = 1  # A built-in agent, in a run that 0.1.0 began.


def _config(text: str, record: Record) -> str:
    """Binds the version, so that the command builds the right encoder at once."""
    if (version := record["experiment"].get(KEY)) is None:
        return text
    return with_agent_setting(text, record, "encoder_version", version)


def _agent(agent: Agent, record: Record) -> None:
    if isinstance(agent, NetworkAgent) and KEY in record["experiment"]:
        agent.settle_encoder_version(record["experiment"][KEY])


STEP = Step(record=_record, config=_config, agent=_agent)
