"""A navigation task whose one reward is hard to find by chance."""

from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.utils.seeds import Seed, random_uniform
from sestet.utils.specs import Spec

_PIXELS = 256


class SparseNavigation(GraphEnvironment):
    """Move a point from the middle of a square, round a wall, to an unseen goal.

    The state is the position, and the action the velocity. Reaching the goal pays 1
    and ends the episode, so the mean return is the success rate.
    """

    _GOAL, _GOAL_RADIUS = (0.75, 0.45), 0.15
    _SPEED = 0.05

    name = "SparseNavigation-v0"
    observation_spec = Spec([2], tf.float32, -1, 1)
    action_spec = Spec([2], tf.float32, -1, 1)
    max_episode_steps = 100

    def __init__(
        self, num_envs: int = 1, max_episode_steps: int | None = None, wall: bool = True
    ) -> None:
        super().__init__(num_envs, max_episode_steps)
        self._wall = bool(wall)

    def _in_wall(self, x: Any, y: Any) -> Any:
        """The wall is two steps thick, so that no step crosses it."""
        return (x > 0.4) & (x < 0.5) & (y > -0.2) & self._wall

    def initial(self, seed: Seed) -> tf.Tensor:
        return random_uniform(seed, [self.num_envs, 2], -0.05, 0.05)

    def transition(
        self, state: tf.Tensor, action: tf.Tensor, seed: Seed
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        aim = state + self._SPEED * tf.clip_by_value(action, -1.0, 1.0)
        aim_x, aim_y = tf.unstack(tf.clip_by_value(aim, -1.0, 1.0), axis=1)
        x, y = tf.unstack(state, axis=1)
        x = tf.where(self._in_wall(aim_x, y), x, aim_x)
        y = tf.where(self._in_wall(x, aim_y), y, aim_y)
        state = tf.stack([x, y], axis=1)
        arrived = tf.norm(state - self._GOAL, axis=1) < self._GOAL_RADIUS
        return state, tf.cast(arrived, tf.float32), arrived

    def render(self, state: tf.Tensor) -> np.ndarray:
        axis = np.linspace(-1, 1, _PIXELS)
        frame = np.full([_PIXELS, _PIXELS, 3], 245, np.uint8)
        frame[self._in_wall(axis, axis[::-1, None])] = 70
        for (x, y), radius, colour in (
            (self._GOAL, self._GOAL_RADIUS, (90, 190, 110)),
            (np.asarray(state)[0], 0.04, (30, 60, 160)),
        ):
            frame[np.hypot(axis - x, axis[::-1, None] - y) < radius] = colour
        return frame
