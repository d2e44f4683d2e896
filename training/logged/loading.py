"""Loading logged data, with its own specs or an agent's, environment's or policy's."""

import os
from collections.abc import Sequence
from typing import Any

from sestet.agents.base import Agent
from sestet.data.logged import leakage, schema
from sestet.data.logged.logged_data import LoggedData, Specs, without_privileged
from sestet.envs.base import Environment
from sestet.training.logged import history, sources
from sestet.training.policies import policy_specs
from sestet.training.policies.teams import Teams
from sestet.training.runs import data_record
from sestet.training.runs.run_directory import RunDirectory, read_policy
from sestet.utils import privileged, settings, specs
from sestet.utils.errors import SestetError


def specs_like(like: Any) -> Specs:
    if isinstance(like, Specs):
        return like
    roster = like.roster if isinstance(like, Environment) else None
    if isinstance(like, Teams) or (roster and len(roster.teams) > 1):
        name = like.name if roster else "The agent"
        raise SestetError(
            f"{name} has several teams, and logged data describes a single player."
        )
    if isinstance(like, Agent | Environment | LoggedData):
        return Specs(like.observation_spec, like.action_spec)
    return policy_specs.nests_of(
        read_policy(like) if isinstance(like, str | os.PathLike) else like
    )


def _signals_like(like: Any) -> tuple[str, ...]:
    if isinstance(like, Environment | LoggedData):
        return like.signal_names
    return like.data_request.signals if isinstance(like, Agent) else ()


def load_data(source: Any, like: Any = None, *, rescale: bool = False) -> LoggedData:
    """Reads and checks logged data, which a `Trainer` takes in place of an environment.

    Args:
        source: A `Table`, or the path of one; a pandas, Polars or Arrow table; a folder
            that `record` wrote; a Minari dataset, its folder or its id; or a
            `tf.data.Dataset` of single transitions.
        like: An environment, an agent, a loaded export or other data, whose specs,
            signals and schema are used. Or a run directory to continue from, whose
            schema gains the table's new labels and actions. By default the specs come
            from the data.
        rescale: With a run directory, whether numbers are standardised by all the rows
            so far, and not by the run's scales. A bandit's prior depends on the scales.
    """
    settings.require(settings.Flag, rescale=rescale)
    known, growth = None, None
    if isinstance(like, str | os.PathLike) and (
        earlier := data_record.schema_of_run(RunDirectory(like))
    ):
        known, growth = earlier.specs(), history.growth_of(like, rescale)
    elif like is not None:
        known = specs_like(like)
    if not isinstance(source, LoggedData):
        return sources.read(source, known, growth, _signals_like(like))
    if known is None:
        return source
    wanted, own = (schema.schema_of(x) for x in (known.action, source.action_spec))
    table = source.contents.table
    if wanted and wanted != own and table and not isinstance(like, Agent):
        return sources.read(table, known, growth)
    if privileged.is_in(source.observation_spec) > privileged.is_in(known.observation):
        source = without_privileged(source)
    prefix = f"{source.name} was read for other specs (see load_data's `like`): "
    specs.assert_same_specs(
        known.observation, source.observation_spec, prefix + "observation"
    )
    specs.assert_same_specs(known.action, source.action_spec, prefix + "action")
    if wanted != own:
        raise SestetError(prefix + "its labels or scales differ.")
    return source


def require_trainable(data: LoggedData) -> None:
    if complaint := data.contents.foreign_action:
        raise SestetError(complaint)
    leakage.require_none(data.contents)


def require_signals(data: LoggedData, names: Sequence[str]) -> None:
    """Raises an error if the data lacks one of these signals."""
    for name in set(names) - set(data.signal_names):
        raise SestetError(
            f"{data.name} has no signal {name!r}, which the agent needs. Name a "
            "table's column in Table.signals, or record from an environment that is "
            f"loaded with signals=[{name!r}]."
        )


def require_rewards(data: LoggedData) -> None:
    """Raises an error if the data is a table with no column of rewards."""
    if complaint := data.contents.no_rewards:
        raise SestetError(complaint)
