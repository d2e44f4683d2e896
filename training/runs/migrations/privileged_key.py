"""Before format 3, an observation's `privileged` was a key like any other."""

import pathlib

from sestet.agents.base import Agent
from sestet.agents.network_agent import NetworkAgent
from sestet.training.runs.migrations.steps import Record, Step, with_agent_setting
from sestet.utils import privileged

KEY = "agent.hide_privileged"
_NESTED = "nest_privileged"


def _record(record: Record, _: pathlib.Path) -> None:
    experiment = record["experiment"]
    has_the_setting = "agent.normalize_observations" in experiment
    if has_the_setting and privileged.leaves_among(experiment):
        experiment[KEY] = False
    options = experiment.get("environment_options") or {}
    inner = (name.removeprefix("observation/") for name in experiment)
    if options.get("info_keys") and privileged.leaves_among(inner):
        options[_NESTED] = True


def _config(text: str, record: Record) -> str:
    """Binds the settings, without which the run could not be built as it was."""
    experiment = record["experiment"]
    if _NESTED in (experiment.get("environment_options") or {}) and _NESTED not in text:
        text = f"{text.rstrip()}\nenvs.load.{_NESTED} = True\n"
    if KEY not in experiment:
        return text
    return with_agent_setting(text, record, "hide_privileged", False)


def _agent(agent: Agent, record: Record) -> None:
    is_open = agent.hide_privileged is None and agent.has_privileged
    was_shown = record["experiment"].get(KEY) is False
    if isinstance(agent, NetworkAgent) and is_open and was_shown:
        agent.hide_privileged = False
        agent.build_anew()


STEP = Step(record=_record, config=_config, agent=_agent)
