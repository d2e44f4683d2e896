"""A navigation task whose one reward is hard to find by chance."""

import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.utils.seeds import Seed, random_uniform
from sestet.utils.specs import Spec

_PIXELS = 256


class SparseNavigation(GraphEnvironment):
    """Move a point from the middle of a walled square to a goal that it cannot see.

    The state is the position, and the action the velocity. Reaching the goal pays 1
    and ends the episode, so the mean return is the success rate.
    """

    GOAL = (0.75, 0.45)
    GOAL_RADIUS = 0.15
    _SPEED = 0.05

    name = "SparseNavigation-v0"
    observation_spec = Spec([2], tf.float32, -1, 1)
    action_spec = Spec([2], tf.float32, -1, 1)
    max_episode_steps = 50

    def initial(self, seed: Seed) -> tf.Tensor:
        return random_uniform(seed, [self.num_envs, 2], -0.05, 0.05)

    def transition(
        self, state: tf.Tensor, action: tf.Tensor, seed: Seed
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        state += self._SPEED * tf.clip_by_value(action, -1.0, 1.0)
        state = tf.clip_by_value(state, -1.0, 1.0)
        arrived = tf.norm(state - self.GOAL, axis=1) < self.GOAL_RADIUS
        return state, tf.cast(arrived, tf.float32), arrived

    def render(self, state: tf.Tensor) -> np.ndarray:
        axis = np.linspace(-1, 1, _PIXELS)
        frame = np.full([_PIXELS, _PIXELS, 3], 245, np.uint8)
        for (x, y), radius, colour in (
            (self.GOAL, self.GOAL_RADIUS, (90, 190, 110)),
            (np.asarray(state)[0], 0.04, (30, 60, 160)),
        ):
            frame[np.hypot(axis - x, axis[::-1, None] - y) < radius] = colour
        return frame
