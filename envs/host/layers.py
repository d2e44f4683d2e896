"""Inspecting a single environment and the wrappers around it.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

Wrapper = Callable[[Any], Any]

# What a wrapper calls the environment in it: most, Shimmy's, and PettingZoo's that
# make a turn-based environment parallel.
_INNER = ("env", "gym_env", "aec_env")
# Unless they render, the environments and wrappers of these packages run on any thread.
_THREAD_AGNOSTIC = (
    *("gymnasium.envs.box2d.", "gymnasium.envs.classic_control."),
    *("gymnasium.envs.mujoco.", "gymnasium.envs.toy_text."),
    *("gymnasium.wrappers.", "ale_py.", "sestet.envs.adapters.members"),
)


def layers_of(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, from the outside in."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        inner = next((attributes[x] for x in _INNER if x in attributes), None)
        env = inner if hasattr(inner, "step") and inner is not env else None


def own(layer: Any, name: str) -> Any:
    """A layer's own attribute, or None, without forwarding to what it wraps."""
    return getattr(layer, "__dict__", {}).get(name, getattr(type(layer), name, None))


def describe(env: Any) -> dict[str, Any]:
    """The attributes that a batch reads from each of its environments."""
    names = ("observation_space", "action_space", "render_mode")
    return {name: getattr(env, name, None) for name in names} | {
        "max_episode_steps": time_limit(env),
        "gives_discounts": gives_discounts(env),
        "stack_size": stack_size(env),
        "judges_goals": judges_goals(env),
    }


def gives_discounts(env: Any) -> bool:
    """Whether the `info` of `env` may hold a discount."""
    return any(own(layer, "gives_discounts") for layer in layers_of(env))


def stack_size(env: Any) -> int | None:
    """How many frames an observation stacks, as `FrameStackObservation` reports it."""
    sizes = (own(layer, "stack_size") for layer in layers_of(env))
    return next((int(n) for n in sizes if isinstance(n, numbers.Integral)), None)


def judges_goals(env: Any) -> bool:
    """Whether `env` has a `compute_reward`, or is a proxy for one that has."""
    return any(
        own(layer, "compute_reward") or own(layer, "judges_goals")
        for layer in layers_of(env)
    )


def time_limit(env: Any) -> int | None:
    """The most steps that an episode of `env` takes, if it declares a limit."""
    limits = [
        own(layer, name)
        for layer in layers_of(env)
        for name in ("max_episode_steps", "_max_episode_steps")
    ]
    known = [int(n) for n in limits if isinstance(n, numbers.Integral) and int(n) > 0]
    return min(known, default=None)


def runs_on_any_thread(env: Any) -> bool:
    """Whether `env` is known to have no thread-local state, such as a GL context."""
    return getattr(env, "render_mode", None) is None and all(
        type(layer).__module__.startswith(_THREAD_AGNOSTIC)
        # These wrappers call a function of the user's.
        and not type(layer).__name__.startswith(("Transform", "Vectorize"))
        for layer in layers_of(env)
    )
