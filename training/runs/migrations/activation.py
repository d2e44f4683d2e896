"""Before format 3, the default hidden layers of on-policy agents always had tanh."""

import pathlib

from sestet.agents.actor_critic_agent import ActorCriticAgent
from sestet.agents.base import Agent
from sestet.training.runs.migrations.steps import Record, Step

KEY = "agent.activation"

_ONLY_ON_POLICY = {"agent.head", "agent.value_cost", "agent.trace_decay"}


def _record(record: Record, _: pathlib.Path) -> None:
    if record["experiment"].keys() >= _ONLY_ON_POLICY:
        record["experiment"].setdefault(KEY, "tanh")


def _agent(agent: Agent, record: Record) -> None:
    if isinstance(agent, ActorCriticAgent) and KEY in record["experiment"]:
        agent.settle_activation(record["experiment"][KEY])


STEP = Step(record=_record, agent=_agent)
