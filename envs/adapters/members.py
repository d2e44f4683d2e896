"""Making one member of a batch: with Gymnasium's interface, and in its wrappers.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from sestet.envs.host.layers import Wrapper


class TimeLimit(gymnasium.wrappers.TimeLimit):
    """Gymnasium's `TimeLimit`, which also allows six-value steps (with a cost)."""

    def __init__(self, env: Any, max_episode_steps: int) -> None:
        super().__init__(env, max_episode_steps)
        self._limit, self._steps = max_episode_steps, 0

    def reset(self, **options: Any) -> Any:
        self._steps = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        *outcome, truncated, info = self.env.step(action)
        self._steps += 1
        return *outcome, truncated or self._steps >= self._limit, info


def make(factory: Callable[[], Any], wrappers: Sequence[Wrapper], name: str) -> Any:
    """Calls `factory` in a subprocess, and prepares the result."""
    env = factory()
    if hasattr(env, "single_action_space") or not hasattr(env, "step"):
        raise TypeError(
            "with subprocess=True a factory must return one gymnasium.Env, or a "
            f"dm_env, TF-Agents or Gym environment; got {type(env).__name__}."
        )
    return prepare(env, wrappers, name)


def prepare(env: Any, wrappers: Sequence[Wrapper], name: str) -> Any:
    """`env` with Gymnasium's interface, and in its wrappers."""
    if not isinstance(env, gymnasium.Env):
        # Imported late, since it imports TensorFlow.
        from sestet.envs.adapters import conversion

        env = conversion.as_gymnasium(env, name)
    for wrapper in wrappers:
        env = wrapper(env)
        if not hasattr(env, "step"):
            raise TypeError(f"the wrapper {wrapper} returned {env!r}.")
    return env
