"""A list of Gymnasium environments, stepped one after another."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from sestet.envs.arrays import Leaves
from sestet.envs.host import HostEnvironment
from sestet.utils.errors import SestetError


class SerialEnvironment(HostEnvironment):
    """Batches objects that have the interface of `gymnasium.Env`."""

    def __init__(self, name: str, envs: Sequence[Any]) -> None:
        self._envs = list(envs)
        for attribute in ("observation_space", "action_space"):
            first, *others = (getattr(env, attribute, None) for env in envs)
            if first is None:
                raise SestetError(f"{name} has no {attribute}. Set it in __init__.")
            for other in others:
                if other != first:
                    raise SestetError(
                        f"{name}: every environment needs the same {attribute}, "
                        f"got {first} and {other}."
                    )
        super().__init__(
            name, len(envs), envs[0].observation_space, envs[0].action_space
        )

    def _reset(self, env_seeds: list[int]) -> Leaves:
        observation = self._observation.empty()
        for index, (env, seed) in enumerate(zip(self._envs, env_seeds, strict=True)):
            self._observation.write(observation, index, _first(env.reset(seed=seed)))
        return observation

    def _step(self, actions: Leaves) -> tuple[Leaves, Leaves, Leaves | None]:
        rows, write = self._action.rows(actions), self._observation.write
        reached = self._observation.empty()
        rewards = np.empty(self.num_envs, np.float32)
        terminations = np.zeros(self.num_envs, bool)
        truncations = np.zeros(self.num_envs, bool)
        ended = []
        for index, env in enumerate(self._envs):
            result = env.step(rows[index])
            try:
                value, reward, terminated, truncated, _ = result
            except (TypeError, ValueError):
                raise SestetError(
                    "step must return (observation, reward, terminated, truncated, "
                    f"info), got {reprlib.repr(result)}."
                ) from None
            write(reached, index, value)
            if not isinstance(reward, float):
                reward = self._reward.scalar(reward)
            rewards[index] = reward
            if terminated is not False or truncated is not False:
                terminated = self._terminated.scalar(terminated)
                truncated = self._truncated.scalar(truncated)
                if terminated or truncated:
                    terminations[index], truncations[index] = terminated, truncated
                    ended.append(index)
        observation = None
        if ended:
            observation = [leaf.copy() for leaf in reached]
            for index in ended:
                write(observation, index, _first(self._envs[index].reset()))
        return [rewards, terminations, truncations], reached, observation

    def _render(self) -> Any:
        env = self._envs[0]
        return env.render() if env.render_mode == "rgb_array" else None

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


def _first(result: Any) -> Any:
    """The observation in what `reset` returned."""
    if not (
        isinstance(result, tuple | list)
        and len(result) == 2
        and isinstance(result[1], dict | None)
    ):
        raise SestetError(
            f"reset must return (observation, info), got {reprlib.repr(result)}."
        )
    return result[0]
