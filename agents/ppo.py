"""Proximal policy optimisation (Schulman et al., 2017)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, ops
from sestet.agents import ActorCriticAgent, DataRequest
from sestet.utils import Metrics, Nest, Seed, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PPO(ActorCriticAgent):
    """PPO with the clipped objective, the adaptive KL penalty, or both.

    Attributes:
        noise_period: With the distribution "state_dependent" (gSDE), the number of
            environment steps between two samples of the noise.
        epochs: Passes over each rollout.
        minibatch_size: The maximum transitions in a gradient step; None for all.
        ratio_clipping: The clip range (epsilon) of the objective; None for no clipping.
        kl_target: The KL from the collecting policy that the adaptive penalty aims
            at in each update; None switches the penalty off.
        kl_limit: An update stops after the first minibatch whose KL is above this.
        value_clipping: How far a value may move in one update without penalty.
        normalize_advantages: Whether to standardise advantages over the whole rollout.
        cost_limit: The limit on the mean undiscounted sum of the signal "cost" over an
            episode; None for no limit.
        debug_summaries: Whether metrics include histograms of importance ratios.
    """

    learning_rate: settings.Schedule = 5e-4
    rollout_length: settings.Rows = 128
    noise_period: settings.Count = 16
    entropy_cost: settings.Schedule = 0.0
    epochs: settings.Size = 10
    minibatch_size: settings.Count | None = 256
    ratio_clipping: settings.Schedule | None = 0.2
    kl_target: settings.Positive | None = None
    kl_limit: settings.Limit | None = None
    value_clipping: settings.Limit | None = None
    normalize_advantages: settings.Flag = True
    cost_limit: settings.NonNegative | None = None
    debug_summaries: settings.Flag = False

    def build(self) -> None:
        super().build()
        self.kl_cost = tf.Variable(1.0, trainable=False, name="kl_cost")

    def build_heads(self) -> None:
        super().build_heads()
        self.costs = None if self.cost_limit is None else blocks.CostValue(self)

    @property
    def data_request(self) -> DataRequest:
        return self.request(
            extras_spec=self.heads.extras_spec,
            histograms=self.debug_summaries,
            constraint=self.costs and self.costs.constraint,
        )

    def advantages(
        self, rollout: blocks.Rollout, outputs: blocks.Outputs
    ) -> blocks.Rollout:
        """The whole rollout, with the `advantages` of the policy loss filled in.

        It is called once, before the epochs, with the networks' `outputs`. A subclass
        may change the rewards that it is given, or the advantages that it returns.
        """
        rollout = self.heads.advantages(rollout, outputs)
        if self.normalize_advantages:
            rollout = rollout.standardized(self.reducer)
        return self.costs.penalize(rollout, outputs) if self.costs else rollout

    def learn_from(self, rollout: blocks.Rollout, seed: Seed) -> Metrics:
        rollout = self.advantages(rollout, self.heads.evaluate(rollout))

        def step(minibatch: blocks.Rollout, seed: Seed) -> tuple[Metrics, Any]:
            metrics = self.descend(minibatch, seed)
            if self.kl_limit is None:
                return metrics, False
            return metrics, self.reducer.mean(metrics["kl"]) > self.kl_limit

        metrics = blocks.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        if self.kl_target is not None or self.debug_summaries:
            policy = self.heads.evaluate(rollout).policy
        if self.debug_summaries:
            metrics = self._ratios(rollout, policy, histograms=True)[2] | metrics
        if self.kl_target is not None:
            metrics |= self._adapt_kl_cost(
                self.heads.kl(rollout, policy), self.kl_target
            )
        return metrics | rollout.explained_variance()

    def loss(
        self, minibatch: blocks.Rollout, outputs: blocks.Outputs
    ) -> tuple[tf.Tensor, Metrics]:
        weights = nests.merge_time(minibatch.weights)
        advantages = nests.merge_time(minibatch.advantages) * weights

        ratio, _, metrics = self._ratios(minibatch, outputs.policy)
        if self.ratio_clipping is None:
            loss = -tf.reduce_mean(ratio * advantages)
        else:
            loss = ops.clipped_surrogate_pg_loss(ratio, advantages, self._clipping())
        metrics["kl"] = tf.reduce_mean(
            self.heads.kl(minibatch, outputs.policy) * weights
        )
        if self.kl_target is not None:
            loss += self.kl_cost * metrics["kl"]

        errors = tf.square(minibatch.returns - outputs.values)
        if self.value_clipping is not None:
            limit = self.value_clipping
            change = tf.clip_by_value(outputs.values - minibatch.values, -limit, limit)
            clipped = minibatch.values + change
            errors = tf.maximum(errors, tf.square(minibatch.returns - clipped))

        loss, more = self.heads.total_loss(minibatch, outputs.policy, loss, errors)
        if self.costs:
            cost_loss, cost_metrics = self.costs.loss(minibatch, outputs)
            loss, more = loss + self.value_cost * cost_loss, more | cost_metrics
        return loss, metrics | more

    def _clipping(self) -> tf.Tensor:
        """The clip range. With clipping off it is 0.2, which only the metrics use."""
        clipping = 0.2 if self.ratio_clipping is None else self.ratio_clipping
        return blocks.scheduled(clipping, self.steps)

    def _ratios(
        self, rollout: blocks.Rollout, policy: Nest, histograms: bool = False
    ) -> Any:
        return self.heads.ratios(
            rollout, policy, "double_sided", self._clipping(), histograms
        )

    def _adapt_kl_cost(self, kls: tf.Tensor, target: float) -> Metrics:
        """Moves the KL penalty's coefficient so that the KL approaches `target`."""
        kl = self.reducer.mean(tf.reduce_mean(kls))
        factor = tf.where(
            kl > 1.5 * target, 1.5, tf.where(kl < target / 1.5, 1 / 1.5, 1.0)
        )
        cost = self.kl_cost.assign(tf.clip_by_value(self.kl_cost * factor, 1e-3, 1e3))
        return {"final_kl": kl, "kl_cost": tf.convert_to_tensor(cost)}
