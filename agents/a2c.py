"""Synchronous advantage actor-critic (Mnih et al., 2016)."""

import dataclasses

import gin
import tensorflow as tf

from sestet.agents.on_policy import OnPolicyAgent, Rollout
from sestet.agents.schedules import Schedule
from sestet.utils.checks import require
from sestet.utils.loops import Metrics
from sestet.utils.seeds import Seed


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class A2C(OnPolicyAgent):
    """One policy-gradient step on each rollout.

    Attributes:
        normalize_advantages: Whether to standardise them over the rollout.
    """

    learning_rate: Schedule = 1e-3
    rollout_length: int = 16
    entropy_cost: Schedule = 1e-3
    normalize_advantages: bool = False

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "flag", "normalize_advantages")

    def _learn(self, rollout: Rollout, seed: Seed) -> Metrics:
        return self._step(lambda: self._loss(rollout))

    def _loss(self, rollout: Rollout) -> tuple[tf.Tensor, Metrics]:
        policy, values, after = self._evaluate(rollout)
        rollout = self._with_advantages(rollout, values, after)
        advantages = rollout.advantages
        if self.normalize_advantages:
            advantages = self._standardized(advantages)
        loss = self._policy_gradient_loss(policy, advantages, rollout)
        return self._total_loss(
            loss, tf.square(rollout.returns - values), policy, rollout
        )
