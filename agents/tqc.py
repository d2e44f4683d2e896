"""Truncated quantile critics (Kuznetsov et al., 2020)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import SAC
from sestet.utils import Metrics, Seed, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TQC(SAC):
    """SAC whose critics learn quantiles of the return, and drop the highest.

    Attributes:
        num_quantiles: The number of quantiles that each critic gives.
        dropped_quantiles: How many of the highest pooled quantiles the target drops,
            for each critic. Dropping more lowers the values.
        huber_param: The error at which the quantile loss turns from quadratic to
            linear; 0 for exact quantiles.
    """

    takes_privileged = True

    num_quantiles: settings.Size = 25
    dropped_quantiles: settings.Whole = 2
    huber_param: settings.NonNegative = 1.0

    def make_critics(self, **changes: Any) -> networks.Critics:
        if self.dropped_quantiles >= self.num_quantiles:
            wanted = f"below num_quantiles, {self.num_quantiles}"
            settings.refuse(self, "dropped_quantiles", wanted)
        return super().make_critics(atoms=self.num_quantiles, **changes)

    def loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        start_seed, end_seed = utils.split_seed(seed)
        features = steps.features(self.value_trunk, training=True)
        taken = steps.previous_actions(self.trunk)[1]

        # The next action's quantiles are pooled over the critics, and truncated.
        policy = self.policy(steps.next_features(self.trunk), steps.next_observation)
        after = self.temperature.draw(
            self.policy, policy, end_seed, steps.next_observation, taken
        )
        pool = self.target.critics(steps.next_features(self.target.trunk), after.vector)
        pool = self.critics.chosen(pool, after.sample)
        kept = ops.truncated_quantiles(pool, self.dropped_quantiles)
        soft_values = kept + after.bonus[:, None]
        targets = steps.reward[:, None] + steps.discount[:, None] * soft_values
        critic_losses, metrics = self.critics.quantile_loss(
            features, steps.action, targets, self.huber_param
        )

        # The actor maximises the mean of all quantiles, untruncated.
        actor_losses, more = self.actor_loss(steps, features, after, start_seed)
        return steps.mean(critic_losses + actor_losses), metrics | more, critic_losses
