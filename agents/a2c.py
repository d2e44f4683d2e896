"""Synchronous advantage actor-critic (Mnih et al., 2016)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks
from sestet.agents import ActorCriticAgent
from sestet.utils import Metrics, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class A2C(ActorCriticAgent):
    """Advantage actor-critic: one policy-gradient step on each rollout.

    Attributes:
        noise_period: With the distribution "state_dependent" (gSDE), the number of
            environment steps between two samples of the noise.
        normalize_advantages: Whether to standardise advantages over the rollout.
    """

    noise_period: settings.Count = 16
    normalize_advantages: settings.Flag = False

    def loss(
        self, rollout: blocks.Rollout, outputs: blocks.Outputs
    ) -> tuple[tf.Tensor, Metrics]:
        rollout = self.heads.advantages(rollout, outputs)
        if self.normalize_advantages:
            rollout = rollout.standardized(self.reducer)
        loss = self.heads.policy_gradient_loss(
            rollout, outputs.policy, rollout.advantages
        )
        errors = tf.square(rollout.returns - outputs.values)
        loss, metrics = self.heads.total_loss(rollout, outputs.policy, loss, errors)
        return loss, metrics | rollout.explained_variance()
