"""Which of gin's configurables have been called, and on behalf of which environment."""

import collections
import contextlib
import re
from collections.abc import Callable
from typing import Any

import gin

# gin shows only that a configurable has been called at some time in this process. So
# what an environment called first is remembered here, for its later copies too.
_called_for: dict[str, set[Callable[..., Any]]] = collections.defaultdict(set)


def called() -> set[str]:
    """The gin names of those that have been called so far."""
    headings = r"^# Parameters for (?:.*/)?(.+):$"
    return set(re.findall(headings, gin.operative_config_str(), re.M))


def note_calls(env_name: str, before: set[str]) -> None:
    """Counts those that were first called since `before` as an environment's."""
    for name in called() - before:
        with contextlib.suppress(KeyError, ValueError):  # It is known by an import.
            _called_for[env_name].add(gin.get_configurable(name))


def called_for(env_name: str) -> set[Callable[..., Any]]:
    return _called_for[env_name]
