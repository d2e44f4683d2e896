"""EnvPool: environments written in C++ and stepped on a pool of threads."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from sestet.envs import limits
from sestet.envs.adapters import partial_resets
from sestet.envs.adapters.gymnasium_vector import VectorEnvironment
from sestet.envs.host.arrays import Layout, Leaves
from sestet.envs.host.observations import Reading
from sestet.utils.errors import SestetError, import_extra, suggest

NO_LIMIT = 2**31 - 1  # Stands for "no time limit" where a library needs a number.


def is_pool(env: Any) -> bool:
    """Whether `env` is an EnvPool, perhaps wrapped; does not import EnvPool."""
    return hasattr(getattr(env, "unwrapped", env), "all_env_ids")


def make_pool(
    name: str, task: str, num_envs: int, reading: Reading, kwargs: dict[str, Any]
) -> "PoolEnvironment":
    """Makes the pool that EnvPool knows as `task`."""
    envpool = import_extra("envpool", 'The "envpool" backend', "envpool")
    known = envpool.list_all_envs()
    if task not in known:
        raise SestetError(
            f"EnvPool has no environment {task!r}.{suggest(task, known)} Otherwise, "
            'use the "gym" backend.'
        )
    kwargs = dict(kwargs)
    if (limit := kwargs.pop("max_episode_steps", None)) is not None:
        kwargs["max_episode_steps"] = min(limits.steps(limit) or NO_LIMIT, NO_LIMIT)
    make = functools.partial(envpool.make_gymnasium, task, num_envs=num_envs, **kwargs)
    return PoolEnvironment(name, make(), reading, make)


class PoolEnvironment(VectorEnvironment):
    """Adapts a synchronous EnvPool that has the Gymnasium interface.

    A pool can be seeded only when it is made, so `reset` makes a new pool if it has
    `make`.
    """

    backend = "envpool"

    def __init__(
        self,
        name: str,
        pool: Any,
        reading: Reading,
        make: Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(pool, gymnasium.vector.VectorEnv):
            raise SestetError(f'{name}: make the EnvPool with env_type="gymnasium".')
        config = cast(Any, pool.unwrapped).config
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] > 1:
            raise SestetError(
                f"{name}: the EnvPool must step all its environments together, for one "
                "player. Make it without batch_size and max_num_players."
            )
        if config["max_episode_steps"] < 1:
            raise SestetError(
                f"{name}: with max_episode_steps={config['max_episode_steps']}, "
                f"EnvPool ends an episode at every step. For no limit, give {NO_LIMIT}."
            )
        self._make = make
        self._mirrors_gymnasium = bool(make) and name in gymnasium.registry
        super().__init__(name, pool, reading)
        self.any_thread = pool is pool.unwrapped
        self._subset = functools.cache(
            functools.partial(Layout, "observation", self.observation_spec)
        )

    def _time_limit(self, base: Any) -> int | None:
        limit = base.config["max_episode_steps"]
        return limit if limit < NO_LIMIT else None

    def _spaces(self, env: Any) -> tuple[spaces.Space, spaces.Space]:
        with warnings.catch_warnings():  # EnvPool gives float32 boxes float64 bounds.
            warnings.filterwarnings("ignore", ".*precision lowered")
            observed, actions = super()._spaces(env)
        if isinstance(observed, spaces.Box) and observed.low.dtype.kind == "f":
            # Some tasks give the smallest positive float where they mean no bound.
            unbounded = observed.low == np.finfo(observed.low.dtype).tiny
            low = np.where(unbounded, -np.inf, observed.low)
            high = np.where(unbounded, np.inf, observed.high)
            observed = spaces.Box(low, high, dtype=observed.low.dtype.type)
        if (
            self._mirrors_gymnasium
            and isinstance(actions, spaces.Box)
            and actions.dtype == np.float64
        ):
            # Gymnasium's version takes float32, and one policy should work on both.
            actions = spaces.Box(
                actions.low.astype(np.float32), actions.high.astype(np.float32)
            )
        return observed, actions

    def _reset(self, env_seeds: list[int]) -> Leaves:
        if self._make:
            self._env.close()
            self._env = self._make(seed=env_seeds)
            self._spaces(self._env)  # EnvPool warns when it first builds its spaces.
        value, info = self._env.reset()
        return self._see(value, info, self._observation)

    def _restart(self, done: np.ndarray, reached: Leaves) -> Leaves:
        # A pool returns only the environments that it reset.
        value, info = partial_resets.reset_some(self._env, done)
        rows = (
            [row["env_id"] for row in info]
            if isinstance(info, list)
            else info["env_id"]
        )
        observation = [leaf.copy() for leaf in reached]
        firsts = self._see(value, info, self._subset(len(rows)))
        for leaf, first in zip(observation, firsts, strict=True):
            leaf[rows] = first
        return observation
