"""A linear bandit with upper confidence bounds (Li et al., 2010)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks
from sestet.agents import LinearBanditAgent
from sestet.utils import settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinUCB(LinearBanditAgent):
    """Takes the action with the highest upper confidence bound, by a linear model.

    The served policy is epsilon-greedy. It no longer learns, so with confidence bounds
    it would keep choosing the action that it knows least about.

    Attributes:
        alpha: How many half-widths of the 95% interval are added to the mean.
    """

    alpha: settings.NonNegative = 1.0

    def exploring_probs(self, offered: Any, allowed: tf.Tensor) -> tf.Tensor:
        bonus = 1.96 * self.alpha * self.posterior.widths(offered)
        means = self.posterior.scores(offered, exploring=True)
        return blocks.greedy_probs(means + bonus, allowed)

    def served_probs(self, offered: Any, allowed: tf.Tensor) -> tf.Tensor:
        return blocks.greedy_probs(self.posterior.scores(offered), allowed)
