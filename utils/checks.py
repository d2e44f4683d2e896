"""Checks of arguments by the name of a type of `settings`."""

from typing import Any

from sestet.utils import settings


def check(rule: str, name: str, value: Any, optional: bool = False) -> None:
    kind = getattr(settings, rule.title().replace("-", ""))
    settings.require(kind | None if optional else kind, **{name: value})


def require(owner: Any, rule: str, *names: str, optional: bool = False) -> None:
    for name in names:
        check(rule, f"{type(owner).__name__}.{name}", getattr(owner, name), optional)


positive_integer = settings.count
