"""Domain randomisation: parameters that are drawn anew for each episode."""

import copy
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from sestet.envs import graph_parameters
from sestet.envs.graph import GraphEnvironment
from sestet.envs.wrappers import parts
from sestet.envs.wrappers.base import WithMemory
from sestet.utils import seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.settings import Flag, require
from sestet.utils.specs import Spec

Ranges = Mapping[str, Any] | None


@gin.register(module="sestet.envs")
class Randomize(WithMemory):
    """Domain randomisation: draws the task's parameters at the start of each episode.

    Each of `uniform`, `scale` and `shift` is a dict from a parameter's name to a range
    `(low, high)`. A bound is a number, or an array with one for each entry. Every entry
    is drawn uniformly and independently. `get` gives the values without the draws.

    Args:
        env: An in-graph task.
        uniform: The draw is the parameter's value.
        scale: The draw multiplies the environment's own value.
        shift: The draw is added to the environment's own value.
        privileged: Whether critics see the drawn values, as "privileged/parameters".
    """

    _ranges: dict[str, tuple[Any, ...]]

    def __init__(
        self,
        env: GraphEnvironment,
        uniform: Ranges = None,
        scale: Ranges = None,
        shift: Ranges = None,
        privileged: bool = False,
    ) -> None:
        super().__init__(env)
        require(Flag, self, privileged=privileged)
        self.hides_information, self._shows_draws = True, privileged
        given = _by_name({"uniform": uniform, "scale": scale, "shift": shift})
        *wrappers, task = graph_parameters.layers(env)
        for name in given:
            if any(isinstance(x, Randomize) and name in x._ranges for x in wrappers):
                raise SestetError(f"{env.name} already draws {name}.")
        if hasattr(task, "open_parameters"):
            task.open_parameters([x for x in given if not hasattr(env, x)])
        self._specs = {name: self._spec(name) for name in given}
        self._ranges = {
            name: (kind, *_bounds(f"{kind}[{name!r}]", both, self._specs[name].shape))
            for name, (kind, both) in given.items()
        }
        self.observation_spec = self._shown(env.observation_spec, self._specs)

    def _spec(self, name: str) -> Spec:
        value = graph_parameters.attribute(self.env, name)
        if name in graph_parameters.row_variables(self.env):
            if value.dtype.is_floating:
                return Spec(value.shape[1:], value.dtype)
        elif name in graph_parameters.layers(self.env)[-1].built_in_parameters:
            return Spec([])
        raise SestetError(
            f"{self.env.name}: for {name} to be drawn, it must be a tf.Variable of "
            "floats whose first axis is num_envs."
        )

    def set(self, name: str, value: Any) -> None:
        if name in self._ranges and self._ranges[name][0] == "uniform":
            raise SestetError(
                f"{self.name}: Randomize draws {name}, so a value would be ignored. "
                "With scale or shift in place of uniform, the draws are relative to "
                "the value that you set."
            )
        super().set(name, value)

    def _drawn(self, name: str, seed: Seed) -> tf.Tensor:
        (kind, low, high), spec = self._ranges[name], self._specs[name]
        draw = seeds.random_uniform(seed, [self.num_envs, *spec.shape], low, high)
        draw = tf.cast(draw, spec.dtype)
        if kind == "uniform":
            return draw
        value = getattr(self.env, name)
        return draw * value if kind == "scale" else draw + value

    def _task(self, drawn: dict[str, tf.Tensor]) -> GraphEnvironment:
        """A shallow copy of the wrapped task, with the draws as its parameters."""
        layers = graph_parameters.layers(self.env)
        copies, left = list(map(copy.copy, layers)), dict(drawn)
        for layer, other, inner in zip(
            layers, copies, [*copies[1:], None], strict=True
        ):
            graph_parameters.note_trace(layer)
            for name in [x for x in left if inner is None or layer._has(x)]:
                setattr(other, name, left.pop(name))
            if inner is not None:
                other.env = inner
        return copies[0]

    def _shown(self, observation: Nest, drawn: Nest) -> Nest:
        if self._shows_draws:
            return parts.with_privileged(observation, "parameters", drawn)
        return observation

    def initial(self, seed: Seed) -> Nest:
        task_seed, *rest = seeds.split_seed(seed, 1 + len(self._ranges))
        pairs = zip(sorted(self._ranges), rest, strict=True)
        drawn = {name: self._drawn(name, seed) for name, seed in pairs}
        return self._task(drawn)._initial(task_seed), drawn

    def observe(self, state: Nest) -> Nest:
        return self._shown(self._task(state[1])._observe(state[0]), state[1])

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        task, *outcome = self._task(state[1])._transition(state[0], action, seed)
        return (task, state[1]), *outcome

    def render(self, state: Nest) -> np.ndarray:
        return self._task(state[1]).render(state[0])


def _by_name(kinds: dict[str, Ranges]) -> dict[str, tuple[str, Any]]:
    """For each parameter, the kind of its draw and its range."""
    found = {}
    for kind, ranges in kinds.items():
        if ranges is not None and not isinstance(ranges, Mapping):
            raise SestetError(
                f"Randomize.{kind} must be a dict such as {{'mass': (0.5, 2)}}; got "
                f"{ranges!r:.100}."
            )
        for name, both in (ranges or {}).items():
            if name in found:
                raise SestetError(f"Randomize has two ranges for {name}.")
            found[name] = kind, both
    if not found:
        raise SestetError("Randomize needs a range under uniform, scale or shift.")
    return found


def _bounds(name: str, both: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    try:
        low, high = (np.broadcast_to(np.asarray(x, np.float32), shape) for x in both)
    except (TypeError, ValueError):
        low = high = np.array(np.nan)
    if not np.all(np.isfinite([low, high]) & (low <= high)):
        raise SestetError(
            f"Randomize.{name} must be (low, high), each a finite number or an array "
            f"of shape {shape}; got {both!r:.100}."
        )
    return [low, high]
