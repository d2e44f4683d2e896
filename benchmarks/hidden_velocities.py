"""A task that needs memory."""

import tensorflow as tf

from sestet import utils
from sestet.envs.tasks.classic_control import CartPole


class HiddenVelocities(CartPole):
    """CartPole that shows only the cart's position and the pole's angle."""

    observation_spec = utils.Spec([2])

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state[:, ::2]
