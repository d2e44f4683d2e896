"""A task with no randomness of its own, so that every backend plays it alike."""

import tensorflow as tf

from sestet import utils
from sestet.envs import GraphEnvironment
from sestet.testing import probes
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


class Walk(GraphEnvironment):
    """Actions move a point along a line, until it strays or the time is up.

    The actions are those of `Probes`. Left of the start, the choice 0 is masked.
    """

    max_episode_steps = 3

    def __init__(self, num_envs: int, actions: str) -> None:
        super().__init__(num_envs)
        self._actions = actions
        self.action_spec = probes.ACTION_SPECS[actions]
        self.observation_spec = {
            "position": utils.Spec((1,)),
            **probes.mask_entry(actions, utils.Spec((probes.CHOICES,), tf.bool)),
        }

    def initial(self, seed: Seed) -> Nest:
        return tf.zeros([self.num_envs, 1])

    def observe(self, state: Nest) -> Nest:
        allowed = (state >= 0) | (tf.range(probes.CHOICES) > 0)
        return {"position": state, **probes.mask_entry(self._actions, allowed)}

    def transition(
        self, state: Nest, action: Nest, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        choice, level = probes.split_action(self._actions, action)
        position = state[:, 0]
        if choice is not None:
            position += 0.7 * tf.cast(choice - 1, tf.float32)
        if level is not None:
            position += level
        return position[:, None], position, tf.abs(position) > 1.1
