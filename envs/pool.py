"""EnvPool: environments written in C++ and stepped on a pool of threads."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sestet.envs.arrays import Layout, Leaves
from sestet.envs.vector import VectorEnvironment
from sestet.utils.errors import SestetError, import_extra, suggest


def is_pool(env: Any) -> bool:
    """Whether `env` is an EnvPool, perhaps wrapped; does not import EnvPool."""
    return hasattr(getattr(env, "unwrapped", env), "all_env_ids")


def make_pool(name: str, task: str, num_envs: int, **kwargs: Any) -> "PoolEnvironment":
    """Makes the pool that EnvPool knows as `task`."""
    envpool = import_extra("envpool", 'The "envpool" backend', "envpool")
    known = envpool.list_all_envs()
    if task not in known:
        raise SestetError(
            f"EnvPool has no environment {task!r}.{suggest(task, known)} Otherwise, "
            'use the "gym" backend.'
        )
    make = functools.partial(envpool.make_gymnasium, task, num_envs=num_envs, **kwargs)
    return PoolEnvironment(name, make(), make)


class PoolEnvironment(VectorEnvironment):
    """Adapts a synchronous EnvPool that has the Gymnasium interface.

    A pool is seeded only when it is made. So `reset` makes a new one, given `make`.
    """

    backend = "envpool"

    def __init__(
        self, name: str, pool: Any, make: Callable[..., Any] | None = None
    ) -> None:
        if not hasattr(pool, "single_observation_space"):
            raise SestetError(f'{name}: make the EnvPool with env_type="gymnasium".')
        config = pool.unwrapped.config
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] > 1:
            raise SestetError(
                f"{name}: the EnvPool must step all its environments together, for one "
                "player. Make it without batch_size and max_num_players."
            )
        super().__init__(name, pool)
        self._make = make
        self._subset = functools.cache(
            functools.partial(Layout, "observation", self.observation_spec)
        )

    def _reset(self, env_seeds: list[int]) -> Leaves:
        if self._make:
            self._env.close()
            self._env = self._make(seed=env_seeds)
        return self._observation.copy(self._env.reset()[0])

    def _restart(self, done: np.ndarray, reached: Leaves) -> Leaves:
        # A pool answers with the rows that it reset, and no others.
        value, info = self._env.reset(options={"reset_mask": done})
        rows = info["env_id"]
        observation = [leaf.copy() for leaf in reached]
        firsts = self._subset(len(rows)).copy(value)
        for leaf, first in zip(observation, firsts, strict=True):
            leaf[rows] = first
        return observation
