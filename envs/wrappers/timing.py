"""Wrappers that delay actions, and that stack observations."""

from collections.abc import Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.envs.wrappers import parts
from sestet.envs.wrappers.base import WithMemory
from sestet.utils import masks, nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.settings import Flag, Size, Whole, require
from sestet.utils.specs import Spec

_PAST_ACTIONS = "past_actions"


def _repeated(latest: Nest, count: int) -> Nest:
    """From leaves [B, ...] to [B, count, ...]."""
    return tf.nest.map_structure(
        lambda x: tf.broadcast_to(x[:, None], [x.shape[0], count, *x.shape[1:]]), latest
    )


def _shifted(history: Nest, latest: Nest) -> Nest:
    """Drops the oldest entry of each leaf [B, count, ...], and appends `latest`."""
    return tf.nest.map_structure(
        lambda old, new: tf.concat([old[:, 1:], new[:, None]], 1), history, latest
    )


@gin.register(module="sestet.envs")
class ActionDelay(WithMemory):
    """The task gets each action some steps after the agent took it.

    Until an episode's first action arrives, the task gets the action nearest to zero.

    Args:
        env: An in-graph task without an action mask.
        steps: The delay in steps; or (minimum, maximum), between which each episode's
            delay is drawn uniformly.
    """

    def __init__(self, env: GraphEnvironment, steps: int | Sequence[int] = 1) -> None:
        super().__init__(env)
        is_range = isinstance(steps, Sequence) and len(steps) == 2
        both: Any = steps if is_range else (steps, steps)
        least, most = both
        for value in (least, most):
            require(Whole, self, steps=value)
            require(Size, self, steps=value or 1)
        if least > most:
            raise SestetError(
                f"ActionDelay.steps must be (minimum, maximum); got {steps}."
            )
        if nests.at_path(env.observation_spec, (masks.MASK_KEY,)) is not None:
            raise SestetError(
                f"{env.name} has an action_mask, which a delayed action could break."
            )
        self._least, self._most = least, most
        if least < most:
            self.hides_information = True

    def initial(self, seed: Seed) -> Nest:
        task_seed, seed = seeds.split_seed(seed)
        choices = self._most - self._least + 1
        delay = self._least + seeds.random_integers(seed, [self.num_envs], choices)
        idle = parts.idle_action(self.action_spec, self.num_envs)
        return super().initial(task_seed), _repeated(idle, self._most + 1), delay

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        task, queue, delay = state
        queue = _shifted(queue, action)
        due = tf.nest.map_structure(
            lambda x: tf.gather(x, self._most - delay, batch_dims=1), queue
        )
        task, *outcome = super().transition(task, due, seed)
        return (task, queue, delay), *outcome


@gin.register(module="sestet.envs")
class ObservationHistory(WithMemory):
    """Frame stacking: each observation leaf gets a first axis of its latest values.

    The oldest comes first. An episode begins with its first observation in every place.
    Masks, goals, `action_features` and `privileged` stay as they are.

    Args:
        env: An in-graph task.
        length: How many observations the agent sees.
        actions: Whether the agent also sees as many of its last actions, under
            "past_actions". An observation that is not a dict then goes under
            "observation". An episode begins with the action nearest to zero in every
            place.
    """

    def __init__(
        self, env: GraphEnvironment, length: int = 4, actions: bool = False
    ) -> None:
        super().__init__(env)
        require(Size, self, length=length)
        require(Flag, self, actions=actions)
        self._length, self._has_actions = length, actions
        seen = parts.sensed(env.observation_spec)
        if actions and isinstance(seen, Mapping) and _PAST_ACTIONS in seen:
            raise SestetError(f"{env.name} already has the key {_PAST_ACTIONS!r}.")
        stacks = tf.nest.map_structure(
            lambda x: Spec(
                [length, *x.shape], x.dtype, x.minimum, x.maximum, x.categorical, True
            ),
            self._latest(env.observation_spec, env.action_spec),
        )
        self.observation_spec = parts.with_sensed(env.observation_spec, stacks)

    def _latest(self, observation: Nest, action: Nest) -> Nest:
        seen = parts.sensed(observation)
        if not self._has_actions:
            return seen
        seen = seen if isinstance(seen, Mapping) else {"observation": seen}
        return {**seen, _PAST_ACTIONS: action}

    def initial(self, seed: Seed) -> Nest:
        task = super().initial(seed)
        idle = parts.idle_action(self.action_spec, self.num_envs)
        latest = self._latest(self.env._observe(task), idle)
        return task, _repeated(latest, self._length)

    def observe(self, state: Nest) -> Nest:
        return parts.with_sensed(super().observe(state), state[1])

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        task, *outcome = super().transition(state[0], action, seed)
        latest = self._latest(self.env._observe(task), action)
        return (task, _shifted(state[1], latest)), *outcome
