"""Before format 3, a run could name Sestet's classes by modules that have moved."""

import importlib.util
import pathlib
import re

from sestet import envs
from sestet.training.runs.migrations.steps import Record, Step

_MOVED = (
    "sestet.agents.base.Hindsight",
    "sestet.agents.base.ReplaySettings",
    "sestet.agents.dqn.C51",
    "sestet.agents.hidio.HIDIO",
    "sestet.agents.priors.RepeatActionPrior",
    "sestet.agents.priors.UniformPrior",
    "sestet.agents.schedules.LinearSchedule",
    "sestet.agents.temperatures.EntropySettings",
    "sestet.agents.trust_region.KLBounds",
)


def _is_gone(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is None
    except ModuleNotFoundError:
        return True


def _record(record: Record, _: pathlib.Path) -> None:
    experiment = record["experiment"]
    match = re.fullmatch(
        r"(sestet\.envs\.\w+):(\w+)", experiment.get("environment") or ""
    )
    if match and _is_gone(match[1]) and (task := _task_module(match[2])):
        experiment["environment"] = f"{task}:{match[2]}"


def _task_module(name: str) -> str | None:
    tasks = (x for x in envs.GraphEnvironment.__subclasses__() if x.__name__ == name)
    modules = (x.__module__ for x in tasks if x.__module__.startswith("sestet."))
    return "sestet.envs" if name in envs.__all__ else next(modules, None)


def _config(text: str, _: Record) -> str:
    """Shortens the module-qualified names that gin wrote for ambiguous classes.

    A short name in a run's own file always resolves to Sestet's class.
    """
    if "dynamic_registration" in text:  # Its names come from the user's imports.
        return text
    text = re.sub(
        r"(?m)^import (sestet\.[\w.]+)\n",
        lambda match: "" if _is_gone(match[1]) else match[0],
        text,
    )
    for whole in _MOVED:
        *modules, name = whole.split(".")
        for start in range(len(modules)):
            module = ".".join(modules[start:])
            # If it is imported, the module is the user's own.
            if f"import {module}\n" not in text:
                old = rf"(?m)((?:^|@)(?:\w+/)*){re.escape(module)}\.{name}\b"
                text = re.sub(old, rf"\g<1>{name}", text)
    return text


STEP = Step(record=_record, config=_config)
