"""IMPALA: an actor-critic whose collecting weights lag (Espeholt et al., 2018)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import ops
from sestet.agents import ratios
from sestet.agents.base import UpdateResult
from sestet.agents.on_policy import OnPolicyAgent, Rollout
from sestet.agents.schedules import Schedule
from sestet.networks.copies import LaggingCopy
from sestet.networks.trunk import State
from sestet.utils import nests
from sestet.utils.checks import require
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.transition import Transition


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class IMPALA(OnPolicyAgent):
    """One V-trace step on each rollout.

    Sampling with `act` uses the collecting weights. Greedy actions, evaluation and
    export use the learner's.

    Attributes:
        publish_period: The collecting weights are renewed before every so many
            updates, so they are from 1 to that many updates behind.
        max_ratio: The cap on importance ratios, at least 1.
        debug_summaries: Whether metrics include histograms of importance ratios.
    """

    learning_rate: Schedule = 1e-3
    rollout_length: int = 16
    entropy_cost: Schedule = 1e-3
    publish_period: int = 1
    max_ratio: float = 1.0
    debug_summaries: bool = False

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "publish_period")
        require(self, "positive", "max_ratio")
        require(self, "flag", "debug_summaries")
        if self.max_ratio < 1:
            self._refuse("max_ratio", "at least 1")

    def _build_training(self) -> None:
        super()._build_training()
        self._collector = LaggingCopy({"trunk": self._trunk, "heads": self._heads})
        self._updates = tf.Variable(0, trainable=False, dtype=tf.int64, name="updates")

    def _act(
        self, observation: Nest, state: State, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, State]:
        if greedy:
            return super()._act(observation, state, seed, greedy)
        trunk, heads = (
            self._collector.modules["trunk"],
            self._collector.modules["heads"],
        )
        return self._act_with(trunk, heads, observation, state, seed, greedy)

    def serve(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = True
    ) -> tuple[Nest, Nest]:
        action, _, state = super()._act(*self._live(observation, state), seed, greedy)
        return action, state

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        self.publish()
        return self.learn(batch, state, seed, weights)

    def publish(self) -> None:
        """The first half of `update`: renews the collecting weights when it is time."""
        due = tf.equal(self._updates % self.publish_period, 0)
        self._collector.follow(tf.cast(due, tf.float32))
        self._updates.assign_add(1)

    def learn(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        """The second half. It may run in one thread while `act` samples in another."""
        return super().update(batch, state, seed, weights)

    def _learn(self, rollout: Rollout, seed: Seed) -> Metrics:
        return self._step(lambda: self._loss(rollout))

    def _loss(self, rollout: Rollout) -> tuple[tf.Tensor, Metrics]:
        policy, values, after = self._evaluate(rollout)
        behaviour, sample = self._behaviour(rollout)
        ratio, capped = ops.action_importance_ratio(
            policy, behaviour, sample, "capping", self.max_ratio - 1.0
        )
        batch = rollout.batch
        errors, advantages, _ = ops.vtrace_td_error_and_advantage(
            values,
            self._next_values(rollout, values, after),
            batch.reward,
            batch.bootstrap_discount(self.discount),
            self._in_rows(nests.stop_gradient(capped), rollout),
            self.trace_decay,
            self.max_ratio,
            self.max_ratio,
            continues_t=batch.continues,
        )
        loss = self._policy_gradient_loss(policy, advantages, rollout)
        loss, metrics = self._total_loss(loss, tf.square(errors), policy, rollout)
        metrics |= ratios.ratio_metrics(ratio, self.max_ratio - 1.0)
        metrics["ratio_deviation"] = tf.reduce_mean(tf.abs(ratio - 1.0))
        if self.debug_summaries:
            metrics |= ratios.ratio_histograms(policy, behaviour, sample, ratio, capped)
        return loss, metrics
