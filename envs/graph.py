"""The base of environments that are written in TensorFlow ops."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from sestet.envs import foresight, graph_parameters, limits, parameters
from sestet.envs.base import Environment, TimeStep
from sestet.envs.host.observations import chosen_entries
from sestet.utils import goals, masks, nests, seeds, signals, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.simulator import Rules, Simulator, refuse


class GraphState(NamedTuple):
    """All that a `GraphEnvironment` remembers between steps.

    Attributes:
        task: The state that `initial` and `transition` return.
        steps: [B] int32, the steps taken in the current episode.
    """

    task: Nest
    steps: tf.Tensor


class GraphEnvironment(Environment):
    """A batch of environments that compiles together with the agent.

    A subclass sets `observation_spec` and `action_spec` and writes `initial` and
    `transition`: pure functions of a state whose leaves are [num_envs, ...] tensors.
    This class adds the time limit and the reset. A task with goals also writes
    `compute_reward`, and may write `compute_terminated` and `compute_success`. A bandit
    may write `compute_regret(observation, action, reward)`, for the trainer to log. A
    parameter that changes during a run is a `tf.Variable` attribute, which `set`
    assigns. If its first axis is `num_envs`, each environment has its own value.

    A search reads the whole state. If the state holds future draws, such as a deck,
    write `redraw(state, seed)`, which resamples them. For `symmetries`, see `Game`.

    Attributes:
        max_episode_steps: Episodes are truncated after this many steps; None for never.
        shared_variables: The names of variables that all environments share, even when
            their first axis happens to be `num_envs`.
        hides_information: Whether the state has something that a player must not know.
            A search is then refused. With None, random episodes are played to find out.
    """

    backend = "graph"
    shared_variables: tuple[str, ...] = ()
    hides_information: bool | None = None
    # For a built-in task: the numbers that become variables when they are first set.
    built_in_parameters: tuple[str, ...] = ()
    _kept_keys: tuple[str, ...] | None = None

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None) -> None:
        self.num_envs = limits.batch_size(num_envs, "graph")
        self.name = getattr(self, "name", type(self).__name__)
        if max_episode_steps is not None:
            self.max_episode_steps = limits.steps(max_episode_steps)

    @abc.abstractmethod
    def initial(self, seed: Seed) -> Nest:
        """The first state of `num_envs` new episodes."""

    def observe(self, state: Nest) -> Nest:
        """What the agent sees of `state`; by default, all of it."""
        return state

    @abc.abstractmethod
    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        """The next state, the [num_envs] rewards and whether each episode ended.

        A dict of signals [num_envs] may follow, such as `{"cost": cost}`.
        """

    @functools.cached_property
    def signal_names(self) -> tuple[str, ...]:  # type: ignore[override]
        """The signals of `transition`. Unless set, one eager step finds them."""
        with tf.init_scope():
            seed = seeds.make_seed(0)
            state = self._initial(seed)
            action = _allowed_action(self, self._observe(state))
            return tuple(self._transition(state, action, seed)[3])

    def render(self, state: Nest) -> np.ndarray:
        """A uint8 [height, width, 3] picture of the first environment; runs eagerly."""
        raise SestetError(
            f"{self.name} cannot be drawn. Give {type(self).__name__} a method "
            "render(state) that returns an RGB array."
        )

    def reset(self, seed: Seed) -> tuple[GraphState, Nest]:
        task = self._initial(seeds.make_seed(seed))
        return GraphState(task, tf.zeros([self.num_envs], tf.int32)), self._observe(
            task
        )

    def step(
        self, state: Nest, action: Nest, seed: Seed
    ) -> tuple[GraphState, TimeStep]:
        task, steps = state
        step_seed, reset_seed = seeds.split_seed(seed)
        task, reward, terminated, found = self._transition(task, action, step_seed)
        steps += 1
        if self.max_episode_steps is None:
            truncated = tf.zeros_like(terminated)
        else:
            truncated = steps >= self.max_episode_steps
        done = terminated | truncated
        next_observation = self._observe(task)
        task = nests.select(done, self._initial(reset_seed), task)
        return GraphState(task, tf.where(done, 0, steps)), TimeStep(
            reward, terminated, truncated, next_observation, self._observe(task), found
        )

    def simulator(self) -> Simulator:
        return self._simulator(GraphEnvironment)

    def _simulated(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        """The `transition` of the task's `Rules`."""
        state, reward, terminated, _ = self._transition(state, action, seed)
        return state, reward[:, None], terminated

    def _require_no_foresight(self, simulator: Simulator) -> None:
        foresight.require_none(self, simulator, self._observe)

    def _simulator(self, base: Any, to_move: Any = None) -> Simulator:
        """The simulator. `step` must still be `base.step`, which adds no rules."""
        if self.hides_information:
            refuse(
                self.name,
                "its state has information that is hidden from a player, and a search "
                "would read it. Use an agent that does not plan, such as PPO.",
            )
        if type(self).step is not base.step:
            refuse(
                self.name,
                f"{type(self).__name__} has a `step` of its own, and a search calls "
                "only `transition`. Move the rules there.",
            )
        redraw = getattr(self, "redraw", None)
        rules = Rules(self._initial, self._observe, self._simulated, redraw, to_move)
        simulator = Simulator(self, rules)
        if self.hides_information is None:
            self._require_no_foresight(simulator)
        return simulator

    def goal_rules(self) -> goals.GoalRules | None:
        reward: Any = getattr(self, "compute_reward", None)
        fits = goals.takes(reward, 2) or goals.takes(reward, 3)
        if not (fits and goals.has_goals(self.observation_spec)):
            return None
        return goals.tensor_rules(reward, getattr(self, "compute_terminated", None))

    def with_observation_keys(self, keys: tuple[str, ...]) -> Self:
        """A copy that shows only those entries of its dict observation."""
        other = graph_parameters.sharing(self, self.num_envs)
        other.observation_spec = chosen_entries(self.name, self.observation_spec, keys)
        other._kept_keys = keys
        return other

    def clone(self, num_envs: int) -> Self:
        return graph_parameters.independent(self, limits.batch_size(num_envs, "graph"))

    def get(self, name: str) -> Any:
        value = graph_parameters.attribute(self, name)
        return parameters.stacked(graph_parameters.by_row(self, value))

    def per_env_parameters(self) -> list[Any]:
        with tf.init_scope():
            values = graph_parameters.row_values(self)
            return list(map(np.asarray, values)) if tf.executing_eagerly() else []

    def set(self, name: str, value: Any) -> None:
        graph_parameters.assign(self, name, value)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        method = graph_parameters.attribute(self, name)
        if not callable(method):
            raise SestetError(f"{self.name}: {name} is not a method. Use get or set.")
        return graph_parameters.by_row(self, method(*args, **kwargs))

    def _initial(self, seed: Seed) -> Nest:
        graph_parameters.note_trace(self)
        state = tf.nest.map_structure(tf.convert_to_tensor, self.initial(seed))
        return self._conform(state, specs.specs_of(state), "state")

    def _observe(self, state: Nest) -> Nest:
        observation = self.observe(state)
        if self._kept_keys:
            observation = {key: observation[key] for key in self._kept_keys}
        return self._conform(observation, self.observation_spec, "observation")

    def _transition(
        self, state: Nest, action: Nest, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor, dict[str, tf.Tensor]]:
        graph_parameters.note_trace(self)
        action = self._conform(action, self.action_spec, "action")
        result = self.transition(state, action, seed)
        fits = isinstance(result, tuple | list) and len(result) in (3, 4)
        if not (fits and all(isinstance(x, Mapping) for x in result[3:])):
            raise SestetError(
                f"{self.name}: transition must return (state, reward, terminated), "
                "and may add a dict of signals."
            )
        found = dict(*result[3:])
        wanted = signals.signal_specs(signals.checked_names(found))
        dtype = tf.convert_to_tensor(result[2]).dtype
        if dtype.is_floating:
            # A cast would hide that the reward and `terminated` were swapped.
            raise SestetError(
                f"{self.name}: terminated: expected dtype bool, got {dtype.name}."
            )
        return (
            self._conform(result[0], specs.specs_of(state), "state"),
            self._conform(result[1], tf.TensorSpec([], tf.float32), "reward"),
            self._conform(result[2], tf.TensorSpec([], tf.bool), "terminated"),
            self._conform(found, wanted, "signals"),
        )

    def _conform(self, values: Nest, expected: Nest, name: str) -> Nest:
        """`values` with the dtypes and static shapes of a batch of `expected`."""
        batch = specs.tensor_specs(expected, self.num_envs)
        values = specs.conform(values, batch, 0, f"{self.name}: {name}")
        return tf.nest.map_structure(
            lambda leaf, spec: tf.ensure_shape(leaf, spec.shape), values, batch
        )


def _allowed_action(env: Environment, observation: Nest) -> Nest:
    """For each environment, an action that is within its spec and not masked."""
    leaves = []
    for path, spec in nests.flatten_with_paths(env.action_spec):
        shape = [env.num_envs, *spec.shape]
        allowed = masks.allowed_values(observation, path, spec)
        if allowed is None:
            leaf = np.zeros(shape).clip(spec.minimum, spec.maximum)
        else:
            first = tf.reshape(tf.argmax(tf.cast(allowed, tf.int32), -1), shape)
            leaf = first + spec.minimum.astype(np.int64)
        leaves.append(tf.cast(leaf, spec.dtype))
    return tf.nest.pack_sequence_as(env.action_spec, leaves)


def success_test(env: Environment) -> Callable[[Nest], tf.Tensor] | None:
    """For an in-graph goal task, a test of last observations [T, B] for success.

    Without a `compute_success`, an observation is a success if its reward is at least
    the reward for reaching the goal exactly.
    """
    rules = env.goal_rules() if env.backend == "graph" else None
    if rules is None:
        return None

    def succeeded(observation: Nest) -> tf.Tensor:
        shape = nests.shape_of(observation[goals.DESIRED])[:2]
        achieved, desired = nests.merge_time(
            (observation[goals.ACHIEVED], observation[goals.DESIRED])
        )
        own = getattr(env, "compute_success", None)
        if own:
            return tf.reshape(goals.judge(own, achieved, desired, tf.bool), shape)
        best = rules.outcome(tf.cast(desired, achieved.dtype), desired)[0]
        return tf.reshape(rules.outcome(achieved, desired)[0] >= best, shape)

    return succeeded


def regret_of(env: Environment) -> Callable[..., tf.Tensor] | None:
    """An in-graph task's `compute_regret`, if it has one."""
    own = getattr(env, "compute_regret", None) if env.backend == "graph" else None
    return own if goals.takes(own, 3) else None
