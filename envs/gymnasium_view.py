"""An in-graph environment as a single `gymnasium.Env`."""

import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from sestet.envs import graph_parameters
from sestet.envs.graph import GraphEnvironment, success_test
from sestet.envs.host import attributes
from sestet.envs.host.arrays import Layout
from sestet.envs.roster import require_one_player
from sestet.utils import goals, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.spaces import space_from_spec


def to_gymnasium(
    env: GraphEnvironment, render_mode: str | None = None
) -> gymnasium.Env:
    """One environment with the dynamics, spaces and time limit of `env`.

    Args:
        env: An in-graph batch of any size; its first environment's parameters are used.
        render_mode: "rgb_array" draws with `env.render`.
    """
    if not isinstance(env, GraphEnvironment):
        raise SestetError(
            f"to_gymnasium takes a GraphEnvironment, got {type(env).__name__}."
        )
    require_one_player(env, "Gymnasium's interface")
    if render_mode not in (None, "rgb_array"):
        raise SestetError(
            f'{env.name}: render_mode must be "rgb_array" or None, got {render_mode!r}.'
        )
    if env not in _TRACED or env.changed_parameters:
        first = graph_parameters.sharing(env, 1)
        graph_parameters.follow(first, env, rows=[0])
        _TRACED[env] = _Traced(first)
    view = _GoalView if env.goal_rules() else _View
    return view(_TRACED[env], env.max_episode_steps, render_mode)


class _Compiled:
    """A function that runs on the calling thread, even inside a `tf.numpy_function`.

    A plain graph would wait for a thread of TensorFlow's pool, and with one core, the
    graph that has called Python holds the only thread. XLA and eager ops need no pool
    thread.
    """

    def __init__(self, function: Callable[..., Nest], *input_specs: Nest) -> None:
        compiled = tf.function(function, autograph=False, jit_compile=True)
        self.concrete = self._run = compiled.get_concrete_function(*input_specs)
        self._function = function

    def __call__(self, *inputs: Nest) -> Nest:
        try:
            return self._run(*inputs)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            self._run = self._function  # It has an op that XLA lacks.
            return self._function(*inputs)


class _Traced:
    """The compiled functions of a batch of one, which all its views share."""

    def __init__(self, env: GraphEnvironment) -> None:
        def reset(seed: tf.Tensor) -> tuple[Nest, Nest]:
            state, observation = env.reset(seed)
            return state.task, observation

        def step(state: Nest, action: Nest, seed: tf.Tensor) -> tuple[Nest, ...]:
            state, *outcome = env._transition(state, action, seed)
            return state, env._observe(state), *outcome

        seed = tf.TensorSpec([2], tf.int32)
        self.env = env
        self.reset = _Compiled(reset, seed)
        state = specs.specs_of(self.reset.concrete.structured_outputs[0], 0)
        self.step = _Compiled(step, state, specs.tensor_specs(env.action_spec, 1), seed)


_TRACED: weakref.WeakKeyDictionary[GraphEnvironment, _Traced] = (
    weakref.WeakKeyDictionary()
)


class _View(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self, traced: _Traced, max_episode_steps: int | None, render_mode: str | None
    ) -> None:
        self.name = traced.env.name
        self.observation_space = space_from_spec(traced.env.observation_spec)
        self.action_space = space_from_spec(traced.env.action_spec)
        self.max_episode_steps = max_episode_steps
        self.render_mode = render_mode
        self._traced = traced
        self._observation = Layout("observation", traced.env.observation_spec, 1)
        self._action = Layout("action", traced.env.action_spec, 1)
        self._state: Nest = None
        self._steps = 0
        self._is_apart = False

    def reach_task(self, verb: str, name: str, *arguments: Any) -> Any:
        """`attributes.reach` for the task, which is copied before it is changed."""
        task = self._traced.env
        if verb == "lacks":
            return None if hasattr(task, name) else dir(task)
        if verb == "get":
            return graph_parameters.by_row(task, getattr(task, name))[0]
        if not (self._is_apart and isinstance(getattr(task, name), tf.Variable)):
            task = task.clone(1)
        before, result = graph_parameters.values(task), None
        if verb == "set":
            task.set(name, arguments[0])
        else:
            answer = task.call(name, *arguments[0], **arguments[1])[0]
            result = answer, attributes.changes(before, graph_parameters.values(task))
        if task is not self._traced.env:
            self._traced, self._is_apart = _Traced(task), True
        return result

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state, observation = self._traced.reset(self._next_seed())
        self._steps = 0
        return self._unbatch(observation), {}

    def step(self, action: Nest) -> tuple[Any, float, bool, bool, dict]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        leaves = self._action.empty()
        self._action.write(leaves, 0, action)
        action = tf.nest.pack_sequence_as(
            self._traced.env.action_spec, list(map(tf.constant, leaves))
        )
        self._state, observation, reward, terminated, signals = self._traced.step(
            self._state, action, self._next_seed()
        )
        self._steps += 1
        limit = self.max_episode_steps
        return (
            self._unbatch(observation),
            reward.numpy().item(),
            terminated.numpy().item(),
            limit is not None and self._steps >= limit,
            {name: value.numpy().item() for name, value in signals.items()},
        )

    def render(self) -> Any:
        return self._traced.env.render(self._state) if self.render_mode else None

    def _next_seed(self) -> tf.Tensor:
        return tf.constant(self.np_random.integers(2**31, size=2, dtype=np.int32))

    def _unbatch(self, observation: Nest) -> Nest:
        leaves = [leaf.numpy() for leaf in tf.nest.flatten(observation)]
        return self._observation.rows(leaves)[0]


class _GoalView(_View):
    """A view with the methods of Gymnasium-Robotics' `GoalEnv`, and `is_success`."""

    def step(self, action: Nest) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = super().step(action)
        if (terminated or truncated) and (test := success_test(self._traced.env)):
            row = {
                key: tf.constant(observation[key])[None, None]
                for key in (goals.ACHIEVED, goals.DESIRED)
            }
            info["is_success"] = bool(test(row)[0, 0])
        return observation, reward, terminated, truncated, info

    def _outcome(self, index: int, *both: Any) -> Any:
        env: Any = self._traced.env
        specs = [env.observation_spec[key] for key in (goals.ACHIEVED, goals.DESIRED)]
        outer = np.shape(both[0])[: np.ndim(both[0]) - len(specs[0].shape)]
        rows = [
            tf.cast(np.reshape(x, [-1, *spec.shape]), spec.dtype)
            for x, spec in zip(both, specs, strict=True)
        ]
        rules = env.goal_rules()
        assert rules  # Only a task with goal rules gets this view.
        return rules.outcome(*rows)[index].numpy().reshape(outer)[()]

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self._outcome(0, achieved_goal, desired_goal)

    def compute_terminated(
        self, achieved_goal: Any, desired_goal: Any, info: Any
    ) -> Any:
        return self._outcome(1, achieved_goal, desired_goal)
