"""`load`: from a name, a factory or a ready environment to an `Environment`."""

from typing import Any

import gin
import gymnasium

from sestet.envs.base import Environment
from sestet.envs.registry import GRAPH_TASKS
from sestet.envs.serial import SerialEnvironment


@gin.configurable(module="envs", denylist=["name", "num_envs", "backend"])
def load(
    name: Any,
    num_envs: int | None = None,
    backend: str = "auto",
    subprocess: bool = False,
    **kwargs: Any,
) -> Environment:
    """Makes a batch of environments."""
    if isinstance(name, Environment):
        return name
    count = num_envs or 1
    env: Environment
    if name in GRAPH_TASKS and backend != "gym" and not kwargs:
        env = GRAPH_TASKS[name](count)
    else:
        envs = [
            name(**kwargs)
            if callable(name)
            else gymnasium.make(name, disable_env_checker=True, **kwargs)
            for _ in range(count)
        ]
        env = SerialEnvironment(str(name), envs)
        env.remake = lambda n: load(name, n, backend, subprocess, **kwargs)
    env.loadable, env.options = isinstance(name, str), kwargs
    return env
