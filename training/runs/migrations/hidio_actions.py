"""Before format 3, HIDIO took `action_features` as any other key without being told."""

from sestet.training.runs.migrations.steps import Record, Step, with_agent_setting

_SIGNS = {"agent.skill_type", "observation/action_features"}


def _config(text: str, record: Record) -> str:
    if not record["experiment"].keys() >= _SIGNS:
        return text
    return with_agent_setting(text, record, "fixed_actions", True)


STEP = Step(config=_config)
