"""Getting, setting and watching the attributes of a single environment.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

import copy
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from sestet.envs.host.layers import layers_of, own

_LARGEST_WATCHED = 1_000


def reach(env: Any, verb: str, name: str, *arguments: Any) -> Any:
    """Gets, sets or calls an attribute, in the outermost wrapper that has it.

    Args:
        env: A single environment.
        verb: "get"; "set", with a value; "call", with arguments and keywords, which
            returns the result and the attributes that changed; or "lacks", which
            returns all names if there is no such attribute.
        name: The attribute's name.
        *arguments: The verb's arguments.
    """
    every = list(layers_of(env))
    owners = (
        x for x in every if name in getattr(x, "__dict__", {}) or hasattr(type(x), name)
    )
    owner = next(owners, None)
    if owner is None and own(every[-1], "reach_task"):  # A view of an in-graph task.
        return every[-1].reach_task(verb, name, *arguments)
    if verb == "lacks":
        return [key for x in every for key in dir(x)] if owner is None else None
    if verb == "get":
        return getattr(owner, name)
    if verb == "set":
        return setattr(
            every[-1] if owner is None else owner,
            name,
            snapshot({name: arguments[0]})[name],
        )
    held = [getattr(x, "__dict__", {}) for x in every]
    before = list(map(snapshot, held))
    result = getattr(owner, name)(*arguments[0], **arguments[1])
    pairs = zip(before, held, strict=True)
    return result, [k for old, x in pairs for k in changes(old, x) if _is_watched(x[k])]


def _is_watched(value: Any) -> bool:
    """Whether it is a number or text, or a small array or container of those."""
    if isinstance(value, np.ndarray):
        return value.size <= 100 * _LARGEST_WATCHED and value.dtype != object
    if type(value) in (list, tuple, dict):
        parts = value.values() if isinstance(value, dict) else value
        return len(value) <= _LARGEST_WATCHED and all(map(_is_watched, parts))
    return value is None or isinstance(value, int | float | str | np.generic)


def snapshot(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes, with small arrays and containers copied."""
    return {k: copy.deepcopy(x) if _is_watched(x) else x for k, x in attributes.items()}


def is_same(first: Any, second: Any) -> bool:
    """Compares small values by content, and anything else by identity."""
    if first is second or not (_is_watched(first) and _is_watched(second)):
        return first is second
    if pickle.dumps(first) == pickle.dumps(second):  # A quick sufficient test.
        return True
    try:
        np.testing.assert_equal(first, second)
    except (AssertionError, TypeError, ValueError):
        return False
    return True


def changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The attributes that are new since a `snapshot`, or have other values."""
    return [k for k, x in now.items() if k not in before or not is_same(before[k], x)]
