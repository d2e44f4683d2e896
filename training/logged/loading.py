"""Logged data, for its own specs or for those of an agent, environment or policy."""

import os
from typing import Any

from sestet.agents.base import Agent
from sestet.data.logged import logged_data, schema, sources
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.envs.base import Environment
from sestet.training.policies import policy_specs
from sestet.training.runs.run_directory import load_policy
from sestet.utils import specs
from sestet.utils.errors import SestetError


def specs_like(like: Any) -> Specs:
    if isinstance(like, Agent | Environment | LoggedData):
        return Specs(like.observation_spec, like.action_spec)
    return policy_specs.nests_of(
        load_policy(like) if isinstance(like, str | os.PathLike) else like
    )


def load_data(source: Any, like: Any = None) -> LoggedData:
    """Reads and checks logged data, which a `Trainer` takes in place of an environment.

    Args:
        source: A `Table`, or the path of one; a folder that `record` wrote; a Minari
            dataset, its folder or its id; or a `tf.data.Dataset` of single transitions.
        like: An environment, an agent, a run directory, a loaded export or other data,
            whose specs and vocabulary it takes. By default they come from the data.
    """
    known = None if like is None else specs_like(like)
    if not isinstance(source, LoggedData):
        return sources.read(source, known)
    if known is not None:
        prefix = f"{source.name} was read for other specs (see load_data's `like`): "
        specs.assert_same_specs(
            known.observation, source.observation_spec, prefix + "observation"
        )
        specs.assert_same_specs(known.action, source.action_spec, prefix + "action")
        both = [schema.schema_of(x) for x in (known.action, source.action_spec)]
        if len({x and x.to_json() for x in both}) > 1:
            raise SestetError(prefix + "its labels or scales differ.")
    return source


def require_trainable(data: LoggedData) -> None:
    if complaint := logged_data.contents_of(data).foreign_action:
        raise SestetError(complaint)


def require_rewards(data: LoggedData) -> None:
    """Raises an error if the data is a table with no column of rewards."""
    if complaint := logged_data.contents_of(data).no_rewards:
        raise SestetError(complaint)
