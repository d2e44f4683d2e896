"""Making one member of a batch: with Gymnasium's interface, and in its wrappers.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from sestet.envs.host.layers import Wrapper


def make(factory: Callable[[], Any], wrappers: Sequence[Wrapper], name: str) -> Any:
    """Calls `factory` in a subprocess, and prepares the result."""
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
        from sestet.envs.adapters import conversion  # It imports TensorFlow.

        env = conversion.as_gymnasium(env, name)
    for wrapper in wrappers:
        env = wrapper(env)
        if not hasattr(env, "step"):
            raise TypeError(f"the wrapper {wrapper} returned {env!r}.")
    return env
