"""Wrappers that add Gaussian noise to sensors and to motors."""

from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.envs.wrappers import parts
from sestet.envs.wrappers.base import WithMemory
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError, suggest
from sestet.utils.nests import Nest, Path
from sestet.utils.seeds import Seed
from sestet.utils.settings import Flag, require
from sestet.utils.specs import Spec


class _Noise:
    """Adds independent Gaussian noise to a nest's floats, clipped to their bounds."""

    def __init__(self, owner: str, specs: Nest, stddev: Any) -> None:
        self._owner, self._specs = owner, specs
        self.stddevs = self._by_path(specs, stddev, ())
        if not self.stddevs:
            raise SestetError(f"{owner} finds no float to add noise to in {specs}.")

    def _by_path(self, specs: Nest, stddev: Any, path: Path) -> dict[Path, np.ndarray]:
        name = nests.path_name(f"{self._owner}.stddev", path)
        found: dict[Path, np.ndarray] = {}
        if isinstance(stddev, Mapping):
            known = nests.children(specs) or {}
            for key, value in stddev.items():
                inner = key in known and self._by_path(known[key], value, (*path, key))
                if not inner:
                    hint = suggest(str(key), [str(x) for x in known if x != key])
                    raise SestetError(f"{name}: no floats are under {key!r}.{hint}")
                found |= inner
            return found
        for rest, spec in nests.flatten_with_paths(specs):
            if spec.dtype.is_floating:
                found[*path, *rest] = _checked(name, stddev, spec)
        return found

    def added(self, values: Nest, seed: Seed) -> Nest:
        leaves = tf.nest.flatten(values)
        for i, (path, spec) in enumerate(nests.flatten_with_paths(self._specs)):
            if path in self.stddevs:
                shape = leaves[i].shape.as_list()
                noise = seeds.random_normal(seeds.fold_seed(seed, i), shape)
                noisy = leaves[i] + tf.cast(noise * self.stddevs[path], spec.dtype)
                leaves[i] = tf.minimum(tf.maximum(noisy, spec.minimum), spec.maximum)
        return tf.nest.pack_sequence_as(values, leaves)


def _checked(name: str, stddev: Any, spec: Spec) -> np.ndarray:
    try:
        values = np.broadcast_to(np.asarray(stddev, np.float32), spec.shape)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise SestetError(
            f"{name} must be a number, 0 or more, or such numbers of shape "
            f"{spec.shape}; got {stddev!r:.100}."
        )
    return values


@gin.register(module="sestet.envs")
class ActionNoise(WithMemory):
    """Adds Gaussian noise to each continuous action, within the action's bounds.

    Args:
        env: An in-graph task.
        stddev: The standard deviation, in the action's units: a number, one for each
            entry, or a dict of those by key. A key that is left out gets no noise.
    """

    def __init__(self, env: GraphEnvironment, stddev: Any) -> None:
        super().__init__(env)
        self._noise = _Noise("ActionNoise", env.action_spec, stddev)

    def initial(self, seed: Seed) -> Nest:
        return (super().initial(seed),)

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        task_seed, seed = seeds.split_seed(seed)
        action = self._noise.added(action, seed)
        task, *outcome = super().transition(state[0], action, task_seed)
        return (task,), *outcome


@gin.register(module="sestet.envs")
class ObservationNoise(WithMemory):
    """Adds Gaussian noise to the observation's floats, within their bounds.

    Masks, goals, `action_features` and `privileged` stay exact.

    Args:
        env: An in-graph task.
        stddev: As for `ActionNoise`, in the observation's units.
        privileged: Whether critics also see the values without noise, as
            "privileged/clean".
    """

    def __init__(
        self, env: GraphEnvironment, stddev: Any, privileged: bool = False
    ) -> None:
        super().__init__(env)
        require(Flag, self, privileged=privileged)
        self.hides_information, self._shows_clean = True, privileged
        clean = parts.sensed(env.observation_spec)
        self._noise = _Noise("ObservationNoise", clean, stddev)
        # With fresh noise in each step, a frame stack no longer overlaps the previous
        # one.
        noisy = tf.nest.map_structure(
            lambda x: (
                Spec(x.shape, x.dtype, x.minimum, x.maximum)
                if x.stacked and x.dtype.is_floating
                else x
            ),
            clean,
        )
        self.observation_spec = self._shown(env.observation_spec, noisy)

    def _shown(self, observation: Nest, noisy: Nest) -> Nest:
        shown = parts.with_sensed(observation, noisy)
        if self._shows_clean:
            return parts.with_privileged(shown, "clean", parts.sensed(observation))
        return shown

    def _with_reading(self, task: Nest, seed: Seed) -> Nest:
        return task, self._noise.added(parts.sensed(self.env._observe(task)), seed)

    def initial(self, seed: Seed) -> Nest:
        task_seed, seed = seeds.split_seed(seed)
        return self._with_reading(super().initial(task_seed), seed)

    def observe(self, state: Nest) -> Nest:
        return self._shown(super().observe(state), state[1])

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        task_seed, seed = seeds.split_seed(seed)
        task, *outcome = super().transition(state[0], action, task_seed)
        return self._with_reading(task, seed), *outcome
