"""Before format 3, CrossQ's default actor had no batch renormalisation."""

import pathlib

from sestet.agents.base import Agent
from sestet.agents.crossq import CrossQ
from sestet.training.runs.migrations.steps import Record, Step

_KEY = "agent.actor_batch_norm"


def _record(record: Record, _: pathlib.Path) -> None:
    if "agent.critic_widening" in record["experiment"]:
        record["experiment"].setdefault(_KEY, False)


def _agent(agent: Agent, record: Record) -> None:
    if isinstance(agent, CrossQ):
        agent.settle_actor_batch_norm(bool(record["experiment"].get(_KEY)))


STEP = Step(record=_record, agent=_agent)
