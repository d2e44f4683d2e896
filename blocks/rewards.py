"""Reward scaling, so that networks learn in the same units on any task."""

from typing import ClassVar

import tensorflow as tf

from sestet.networks.layers.normalizers import ReturnScale
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.transition import Transition


class RewardScale(tf.Module):
    """Divides rewards by their running root mean square. Nothing is clipped.

    Each batch is scaled when it is learned from. A replay buffer keeps the raw rewards,
    so its old and new transitions always have the same scale.

    Args:
        enabled: If false, it changes nothing and has no variables.
        discount: If above 0, the scale is that of the returns with this gamma. That
            needs whole rollouts, not short windows.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_scale": ""}

    def __init__(self, enabled: bool = True, discount: float = 0.0) -> None:
        super().__init__()
        self._scale, self._discount = ReturnScale() if enabled else None, discount

    def __call__(self, batch: Transition, reducer: Reducer) -> Transition:
        """Adds a batch to the statistics, and returns it with scaled rewards."""
        if self._scale is None:
            return batch
        self._scale.update(batch, self._discount, reducer)
        return batch._replace(reward=batch.reward / self._scale())

    def undo(self, values: tf.Tensor) -> tf.Tensor:
        """Converts values learned from scaled rewards back to the rewards' units."""
        return values if self._scale is None else values * self._scale()
