"""Thompson sampling for a linear bandit (Agrawal and Goyal, 2013)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet.agents import LinearBanditAgent
from sestet.utils import settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinearThompson(LinearBanditAgent):
    """Thompson sampling: takes each action with the probability that it is best.

    Attributes:
        alpha: The standard deviation of the reward noise, which scales the linear
            model's posterior. By default, it is estimated from the residuals.
    """

    alpha: settings.NonNegative | None = None

    def exploring_probs(self, offered: Any, allowed: tf.Tensor) -> tf.Tensor:
        return self.posterior.thompson_probs(offered, allowed, self.alpha)
