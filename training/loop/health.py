"""Noticing that an agent's learning has diverged."""

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.utils.errors import SestetError

_MOST_SKIPS_IN_A_ROW = 50
# No network that works has a weight this large.
_LARGEST_NETWORK_WEIGHT = 1e8
# An agent with no `blocks.Optimizer` may hold values on the scale of the rewards.
# Beyond this size, their squares overflow float32.
_LARGEST_WEIGHT = 1e19


class Health:
    """Detects divergence from the optimisers' skipped steps and the agent's weights."""

    def __init__(self, agent: Agent) -> None:
        self._optimizers = agent.data_request.optimizers
        self._weights = agent.trainable_variables
        self._limit = _LARGEST_NETWORK_WEIGHT if self._optimizers else _LARGEST_WEIGHT
        # Reading each weight from Python costs a small PPO 2% of its speed.
        self._are_sound = tf.function(self._within_limit, autograph=False)

    def skipped_updates(self) -> int:
        """How many gradient steps so far were not finite."""
        return sum(int(x.skipped.numpy()) for x in self._optimizers)

    def check(self) -> None:
        """Raises an error if no gradient has been finite for many steps."""
        for optimizer in self._optimizers:
            skips = int(optimizer.skipped_in_a_row.numpy())
            if skips >= _MOST_SKIPS_IN_A_ROW:
                raise SestetError(
                    f"The last {skips} gradients were not finite, and none was "
                    "applied. Check the scale of the rewards and any networks of your "
                    "own, or lower the learning rate."
                )

    def _within_limit(self) -> tf.Tensor:
        sizes = (tf.abs(tf.cast(x, tf.float32)) for x in self._weights)
        return tf.reduce_all([True, *(tf.reduce_all(x <= self._limit) for x in sizes)])

    def check_weights(self) -> None:
        """Raises an error if a weight is NaN or too large to be of any use."""
        if not self._are_sound():
            largest = np.max([np.abs(x.numpy()).max(initial=0) for x in self._weights])
            raise SestetError(
                f"Training has diverged: a weight of the agent is {largest:.3g}. "
                "Nothing of that state is saved or published. Lower the learning "
                "rate, or check the agent's loss."
            )
