"""Making and inspecting one member of a batch, here or in a process of its own.

It is sent to those processes by value and imports nothing of Sestet at the top, so
that they start without TensorFlow.
"""

import contextlib
import copy
import numbers
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

Wrapper = Callable[[Any], Any]

_LARGEST_WATCHED = 1_000


def make(factory: Callable[[], Any], wrappers: Sequence[Wrapper], name: str) -> Any:
    """A new environment for a process of its own, as `prepare` leaves it."""
    env = factory()
    if hasattr(env, "single_action_space") or not hasattr(env, "step"):
        raise TypeError(
            "with subprocess=True a factory must return one gymnasium.Env, or one of "
            f"dm_env, TF-Agents or Gym; got {type(env).__name__}."
        )
    return prepare(env, wrappers, name)


def prepare(env: Any, wrappers: Sequence[Wrapper], name: str) -> Any:
    """`env` with Gymnasium's interface, and in its wrappers."""
    if not isinstance(env, gymnasium.Env):
        from sestet.envs.adapters import conversion

        env = conversion.as_gymnasium(env, name)
    for wrapper in wrappers:
        env = wrapper(env)
        if not hasattr(env, "step"):
            raise TypeError(f"the wrapper {wrapper} returned {env!r}.")
    return env


def describe(env: Any) -> dict[str, Any]:
    """The attributes that a batch reads from a member."""
    names = ("observation_space", "action_space", "render_mode")
    return {name: getattr(env, name, None) for name in names} | {
        "max_episode_steps": time_limit(env),
        "gives_discounts": gives_discounts(env),
        "stack_size": stack_size(env),
        "judges_goals": judges_goals(env),
    }


def gives_discounts(env: Any) -> bool:
    """Whether the `info` of `env` may hold a discount."""
    return any(_own(layer, "gives_discounts") for layer in layers(env))


def stack_size(env: Any) -> int | None:
    """How many frames an observation stacks, as `FrameStackObservation` says it."""
    sizes = (_own(layer, "stack_size") for layer in layers(env))
    return next((int(n) for n in sizes if isinstance(n, numbers.Integral)), None)


def judges_goals(env: Any) -> bool:
    return any(
        _own(layer, "compute_reward") or _own(layer, "judges_goals")
        for layer in layers(env)
    )


class GoalJudge:
    """Asks one environment's `compute_reward` and `compute_terminated` of many goals.

    Many take only one goal, and for a batch would give a wrong answer and no error. So
    each is called row by row, unless a first batch of that size gave the same.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._takes_batches: dict[tuple[str, int], bool] = {}

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> list[np.ndarray]:
        names = "compute_reward", "compute_terminated"
        return [self._ask(name, achieved, desired) for name in names]

    def _ask(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        owner = next((x for x in layers(self._env) if _own(x, name)), None)
        if owner is None:
            return np.zeros(len(achieved), bool)
        function, infos = getattr(owner, name), np.array([{} for _ in achieved])
        case = name, len(achieved)
        if self._takes_batches.get(case):
            return np.reshape(function(achieved, desired, infos), -1)
        rows = zip(achieved, desired, infos, strict=True)
        results = np.reshape([function(*row) for row in rows], -1)
        if case not in self._takes_batches:
            self._takes_batches[case] = False
            with contextlib.suppress(Exception):
                batch = np.reshape(function(achieved, desired, infos), results.shape)
                self._takes_batches[case] = np.allclose(batch, results)
        return results


def _own(layer: Any, name: str) -> Any:
    """An attribute, but not one that a wrapper would fetch from further in."""
    return getattr(layer, "__dict__", {}).get(name, getattr(type(layer), name, None))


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
        _own(layer, name)
        for layer in layers(env)
        for name in ("max_episode_steps", "_max_episode_steps")
    ]
    known = [int(n) for n in limits if isinstance(n, numbers.Integral) and int(n) > 0]
    return min(known, default=None)


def reach(env: Any, verb: str, name: str, *arguments: Any) -> Any:
    """Does something to an attribute, in the outermost layer that has it.

    Args:
        env: A member.
        verb: "get"; "set", with a value; "call", with arguments and keywords, which
            returns the result and the attributes that changed; or "lacks", which
            returns all names if there is no such attribute.
        name: The attribute's.
        *arguments: For the verb.
    """
    every = list(layers(env))
    owners = (
        x for x in every if name in getattr(x, "__dict__", {}) or hasattr(type(x), name)
    )
    owner = next(owners, None)
    if owner is None and _own(every[-1], "_reach"):  # It stands for another object.
        return every[-1]._reach(verb, name, *arguments)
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
    """The same, with copies of the small arrays and containers."""
    return {k: copy.deepcopy(x) if _is_watched(x) else x for k, x in attributes.items()}


def is_same(first: Any, second: Any) -> bool:
    if first is second or not (_is_watched(first) and _is_watched(second)):
        return first is second
    if pickle.dumps(first) == pickle.dumps(second):  # It is much quicker.
        return True
    try:
        np.testing.assert_equal(first, second)
    except (AssertionError, TypeError, ValueError):
        return False
    return True


def changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The attributes that are new since a `snapshot`, or have other values."""
    return [k for k, x in now.items() if k not in before or not is_same(before[k], x)]
