"""Flipping bits to a goal, the task of Andrychowicz et al. (2017)."""

from typing import Any

import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.utils import settings
from sestet.utils.goals import ACHIEVED, DESIRED
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed, random_uniform
from sestet.utils.specs import Spec


class BitFlip(GraphEnvironment):
    """Each action flips one bit. Every step costs 1, until the bits equal the goal.

    Both start at random, and an episode has as many steps as there are bits.
    """

    name = "BitFlip-v0"

    def __init__(
        self, num_envs: int = 1, max_episode_steps: int | None = None, bits: int = 30
    ) -> None:
        settings.require(settings.Size, bits=bits)
        self._bits = self.max_episode_steps = bits
        super().__init__(num_envs, max_episode_steps)
        flags = Spec([bits], tf.float32, 0, 1)
        self.observation_spec = {ACHIEVED: flags, DESIRED: flags}
        self.action_spec = Spec([], tf.int64, 0, bits - 1, categorical=True)

    def initial(self, seed: Seed) -> Nest:
        both = tf.round(random_uniform(seed, [2, self.num_envs, self._bits]))
        return {ACHIEVED: both[0], DESIRED: both[1]}

    def transition(
        self, state: Nest, action: tf.Tensor, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        bits = tf.abs(state[ACHIEVED] - tf.one_hot(action, self._bits))
        both = bits, state[DESIRED]
        state = {**state, ACHIEVED: bits}
        return state, self.compute_reward(*both), self.compute_terminated(*both)

    def compute_reward(
        self, achieved_goal: tf.Tensor, desired_goal: tf.Tensor, info: Any = None
    ) -> tf.Tensor:
        reached = self.compute_terminated(achieved_goal, desired_goal)
        return tf.cast(reached, tf.float32) - 1.0

    def compute_terminated(
        self, achieved_goal: tf.Tensor, desired_goal: tf.Tensor, info: Any = None
    ) -> tf.Tensor:
        return tf.reduce_all(tf.equal(achieved_goal, desired_goal), -1)
