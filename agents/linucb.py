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
    """Tries the action whose reward could be highest, by a linear model.

    The served policy is epsilon-greedy. A policy that no longer learns would never
    outgrow its optimism, and would keep to the action that it knows least about.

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
