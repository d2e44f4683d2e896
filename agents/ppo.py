"""Proximal policy optimisation (Schulman et al., 2017)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import ops, utils
from sestet.agents import minibatches, ratios
from sestet.agents.on_policy import OnPolicyAgent, Rollout
from sestet.agents.schedules import Schedule, scheduled
from sestet.utils import nests
from sestet.utils.checks import require
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PPO(OnPolicyAgent):
    """PPO with the clipped objective, the adaptive KL penalty, or both.

    Attributes:
        epochs: Passes over each rollout.
        minibatch_size: The most transitions in a gradient step; None for all.
        ratio_clipping: Epsilon of the clipped objective; None switches it off.
        kl_target: The KL from the collecting policy that the adaptive penalty aims
            at in each update; None switches the penalty off.
        kl_limit: An update stops after the first minibatch whose KL is above this.
        value_clipping: How far a value may move in one update without penalty.
        normalize_advantages: Whether to standardise them over the whole rollout.
        debug_summaries: Whether metrics include histograms of importance ratios.
    """

    learning_rate: Schedule = 5e-4
    epochs: int = 10
    minibatch_size: int | None = 256
    ratio_clipping: Schedule | None = 0.2
    kl_target: float | None = None
    kl_limit: float | None = None
    value_clipping: float | None = None
    normalize_advantages: bool = True
    debug_summaries: bool = False

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "epochs")
        require(self, "count", "minibatch_size", optional=True)
        require(self, "schedule", "ratio_clipping", optional=True)
        require(
            self, "positive", "kl_target", "kl_limit", "value_clipping", optional=True
        )
        require(self, "flag", "normalize_advantages", "debug_summaries")

    def _build_training(self) -> None:
        super()._build_training()
        self._kl_cost = tf.Variable(1.0, trainable=False, name="kl_cost")

    def _learn(self, rollout: Rollout, seed: Seed) -> Metrics:
        rollout = self._with_advantages(rollout, *self._evaluate(rollout)[1:])
        if self.normalize_advantages:
            rollout = rollout._replace(
                advantages=self._standardized(rollout.advantages)
            )

        def step(minibatch: Rollout) -> tuple[Metrics, Any]:
            metrics = self._step(lambda: self._loss(minibatch))
            if self.kl_limit is None:
                return metrics, False
            return metrics, self.reducer.mean(metrics["kl"]) > self.kl_limit

        metrics = minibatches.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        if self.kl_target is None and not self.debug_summaries:
            return metrics
        policy = self._evaluate(rollout)[0]
        behaviour, sample = self._behaviour(rollout)
        if self.debug_summaries:
            both = self._ratios(policy, behaviour, sample)
            metrics |= ratios.ratio_histograms(policy, behaviour, sample, *both)
        if self.kl_target is not None:
            kl = utils.nested_kl_divergence(behaviour, policy, outer_dims=(0,))
            metrics |= self._adapt_kl_cost(tf.reduce_mean(kl), self.kl_target)
        return metrics

    def _clipping(self) -> tf.Tensor:
        """Epsilon; where clipping is off, the usual 0.2 still serves the metrics."""
        clipping = 0.2 if self.ratio_clipping is None else self.ratio_clipping
        return scheduled(clipping, self.steps)

    def _ratios(self, policy: Nest, behaviour: Nest, sample: Nest) -> Any:
        return ops.action_importance_ratio(
            policy, behaviour, sample, "double_sided", self._clipping()
        )

    def _loss(self, minibatch: Rollout) -> tuple[tf.Tensor, Metrics]:
        policy, values, _ = self._evaluate(minibatch)
        behaviour, sample = self._behaviour(minibatch)
        weights = nests.merge_time(minibatch.weights)
        advantages = nests.merge_time(minibatch.advantages) * weights

        ratio, _ = self._ratios(policy, behaviour, sample)
        if self.ratio_clipping is None:
            loss = -tf.reduce_mean(ratio * advantages)
        else:
            loss = ops.clipped_surrogate_pg_loss(ratio, advantages, self._clipping())
        kl = utils.nested_kl_divergence(behaviour, policy, outer_dims=(0,))
        kl = tf.reduce_mean(kl * weights)
        if self.kl_target is not None:
            loss += self._kl_cost * kl

        errors = tf.square(minibatch.returns - values)
        if self.value_clipping is not None:
            limit = self.value_clipping
            change = tf.clip_by_value(values - minibatch.values, -limit, limit)
            clipped = minibatch.values + change
            errors = tf.maximum(errors, tf.square(minibatch.returns - clipped))

        loss, metrics = self._total_loss(loss, errors, policy, minibatch)
        metrics |= ratios.ratio_metrics(ratio, self._clipping())
        return loss, metrics | {"kl": kl}

    def _adapt_kl_cost(self, kl: tf.Tensor, target: float) -> Metrics:
        """Raises the penalty after an update that moved too far, and lowers it after
        one that moved too little."""
        kl = self.reducer.mean(kl)
        factor = tf.where(
            kl > 1.5 * target, 1.5, tf.where(kl < target / 1.5, 1 / 1.5, 1.0)
        )
        cost = self._kl_cost.assign(tf.clip_by_value(self._kl_cost * factor, 1e-3, 1e3))
        return {"final_kl": kl, "kl_cost": tf.convert_to_tensor(cost)}
