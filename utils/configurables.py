"""Which of gin's configurables have been called, and for which environment."""

import collections
import contextlib
import re
from collections.abc import Callable
from typing import Any

import gin

# gin shows only that a configurable has been called at some time in this process. This
# records which environment called it first, so that later copies of that environment
# get the same answer.
_called_for: dict[str, set[Callable[..., Any]]] = collections.defaultdict(set)


def called() -> set[str]:
    """The gin names of the configurables that have been called so far."""
    headings = r"^# Parameters for (?:.*/)?(.+):$"
    return set(re.findall(headings, gin.operative_config_str(), re.M))


def note_calls(env_name: str, before: set[str]) -> None:
    """Attributes to `env_name` the configurables first called since `before`."""
    for name in called() - before:
        # gin knows it only by an imported name.
        with contextlib.suppress(KeyError, ValueError):
            _called_for[env_name].add(gin.get_configurable(name))


def called_for(env_name: str) -> set[Callable[..., Any]]:
    return _called_for[env_name]
