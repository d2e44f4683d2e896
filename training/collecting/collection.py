"""The loop that steps a policy through a batch of environments."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from sestet.envs import graph_parameters
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.envs.host.environment import HostEnvironment
from sestet.training.collecting.host_op import HostOp
from sestet.training.compiling.compilation import Mode, flat_function
from sestet.utils import masks, memory, nests, seeds, signals, specs
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition, transition_spec
from sestet.utils.variables import checkpoint_names, storage


class Behaviour(NamedTuple):
    """How a policy acts: three of an agent's methods, and the spec of its extras.

    `signals` are collected in addition to the environment's own. If `plan` is set, it
    replaces `act`, and takes the environment's state as an extra first argument.
    """

    initial_state: Callable[[int], Nest]
    reset_state: Callable[[Nest, tf.Tensor], Nest]
    act: Callable[[Nest, Nest, tf.Tensor], tuple[Nest, Nest, Nest]]
    extras_spec: Nest = ()
    signals: tuple[str, ...] = ()
    plan: Callable[[Nest, Nest, Nest, tf.Tensor], tuple[Nest, Nest, Nest]] | None = None


def find_faults(
    batch: Transition, observation_spec: Nest, action_spec: Nest
) -> dict[str, tf.Tensor]:
    """Maps each possible error message to whether it applies to the rollout.

    They are flags, not assertions, because XLA drops assertions.
    """
    faults = masks.empty_masks(nests.merge_time(batch.observation), action_spec)
    outcome = {"reward": batch.reward, "signals": batch.signals}
    numbers = {"observation": batch.observation} | outcome
    after = {"observation": batch.next_observation} | outcome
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
    """Variables by name, which a checkpoint stores in this order."""

    def checkpoint_slots(
        self, name_of: checkpoint_names.NameOf
    ) -> dict[str, tf.Variable]:
        return dict(self)


class Collected(NamedTuple):
    """Transitions [T, B], the policy state before each, and whether all steps ran."""

    batch: Transition
    states: Nest
    is_complete: tf.Tensor


class Collector:
    """Collects rollouts of `length` steps, each continuing from the previous one.

    Attributes:
        env: The environment as the loop sees it; `host`, if it runs in Python.
        host: The op that calls a Python environment; None for an in-graph one.
        mode: How the loop must run. It is a plain graph if XLA cannot call Python.
        signal_names: The signals that its rollouts have.
        variables: The state of the unfinished episodes, as far as it can be saved.
        leaf_specs: The specs of the leaves of (batch, states).
    """

    def __init__(
        self, behaviour: Behaviour, env: Environment, length: int, mode: Mode
    ) -> None:
        env.read_signals(behaviour.signals)
        self.signal_names = signals.checked_names(env.signal_names + behaviour.signals)
        self.host = HostOp(env, mode) if isinstance(env, HostEnvironment) else None
        self.env, self.mode = self.host or env, mode
        if self.host:
            self.host.signal_names = env.signal_names
        if mode is Mode.XLA and self.host and not self.host.compiles:
            self.mode = Mode.GRAPH
            act = tf.function(behaviour.act, jit_compile=True, autograph=False)
            behaviour = behaviour._replace(act=act)
        self._behaviour, self._length = behaviour, length
        self._seed = storage.variable([0, 0])
        self._steps = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.variables = _Variables(seed=self._seed, steps=self._steps)
        row = transition_spec(*env.step_specs, behaviour.extras_spec, self.signal_names)
        state_spec = specs.specs_of(behaviour.initial_state(1))
        self._spec = specs.tensor_specs((row, state_spec), length, env.num_envs)
        self.leaf_specs = tf.nest.flatten(self._spec)
        # Learning needs memory for about three copies of a rollout.
        memory.require(
            3 * sum(math.prod(x.shape) * x.dtype.size for x in self.leaf_specs),
            f"A rollout of {length:,} steps in {env.num_envs:,} environments",
            "Lower rollout_length or num_envs.",
        )
        self._frozen = None
        if isinstance(env, GraphEnvironment):
            graph_parameters.open_up(env)
            self._frozen = None if mode is Mode.EAGER else graph_parameters.Frozen(env)
        self._make_carry()

    def _make_carry(self) -> None:
        """Creates the variables that hold episode state between rollouts."""
        env = self.env
        if self.host:
            start = tf.constant(True), specs.zeros(env.step_specs[0], env.num_envs)
        else:
            start = env.reset(0)
        first = (*start, self._behaviour.initial_state(env.num_envs))
        self._carry = tf.nest.map_structure(storage.variable, first)
        self._dtypes = tf.nest.map_structure(
            lambda leaf: tf.convert_to_tensor(leaf).dtype, first
        )
        if self.host:  # A Python environment cannot be saved, so it is reset on resume.
            return
        for part, nest in zip(
            ("environment", "observation", "state"), self._carry, strict=True
        ):
            for path, variable in nests.flatten_with_paths(nest):
                self.variables[nests.path_name(f"carry/{part}", path)] = variable

    def pack(self, leaves: Sequence[Any]) -> tuple[Transition, Nest]:
        """The transitions, and the policy state before each, from their leaves."""
        return tf.nest.pack_sequence_as(self._spec, list(leaves))

    def start(self, seed: seeds.Seed, steps: int = 0) -> None:
        """Begins new episodes, with `steps` of each environment already taken."""
        act_seed, reset_seed = seeds.split_seed(seed)
        self._seed.assign(tf.cast(act_seed, tf.int64))
        self._steps.assign(steps)
        start = self.env.reset(seeds.fold_seed(reset_seed, steps % 2**31))
        self._keep((*start, self._behaviour.initial_state(self.env.num_envs)))

    def require_unchanged(self) -> None:
        """Raises an error if the environment changed in a way that tracing misses."""
        if self._frozen:
            self._frozen.check()

    def _keep(self, carry: Nest) -> None:
        leaves = tf.nest.flatten(carry)
        for variable, leaf in zip(tf.nest.flatten(self._carry), leaves, strict=True):
            variable.assign(tf.cast(leaf, variable.dtype), read_value=False)

    def _seeds(self, count: int) -> tf.Tensor:
        """[count, 2, 2]: an action seed and an environment seed for each step."""
        steps = self._steps.assign_add(count) - count + tf.range(count, dtype=tf.int64)
        return seeds.fold_seed(self._seed, 2 * steps[:, None] + [0, 1])

    def collect(self) -> Collected:
        """Builds the ops of the next rollout, inside a function given to `traced`."""
        behaviour, step_seeds = self._behaviour, self._seeds(self._length)

        def goes_on(t: tf.Tensor, carry: Nest, _: Nest) -> tf.Tensor:
            # XLA removes a one-step loop if its condition tests only the counter.
            stops_early = self.host and self._length > 1
            return (t < self._length) & carry[0] if stops_early else t < self._length

        def step(t: tf.Tensor, carry: Nest, arrays: Nest) -> Nest:
            env_state, observation, state = carry
            act_seed, env_seed = tf.unstack(tf.gather(step_seeds, t))
            plan = behaviour.plan
            act = functools.partial(plan, env_state) if plan else behaviour.act
            action, extras, next_state = act(observation, state, act_seed)
            env_state, result = self.env.step(env_state, action, env_seed)
            kept = signals.selected(result.signals, self.signal_names, self.env.name)
            result = result._replace(signals=kept)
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
            goes_on, step, (tf.constant(0), carry, arrays), parallel_iterations=1
        )
        self._keep(carry)
        leaves = [
            tf.ensure_shape(array.stack(), spec.shape)
            for array, spec in zip(arrays, self.leaf_specs, strict=True)
        ]
        is_complete = carry[0] if self.host else tf.constant(True)
        return Collected(*self.pack(leaves), is_complete)

    def traced(
        self,
        function: Callable[..., Sequence[tf.Tensor]],
        input_specs: Sequence[tf.TensorSpec] = (),
    ) -> Callable[..., Sequence[tf.Tensor]]:
        """`flat_function`, for a function that calls `collect`."""
        if not self.host:
            return flat_function(function, input_specs, self.mode)
        flat = flat_function(function, input_specs, self.mode, calls_python=True)
        return functools.partial(self.host.run, flat)

    @functools.cached_property
    def _next_leaves(self) -> Callable[[], Sequence[tf.Tensor]]:
        return self.traced(lambda: tf.nest.flatten(self.collect()[:2]))

    def next_batch(self) -> Transition:
        """Collects a rollout now, and raises any error of the environment's."""
        leaves = self._next_leaves()
        if self.host and self.host.error:
            raise self.host.error
        return self.pack(leaves)[0]
