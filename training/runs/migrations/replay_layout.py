"""Runs that release 0.1.0 began keep each observation twice in their replay buffers.

They keep that layout, since one that shares frames might not hold all their
transitions.
"""

import dataclasses
import pathlib

from sestet.agents.base import Agent
from sestet.training.runs.migrations.steps import Record, Step, VariableFile
from sestet.utils.errors import SestetError

_KEY = "agent.replay.observations_once"
_MARK = "replay_predates_observations_once"


def _record(record: Record, _: pathlib.Path) -> None:
    experiment = record["experiment"]
    if not record.pop("replay_shares_frames", False) and "data" not in experiment:
        record[_MARK] = True
        if "agent.replay.capacity" in experiment:
            experiment[_KEY] = False


def _agent(agent: Agent, record: Record) -> None:
    replay = agent.data_request.replay if record.get(_MARK) else None
    if replay is not None and replay.observations_once:
        twice = dataclasses.replace(replay, observations_once=False)
        for name in [name for name, value in vars(agent).items() if value is replay]:
            setattr(agent, name, twice)


def _variables(file: VariableFile) -> None:
    """Raises an error for an old buffer whose settings `_agent` could not change."""
    rings = [name for name in file.wanted if name.split("/")[-1] == "oldest"]
    for name in rings:
        owner = name.removesuffix("oldest")
        if name not in file.values and f"{owner}top_priority" in file.values:
            raise SestetError(
                f"The replay buffer in {file.prefix} keeps each observation twice. To "
                "open it, set ReplaySettings.observations_once=False."
            )


STEP = Step(record=_record, agent=_agent, variables=_variables)
