"""What a migration is made of: a step, and the stored values that it edits."""

import dataclasses
import functools
import pathlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sestet.agents.base import Agent

Record = dict[str, Any]
"""The contents of run.json."""


class Stored(NamedTuple):
    """A value in a checkpoint, which is only read from the disk if it is needed."""

    shape: Any
    read: Callable[[], Any]


def given(value: Any) -> Stored:
    """A value that a migration has computed."""
    return Stored(np.shape(value), lambda: value)


def values_in(reader: Any) -> dict[str, Stored]:
    """Every value in a reader from `tf.train.load_checkpoint`."""
    return {
        name: Stored(shape, functools.partial(reader.get_tensor, name))
        for name, shape in reader.get_variable_to_shape_map().items()
    }


@dataclasses.dataclass
class VariableFile:
    """One file of variables in a checkpoint, open for reading.

    Attributes:
        prefix: Its path. The name is "agent", "runner", "task" or "best_weights".
        wanted: The variables that it is being read into, by their present names.
        values: What it holds, by name.
        roles: For an agent, where its `warm_start_parts` are: a path for each role.
        objects: The prefix of the `tf.train.Checkpoint` that holds its iterators and
            hash tables, and what their paths begin with there.
    """

    prefix: pathlib.Path
    wanted: Mapping[str, Any]
    values: dict[str, Stored]
    roles: dict[str, str]
    objects: tuple[str, str]


def with_agent_setting(text: str, record: Record, name: str, value: Any) -> str:
    """Adds an agent setting to a config.gin, if the agent has the common settings."""
    agent = rf"(?m)^((?:\w+\.)*{re.escape(record['experiment']['agent'])})\."
    if not (owner := re.search(agent + "normalize_observations = ", text)):
        return text
    text = re.sub(rf"{agent}{name} = .*\n?", "", text)
    return f"{text.rstrip()}\n{owner[1]}.{name} = {value}\n"


def _nothing(*_: Any) -> None:
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """One change from a format to the next. Each of its functions is optional.

    None of them writes to the run directory, or imports anything that the run names.

    Attributes:
        record: Edits the contents of run.json in place, given the run directory.
        config: Returns the text of config.gin, given the migrated record. A second
            call must change nothing, since a kill may come between the two files.
        variables: Edits a `VariableFile` in place.
        agent: Given an agent and the migrated record of a run that it opens, sets
            what a program written for that run could not have known to set. It is
            called for runs of every format, because a migrated run keeps its settings.
    """

    record: Callable[[Record, pathlib.Path], None] = _nothing
    config: Callable[[str, Record], str] = lambda text, _: text
    variables: Callable[[VariableFile], None] = _nothing
    agent: Callable[[Agent, Record], None] = _nothing
