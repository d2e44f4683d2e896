"""Making and inspecting one member of a batch, here or in a process of its own.

It is sent to those processes by value and imports nothing of Sestet at the top, so
that they start without TensorFlow.
"""

import numbers
from collections.abc import Iterator
from typing import Any


def layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, from the outside in."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        inner = attributes.get("env", attributes.get("gym_env"))  # Or Shimmy's name.
        env = inner if hasattr(inner, "step") and inner is not env else None


def time_limit(env: Any) -> int | None:
    """The most steps that an episode of `env` takes, if it says."""
    limits = [
        getattr(layer, "__dict__", {}).get(name, getattr(type(layer), name, None))
        for layer in layers(env)
        for name in ("max_episode_steps", "_max_episode_steps")
    ]
    known = [int(n) for n in limits if isinstance(n, numbers.Integral) and int(n) > 0]
    return min(known, default=None)
