"""Signals: named numbers that come with each step, and that no policy sees."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import tensorflow as tf

from sestet.utils.errors import SestetError

COST = "cost"
"""The signal that a `cost_limit` bounds."""

# Signals with these names would be logged under the names of other metrics.
_RESERVED = ("return", "length", "success_rate")


class _NoSignals(dict[str, Any]):
    """An empty dict that stays empty, so that it can be a default."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise SestetError("To add signals to a step, use _replace(signals={...}).")

    __setitem__ = __ior__ = setdefault = update = _refuse


NO_SIGNALS: dict[str, Any] = _NoSignals()


def checked_names(names: Iterable[Any]) -> tuple[str, ...]:
    """Checks signal names, and returns them sorted and without duplicates."""
    names = list(names)
    for name in names:
        if not isinstance(name, str) or not name or name in _RESERVED:
            raise SestetError(
                f"A signal cannot be named {name!r}. Use any string but "
                f"{', '.join(map(repr, _RESERVED))}, which other metrics have."
            )
    return tuple(sorted(set(names)))


def signal_specs(names: Iterable[str]) -> dict[str, tf.TensorSpec]:
    """The specs of one transition's signals."""
    return {name: tf.TensorSpec([], tf.float32) for name in names}


def selected(signals: Mapping[str, Any], names: Iterable[str], holder: str) -> dict:
    """The signals of these names, which `holder` must have."""
    names = tuple(names)
    for name in names:
        if name not in signals:
            raise SestetError(
                f"{holder} has no signal {name!r}, which is needed; it has "
                f"{', '.join(map(repr, signals)) or 'none'}. An environment gives it "
                f"with envs.load(..., signals=[{name!r}])."
            )
    return {name: signals[name] for name in names}
