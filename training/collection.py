"""Stepping a policy through a batch of environments, in the graph or on the host."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.training.compilation import Mode, flat_function
from sestet.utils import masks, nests, seeds, specs
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition, transition_spec


class Behaviour(NamedTuple):
    """A way to act: three methods as an agent has them, and the spec of the extras."""

    initial_state: Callable[[int], Nest]
    reset_state: Callable[[Nest, tf.Tensor], Nest]
    act: Callable[[Nest, Nest, tf.Tensor], tuple[Nest, Nest, Nest]]
    extras_spec: Nest = ()


def find_faults(batch: Transition, action_spec: Nest) -> dict[str, tf.Tensor]:
    """Complaints about a rollout, each with whether it is true.

    They are flags, not assertions, because XLA drops assertions.
    """
    faults = masks.empty_masks(nests.merge_time(batch.observation), action_spec)
    numbers = {"observation": batch.observation, "reward": batch.reward}
    after = {"observation": batch.next_observation, "reward": batch.reward}
    for (path, leaf), later in zip(
        nests.flatten_with_paths(numbers), tf.nest.flatten(after), strict=True
    ):
        if leaf.dtype.is_floating:
            finite = tf.reduce_all(tf.math.is_finite(leaf) & tf.math.is_finite(later))
            faults[f"{'/'.join(map(str, path))} is NaN or infinite"] = ~finite
    return faults


class Collector(tf.Module, abc.ABC):
    """Makes rollouts of `length` steps, each going on where the last one stopped.

    Its variables hold all that a checkpoint can keep of the episodes in flight.
    """

    def __init__(self, behaviour: Behaviour, env: Environment, length: int) -> None:
        super().__init__()
        self._parts = _Parts(behaviour, env)
        self._length = length
        self._seed = tf.Variable([0, 0], trainable=False)
        self._steps = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._state = _variables(behaviour.initial_state(env.num_envs))

    @property
    def leaf_specs(self) -> list[tf.TensorSpec]:
        """The specs of a rollout's leaves, all [length, num_envs, ...]."""
        outer = self._length, self._parts.env.num_envs
        return tf.nest.flatten(specs.tensor_specs(self._parts.row_spec, *outer))

    def pack(self, leaves: Sequence[Any]) -> tuple[Transition, Nest]:
        """The transitions, and the policy state before each, from their leaves."""
        return tf.nest.pack_sequence_as(self._parts.row_spec, list(leaves))

    def start(self, seed: seeds.Seed, steps: int = 0) -> None:
        """Begins new episodes, with `steps` of each environment already behind."""
        act_seed, reset_seed = seeds.split_seed(seed)
        self._seed.assign(act_seed)
        self._steps.assign(steps)
        _assign(
            self._state, self._parts.behaviour.initial_state(self._parts.env.num_envs)
        )
        self._reset(seeds.fold_seed(reset_seed, steps % 2**31))

    def _read_state(self) -> Nest:
        values = [variable.read_value() for variable in self._state]
        return tf.nest.pack_sequence_as(self._parts.row_spec[1], values)

    def _seeds(self, count: int) -> tf.Tensor:
        """[count, 2, 2]: for each of the next steps, seeds to act and to step with."""
        steps = self._steps.assign_add(count) - count + tf.range(count, dtype=tf.int64)
        return seeds.fold_seed(self._seed, 2 * steps[:, None] + [0, 1])

    @abc.abstractmethod
    def _reset(self, seed: tf.Tensor) -> None: ...

    @abc.abstractmethod
    def collect(self) -> Sequence[Any]:
        """The leaves of the next rollout."""


class _Parts:
    """What a collector uses but does not own, out of its checkpoints' sight."""

    def __init__(self, behaviour: Behaviour, env: Any) -> None:
        self.behaviour, self.env = behaviour, env
        self.observation: list[np.ndarray] = []
        self.done = np.zeros(env.num_envs, bool)
        self.row_spec = (
            transition_spec(
                env.observation_spec, env.action_spec, behaviour.extras_spec
            ),
            specs.specs_of(behaviour.initial_state(1)),
        )


def _variables(nest: Nest) -> list[tf.Variable]:
    return [tf.Variable(leaf, trainable=False) for leaf in tf.nest.flatten(nest)]


def _assign(variables: Sequence[tf.Variable], nest: Nest) -> None:
    for variable, leaf in zip(variables, tf.nest.flatten(nest), strict=True):
        variable.assign(leaf, read_value=False)


class GraphCollector(Collector):
    """Its `collect` is a loop of TensorFlow ops, for the caller to compile."""

    def __init__(self, behaviour: Behaviour, env: Environment, length: int) -> None:
        super().__init__(behaviour, env, length)
        example = env.reset(0)
        self._world = _variables(example)
        self._pack_world = lambda leaves: tf.nest.pack_sequence_as(example, leaves)

    def _reset(self, seed: tf.Tensor) -> None:
        _assign(self._world, self._parts.env.reset(seed))

    def collect(self) -> Sequence[tf.Tensor]:
        behaviour, env = self._parts.behaviour, self._parts.env
        step_seeds = self._seeds(self._length)

        def step(t: tf.Tensor, world: Nest, state: Nest, arrays: Nest) -> Nest:
            env_state, observation = world
            act_seed, env_seed = tf.unstack(tf.gather(step_seeds, t))
            action, extras, next_state = behaviour.act(observation, state, act_seed)
            env_state, result = env.step(env_state, action, env_seed)
            row = Transition._make([observation, action, *result[:4], extras])
            leaves = tf.nest.flatten((row, state))
            arrays = [a.write(t, leaf) for a, leaf in zip(arrays, leaves, strict=True)]
            state = behaviour.reset_state(next_state, row.done)
            return t + 1, (env_state, result.observation), state, arrays

        _, world, state, arrays = tf.while_loop(
            lambda t, *_: t < self._length,
            step,
            (
                tf.constant(0),
                self._pack_world([variable.read_value() for variable in self._world]),
                self._read_state(),
                [
                    tf.TensorArray(s.dtype, self._length, element_shape=s.shape[1:])
                    for s in self.leaf_specs
                ],
            ),
            parallel_iterations=1,
        )
        _assign(self._world, world)
        _assign(self._state, state)
        return [
            tf.ensure_shape(array.stack(), spec.shape)
            for array, spec in zip(arrays, self.leaf_specs, strict=True)
        ]


class HostCollector(Collector):
    """Its `collect` is a Python loop, with one call into TensorFlow for each step."""

    def __init__(
        self, behaviour: Behaviour, env: Environment, length: int, mode: Mode
    ) -> None:
        super().__init__(behaviour, env, length)
        inputs = tf.nest.flatten(specs.tensor_specs(env.observation_spec, env.num_envs))
        if self._state:
            inputs.append(tf.TensorSpec([env.num_envs], tf.bool))
        self._act = flat_function(self._act_step, inputs, mode)

    def _act_step(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        behaviour, env, state = (
            self._parts.behaviour,
            self._parts.env,
            self._read_state(),
        )
        leaves = list(inputs)
        if self._state:
            state = behaviour.reset_state(state, leaves.pop())
        observation = tf.nest.pack_sequence_as(env.observation_spec, leaves)
        action, extras, next_state = behaviour.act(
            observation, state, self._seeds(1)[0, 0]
        )
        _assign(self._state, next_state)
        return tf.nest.flatten((action, extras, state))

    def _reset(self, seed: tf.Tensor) -> None:
        env = self._parts.env
        first = [leaf.numpy() for leaf in tf.nest.flatten(env.reset(seed)[1])]
        self._parts.observation, self._parts.done = first, np.zeros(env.num_envs, bool)

    def collect(self) -> Sequence[np.ndarray]:
        parts, act, stateful = self._parts, self._act, bool(self._state)
        observation, done, step = parts.observation, parts.done, parts.env.step_host
        actions = len(tf.nest.flatten(parts.env.action_spec))
        outcomes = 3 + len(observation)
        rows = []
        for _ in range(self._length):
            outputs = act(*observation, done) if stateful else act(*observation)
            outputs = [tensor.numpy() for tensor in outputs]
            result = step(outputs[:actions])
            rows.append(
                observation + outputs[:actions] + result[:outcomes] + outputs[actions:]
            )
            observation, done = result[outcomes:], result[1] | result[2]
        parts.observation, parts.done = observation, done
        return [np.array(column) for column in zip(*rows, strict=True)]
