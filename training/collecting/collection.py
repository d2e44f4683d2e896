"""Stepping a policy through a batch of environments, and the in-graph way to."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from sestet.envs import graph_parameters
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.training.compiling.compilation import Mode
from sestet.utils import masks, memory, nests, seeds, specs
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition, transition_spec
from sestet.utils.variables import checkpoint_names, storage


class Behaviour(NamedTuple):
    """A way to act: three methods as an agent has them, and the spec of the extras."""

    initial_state: Callable[[int], Nest]
    reset_state: Callable[[Nest, tf.Tensor], Nest]
    act: Callable[[Nest, Nest, tf.Tensor], tuple[Nest, Nest, Nest]]
    extras_spec: Nest = ()


def find_faults(
    batch: Transition, observation_spec: Nest, action_spec: Nest
) -> dict[str, tf.Tensor]:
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
    # A label outside its space would get a one-hot code of all zeros.
    spec, observation = map(masks.without_mask, (observation_spec, batch.observation))
    return faults | specs.out_of_bounds(spec, observation, "observation", True)


class _Variables(dict[str, tf.Variable]):
    """Variables by name, which a checkpoint takes in their order."""

    def _checkpoint_slots(
        self, name_of: checkpoint_names.NameOf
    ) -> dict[str, tf.Variable]:
        return dict(self)


class Collector(abc.ABC):
    """Makes rollouts of `length` steps, each going on where the last one stopped.

    Attributes:
        variables: All that a checkpoint can keep of the episodes in flight.
        leaf_specs: The specs of a rollout's leaves, all [length, num_envs, ...].
    """

    def __init__(self, behaviour: Behaviour, env: Any, length: int) -> None:
        self._behaviour, self._env, self._length = behaviour, env, length
        self._seed = storage.variable([0, 0])
        self._steps = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.variables = _Variables(seed=self._seed, steps=self._steps)
        self._state_spec = specs.specs_of(behaviour.initial_state(1))
        row = transition_spec(
            env.observation_spec, env.action_spec, behaviour.extras_spec
        )
        self._spec = specs.tensor_specs((row, self._state_spec), length, env.num_envs)
        self.leaf_specs = tf.nest.flatten(self._spec)
        # Learning holds a rollout about three times over.
        memory.require(
            3 * sum(math.prod(x.shape) * x.dtype.size for x in self.leaf_specs),
            f"A rollout of {length:,} steps in {env.num_envs:,} environments",
            "Lower rollout_length or num_envs.",
        )

    def pack(self, leaves: Sequence[Any]) -> tuple[Transition, Nest]:
        """The transitions, and the policy state before each, from their leaves."""
        return tf.nest.pack_sequence_as(self._spec, list(leaves))

    def start(self, seed: seeds.Seed, steps: int = 0) -> None:
        """Begins new episodes, with `steps` of each environment already behind."""
        act_seed, reset_seed = seeds.split_seed(seed)
        self._seed.assign(tf.cast(act_seed, tf.int64))
        self._steps.assign(steps)
        env_state, observation = self._env.reset(
            seeds.fold_seed(reset_seed, steps % 2**31)
        )
        self._begin(
            env_state, observation, self._behaviour.initial_state(self._env.num_envs)
        )

    def _seeds(self, count: int) -> tf.Tensor:
        """[count, 2, 2]: for each of the next steps, seeds to act and to step with."""
        steps = self._steps.assign_add(count) - count + tf.range(count, dtype=tf.int64)
        return seeds.fold_seed(self._seed, 2 * steps[:, None] + [0, 1])

    def require_unchanged(self) -> None:  # noqa: B027
        """Raises an error if the task has a change that `collect` would miss."""

    @abc.abstractmethod
    def _begin(self, env_state: Nest, observation: Nest, state: Nest) -> None:
        """Makes the next rollout begin here."""

    @abc.abstractmethod
    def collect(self) -> Sequence[Any]:
        """The leaves of the next rollout."""


class GraphCollector(Collector):
    """Its `collect` is a loop of TensorFlow ops, for the caller to compile."""

    def __init__(
        self, behaviour: Behaviour, env: Environment, length: int, mode: Mode
    ) -> None:
        super().__init__(behaviour, env, length)
        self._frozen = None
        if isinstance(env, GraphEnvironment):
            graph_parameters.open_up(env)
            self._frozen = None if mode is Mode.EAGER else graph_parameters.Frozen(env)
        first = (*env.reset(0), behaviour.initial_state(env.num_envs))
        self._carry = tf.nest.map_structure(storage.variable, first)
        self._dtypes = tf.nest.map_structure(
            lambda leaf: tf.convert_to_tensor(leaf).dtype, first
        )
        for part, nest in zip(
            ("environment", "observation", "state"), self._carry, strict=True
        ):
            for path, variable in nests.flatten_with_paths(nest):
                self.variables[nests.path_name(f"carry/{part}", path)] = variable

    def require_unchanged(self) -> None:
        if self._frozen:
            self._frozen.check()

    def _begin(self, env_state: Nest, observation: Nest, state: Nest) -> None:
        leaves = tf.nest.flatten((env_state, observation, state))
        for variable, leaf in zip(tf.nest.flatten(self._carry), leaves, strict=True):
            variable.assign(tf.cast(leaf, variable.dtype), read_value=False)

    def collect(self) -> Sequence[tf.Tensor]:
        behaviour, step_seeds = self._behaviour, self._seeds(self._length)

        def step(t: tf.Tensor, carry: Nest, arrays: Nest) -> Nest:
            env_state, observation, state = carry
            act_seed, env_seed = tf.unstack(tf.gather(step_seeds, t))
            action, extras, next_state = behaviour.act(observation, state, act_seed)
            env_state, result = self._env.step(env_state, action, env_seed)
            row = result.as_transition(observation, action, extras)
            leaves = tf.nest.flatten((row, state))
            arrays = [a.write(t, leaf) for a, leaf in zip(arrays, leaves, strict=True)]
            state = behaviour.reset_state(next_state, row.done)
            return t + 1, (env_state, result.observation, state), arrays

        arrays = [
            tf.TensorArray(spec.dtype, self._length, element_shape=spec.shape[1:])
            for spec in self.leaf_specs
        ]
        carry = tf.nest.map_structure(
            lambda x, dtype: tf.cast(x.read_value(), dtype), self._carry, self._dtypes
        )
        _, carry, arrays = tf.while_loop(
            lambda t, *_: t < self._length,
            step,
            (tf.constant(0), carry, arrays),
            parallel_iterations=1,
        )
        self._begin(*carry)
        return [
            tf.ensure_shape(array.stack(), spec.shape)
            for array, spec in zip(arrays, self.leaf_specs, strict=True)
        ]
