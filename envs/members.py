"""Making and inspecting one member of a batch, here or in a process of its own.

It is sent to those processes by value and imports nothing of Sestet at the top, so
that they start without TensorFlow.
"""

import contextlib
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

Wrapper = Callable[[Any], Any]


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
        from sestet.envs import foreign

        env = foreign.as_gymnasium(env, name)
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
