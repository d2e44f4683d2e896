"""Goal-conditioned tasks: their observation keys, and their reward functions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from sestet.utils import nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def has_goals(observation_spec: Nest) -> bool:
    """Whether the spec has both goal keys, as arrays of the same shape."""
    if not isinstance(observation_spec, Mapping):
        return False
    shapes = [
        getattr(observation_spec.get(k), "shape", None) for k in (ACHIEVED, DESIRED)
    ]
    return shapes[0] is not None and shapes[0] == shapes[1]


class GoalRules(NamedTuple):
    """A task's reward and termination, as a function of any goals.

    Attributes:
        outcome: From achieved and desired goals [N] to rewards [N], and to whether each
            ends the episode; all false if the task does not say.
        compiles: Whether `outcome` is TensorFlow ops alone.
    """

    outcome: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    compiles: bool


def takes(function: Any, count: int) -> bool:
    """Whether `function` can be called with `count` arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


def judge(
    function: Callable[..., Any], achieved: tf.Tensor, desired: tf.Tensor, dtype: Any
) -> tf.Tensor:
    """Calls a `compute_*` written in TensorFlow ops, with `info` if it takes that."""
    result = tf.convert_to_tensor(
        function(achieved, desired, *[{}] * takes(function, 3))
    )
    count = nests.shape_of(achieved)[0]
    if result.shape.rank == 0 and tf.get_static_value(result) is not None:
        result = tf.fill([count], result)  # Such as a plain False.
    if not result.shape.is_compatible_with(achieved.shape[:1]):
        raise SestetError(
            f"{getattr(function, '__name__', function)} must give one value for each "
            f"of {count} goals, got the shape {result.shape}."
        )
    return tf.cast(result, dtype)


def tensor_rules(
    reward: Callable[..., Any], terminated: Callable[..., Any] | None
) -> GoalRules:
    """The rules of a `compute_reward` and a `compute_terminated` in TensorFlow ops."""

    def outcome(achieved: tf.Tensor, desired: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rewards = judge(reward, achieved, desired, tf.float32)
        if terminated is None:
            return rewards, tf.zeros_like(rewards, tf.bool)
        return rewards, judge(terminated, achieved, desired, tf.bool)

    return GoalRules(outcome, compiles=True)
