"""`check`: an environment's faults, in plain words."""

import copy
import reprlib
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.envs.checks import in_graph, players
from sestet.envs.graph import GraphEnvironment
from sestet.envs.gymnasium_view import to_gymnasium
from sestet.envs.host.arrays import Layout, Leaf, Leaves
from sestet.envs.host.environment import HostEnvironment, describe, in_brief
from sestet.envs.host.observations import SpaceError
from sestet.envs.host.serial import SerialEnvironment, checked_reset
from sestet.envs.loading.loader import load
from sestet.utils import masks, nests, settings, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

_REPLAYED_STEPS = 50


def check(
    name: Any,
    backend: str = "auto",
    episodes: int = 3,
    max_steps: int = 10_000,
    **kwargs: Any,
) -> list[str]:
    """Plays an environment with random actions, and lists what is wrong with it.

    Args:
        name: Anything that `load` takes.
        backend: As for `load`.
        episodes: How many episodes to play.
        max_steps: An episode with more steps is a fault, unless a time limit is known.
        **kwargs: For `load`.

    Returns:
        A sentence or two for each kind of fault; nothing for a sound environment.

    Raises:
        SestetError: The environment is unknown, or cannot be made at all.
    """
    episodes = settings.count(episodes, "episodes")
    max_steps = settings.count(max_steps, "max_steps")
    try:
        env = load(name, backend=backend, subprocess=False, **kwargs)
    except SpaceError as error:
        return [str(error)]
    inspection = (_Inspection if env.roster is None else _PlayersInspection)(env)
    try:
        inspection.run(episodes, max_steps)
    except Exception as error:  # Later results would be meaningless.
        inspection.faults["fatal"] = in_brief(error)
    finally:
        if isinstance(name, str) or callable(name):
            env.close()
    return [text.removeprefix(f"{env.name}: ") for text in inspection.faults.values()]


class _Inspection:
    """Plays one environment, and keeps the first fault of each kind."""

    def __init__(self, env: Environment) -> None:
        self.faults: dict[Any, str] = {}
        self._env = env
        self._observation = Layout("observation", env.observation_spec, 1)
        self._action = Layout("action", env.action_spec, 1)
        self._reward = Leaf("reward", specs.Spec([]), 1)
        self._flag = specs.Spec([], tf.bool)
        self._use_masks = self._masks_fit()
        self._random = np.random.default_rng(0)
        self._held: list[tuple[Leaf, Any, np.ndarray]] = []

    def run(self, episodes: int, max_steps: int) -> None:
        self._single = self._one_member()
        if self._single is None:
            return
        opening, actions, ended = self._play(0, max_steps)
        for _ in range(episodes - 1):
            ended = ended and self._play(None, max_steps)[2]
        if not ended and not self._env.max_episode_steps:
            self.faults["endless"] = (
                f"An episode did not end within {max_steps} steps of random actions. "
                "Give the environment a time limit (max_episode_steps)."
            )
        replayed = self._play(0, len(actions), actions)[0]
        if len(replayed) != len(opening) or not all(
            np.array_equal(a, b, equal_nan=True)
            for a, b in zip(opening, replayed, strict=True)
        ):
            self.faults["seed"] = (
                "The same seed and actions gave two different episodes. Draw every "
                "random number from the seed (in Gymnasium, call "
                "super().reset(seed=seed) and use self.np_random), and let reset clear "
                "all state."
            )

    def _one_member(self) -> Any:
        """One environment of the batch, with the interface of Gymnasium."""
        env = self._env
        if isinstance(env, GraphEnvironment):
            faults, traces = in_graph.find_faults(env, _sample)
            self.faults |= faults
            return to_gymnasium(env) if traces else None
        if type(env) is SerialEnvironment:
            return env.envs[0]
        if isinstance(env, HostEnvironment):
            return _FirstRow(env)
        raise SestetError(f"check does not know how to play a {type(env).__name__}.")

    def _play(
        self, seed: int | None, steps: int, script: list[Nest] | None = None
    ) -> tuple[Leaves, list[Nest], bool]:
        """Plays an episode. Returns its first outputs and actions, and if it ended."""
        first = checked_reset(self._call("reset", seed=seed))
        observation = self._inspect(self._see(*first))
        record, actions = list(observation), []
        for step in range(steps):
            action = self._choose(observation) if script is None else script[step]
            result = self._call("step", copy.deepcopy(action))
            if isinstance(result, tuple | list) and len(result) == 6:
                cost = Leaf("cost", self._reward.spec, 1)
                value = np.array([cost.scalar(result[2])], np.float32)
                self._attempt("cost", cost.require_finite, value)
                result = *result[:2], *result[3:]
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise SestetError(
                    "step must return (observation, reward, terminated, truncated, "
                    f"info), got {reprlib.repr(result)}."
                )
            reward = np.array([self._reward.scalar(result[1])], np.float32)
            self._attempt("reward", self._reward.require_finite, reward)
            ended = [
                bool(Leaf(role, self._flag, 1).scalar(flag))
                for role, flag in zip(
                    ("terminated", "truncated"), result[2:4], strict=True
                )
            ]
            observation = self._inspect(self._see(result[0], result[4], ended[0]))
            if step < _REPLAYED_STEPS:
                record += [*observation, reward, np.array(ended)]
                actions.append(action)
            if any(ended):
                return record, actions, True
        return record, actions, False

    def _see(self, value: Nest, info: Any, terminated: bool = False) -> Nest:
        # Its member is stepped directly, bypassing the observer.
        if type(self._env) is SerialEnvironment:
            return self._env.observer(value, info or {}, terminated)
        return value

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self._single, method)(*args, **kwargs)
        except SestetError:
            raise
        except Exception as error:
            raise SestetError(f"{method} raised {describe(error)}") from error

    def _attempt(self, kind: Any, require: Any, batch: np.ndarray) -> bool:
        try:
            require(batch)
        except SestetError as error:
            self.faults.setdefault(kind, str(error).replace(" in environment 0", ""))
            return False
        return True

    def _inspect(self, observation: Nest) -> Leaves:
        """Notes an observation's faults; returns a copy of it as a batch of one."""
        for leaf, value, snapshot in self._held:
            if not np.array_equal(leaf.convert(value, leaf.shape), snapshot[0], True):
                self.faults["reused", leaf.name] = (
                    f"{leaf.name}: the environment changed an array after returning "
                    "it. Sestet copies it in time, but wrappers may not; return a copy."
                )
        batch = self._observation.empty()
        self._observation.write(batch, 0, observation)
        values = self._observation.flatten(observation)
        self._held = list(zip(self._observation.leaves, values, batch, strict=True))
        for leaf, value, array in self._held:
            came = getattr(value, "dtype", type(value).__name__)
            is_label = leaf.spec.categorical and isinstance(value, int | np.integer)
            if not is_label and not (hasattr(value, "dtype") and came == leaf.dtype):
                self.faults["dtype", leaf.name] = (
                    f"{leaf.name}: expected an array of {leaf.dtype}, got {came}. "
                    "Sestet converts it, but other tools may not."
                )
            if self._attempt(("finite", leaf.name), leaf.require_finite, array):
                self._attempt(("bounds", leaf.name), leaf.require_in_bounds, array)
        return batch

    def _masks_fit(self) -> bool:
        try:
            masks.check_mask_spec(self._env.observation_spec, self._env.action_spec)
        except SestetError as error:
            self.faults["mask spec"] = str(error)
            return False
        return True

    def _choose(self, observation: Leaves) -> Nest:
        """A random action that the masks allow."""
        nest = self._observation.pack(observation) if self._use_masks else None
        for complaint, found in masks.empty_masks(nest, self._env.action_spec).items():
            if found:
                self.faults[complaint] = (
                    f"{complaint.partition(' ')[0]} allows no action although the "
                    "episode goes on. Allow at least one, or end the episode."
                )
        return self._action.rows(_allowed(self._env.action_spec, nest, self._random))[0]


class _PlayersInspection:
    """Like `_Inspection`, for an environment with several players."""

    def __init__(self, env: Environment) -> None:
        self.faults: dict[Any, str] = {}
        self._env, self._random = env, np.random.default_rng(0)

    def run(self, episodes: int, max_steps: int) -> None:
        if isinstance(self._env, GraphEnvironment):
            self.faults, traces = in_graph.find_faults(self._env, _sample)
            if not traces:
                return
        self.faults |= players.find_faults(self._env, self._choose, episodes, max_steps)

    def _choose(self, spec: Nest, observation: Nest) -> Nest:
        leaves = _allowed(spec, observation, self._random)
        count = 1 if isinstance(self._env, GraphEnvironment) else self._env.num_envs
        rows = [tf.repeat(leaf, count, 0) for leaf in leaves]
        return tf.nest.pack_sequence_as(spec, rows)


def _allowed(action_spec: Nest, observation: Nest, random: Any) -> Leaves:
    """The leaves [1] of a random action that the masks of an observation [1] allow."""
    batch = Layout("action", action_spec, 1).empty()
    for array, (path, spec) in zip(
        batch, nests.flatten_with_paths(action_spec), strict=True
    ):
        mask = masks.allowed_values(observation, path, spec)
        if mask is None:
            array[0] = _sample(spec, random)
            continue
        allowed = mask.numpy()[0]
        choices = np.argmax(random.random(allowed.shape) * allowed, axis=1)
        array[0] = spec.minimum + choices.reshape(spec.shape)
    return batch


def _sample(spec: specs.Spec, random: np.random.Generator) -> np.ndarray:
    """Uniform between the bounds; near 0 where they are infinite or huge."""
    if not spec.dtype.is_floating:
        dtype = spec.dtype.as_numpy_dtype
        return random.integers(spec.minimum, spec.maximum, None, dtype, endpoint=True)
    low, high = spec.minimum.astype(np.float64), spec.maximum.astype(np.float64)
    low = np.where(low < -1e30, np.minimum(high, 1.0) - 2.0, low)
    high = np.where(high > 1e30, np.maximum(low, -1.0) + 2.0, high)
    return random.uniform(low, high)


class _FirstRow:
    """The first of a batch of Python environments. The others copy its actions."""

    def __init__(self, env: HostEnvironment) -> None:
        self._env = env
        self._observation = Layout("observation", env.observation_spec, env.num_envs)
        self._current: Leaves = []

    def reset(self, seed: int | None) -> tuple[Nest, dict]:
        if seed is not None:  # Otherwise the batch has begun the next episode already.
            self._current = self._env.reset_host(seed)
        return self._observation.rows(self._current)[0], {}

    def step(self, action: Nest) -> tuple[Any, ...]:
        count = len(self._observation.leaves)
        reward, terminated, truncated, *leaves = self._env.step_host(
            [np.stack([leaf] * self._env.num_envs) for leaf in tf.nest.flatten(action)]
        )
        self._current = leaves[count : 2 * count]
        reached = self._observation.rows(leaves[:count])[0]
        return reached, reward[0], terminated[0], truncated[0], {}
