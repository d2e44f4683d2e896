"""Flag values, in the forms that functions and gin take."""

import dataclasses
from typing import Any

from absl.flags import FlagValues

from sestet.training import experiment


def values(flags: FlagValues, *names: str) -> dict[str, Any]:
    return {name: flags[name].value for name in names}


def for_the_run(flags: FlagValues) -> dict[str, Any]:
    """The settings of `Run` that have a flag."""
    names = (x.name for x in dataclasses.fields(experiment.Run))
    return values(flags, *(name for name in names if name in flags))


def for_the_trainer(flags: FlagValues) -> dict[str, Any]:
    """The `Trainer` flags that were given, by gin name."""
    names = "checkpoint_every", "eager", "allow_changes", "publish_to"
    found = values(flags, *(name for name in names if name in flags))
    return {f"Trainer.{name}": x for name, x in found.items() if x}
