"""Before format 3, only the DQN family could have layer norm in its default critic."""

from sestet.agents.base import Agent
from sestet.agents.replay_agent import ReplayAgent
from sestet.training.runs.migrations.steps import Record, Step


def _agent(agent: Agent, record: Record) -> None:
    experiment = record["experiment"]
    has_critics = "agent.n_step" in experiment
    if isinstance(agent, ReplayAgent) and has_critics:
        agent.settle_layer_norm(bool(experiment.get("agent.layer_norm")))


STEP = Step(agent=_agent)
