"""A task that only deep exploration solves (Osband et al., 2019)."""

import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.utils import settings
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.specs import Spec


class DeepSea(GraphEnvironment):
    """Dive from the top left of a grid, a row a step, to treasure at the bottom right.

    Each step goes left for free, or right at a small cost; which action does which
    differs from cell to cell. Only going right every time finds the treasure, for a
    return of 0.99. The observation is the cell's number.
    """

    name = "DeepSea-v0"
    action_spec = Spec([], tf.int64, 0, 1, categorical=True)

    def __init__(
        self, num_envs: int = 1, max_episode_steps: int | None = None, size: int = 20
    ) -> None:
        settings.require(settings.Size, size=size)
        super().__init__(num_envs, max_episode_steps)
        self._size, cells = size, (size + 1) ** 2
        self.observation_spec = Spec([], tf.int32, 0, cells - 1, categorical=True)
        self._goes_right = np.random.default_rng(0).integers(2, size=cells)

    def initial(self, seed: Seed) -> Nest:
        zeros = tf.zeros([self.num_envs], tf.int32)
        return {"row": zeros, "column": zeros}

    def observe(self, state: Nest) -> tf.Tensor:
        return state["row"] * (self._size + 1) + state["column"]

    def transition(
        self, state: Nest, action: tf.Tensor, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        right = tf.equal(action, tf.gather(self._goes_right, self.observe(state)))
        row = state["row"] + 1
        column = tf.maximum(state["column"] + tf.where(right, 1, -1), 0)
        reward = tf.cast(tf.equal(column, self._size), tf.float32)
        reward -= tf.cast(right, tf.float32) * 0.01 / self._size
        return {"row": row, "column": column}, reward, row >= self._size
