"""IMPALA: an actor-critic whose collecting weights lag (Espeholt et al., 2018)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import ActorCriticAgent, DataRequest, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class IMPALA(ActorCriticAgent):
    """An actor-critic that takes one V-trace gradient step on each rollout.

    Sampling with `act` uses the collecting weights. Greedy actions, evaluation and
    export use the learner's weights.

    Attributes:
        publish_period: The number of updates between two refreshes of the collecting
            weights, which are from 1 to `publish_period` updates behind.
        max_ratio: The cap on importance ratios, at least 1.
        debug_summaries: Whether metrics include histograms of importance ratios.
    """

    publish_period: settings.Count = 1
    max_ratio: settings.Limit = 1.0
    debug_summaries: settings.Flag = False

    def build(self) -> None:
        if self.max_ratio < 1:
            settings.refuse(self, "max_ratio", "at least 1")
        super().build()
        acting = {"trunk": self.trunk, "policy": self.heads.policy}
        if self.value_trunk.remembers:
            acting["value_trunk"] = self.value_trunk
        self.collector = blocks.Target(share_preprocessing=False, **acting)

    @property
    def data_request(self) -> DataRequest:
        # A subclass's own `update` may do more than `publish` and `learn`.
        in_halves = type(self).update is IMPALA.update
        return self.request(
            extras_spec=self.heads.extras_spec,
            histograms=self.debug_summaries,
            halves=(self.publish, self.learn) if in_halves else None,
        )

    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        if greedy:
            return super().act(observation, state, seed, greedy)
        observation, state = self.check_step(observation, state)
        features, state = self.collector.trunk(observation, state)
        action, extras = self.heads.act(
            features, observation, seed, greedy, self.collector.policy
        )
        return action, extras, self.trunk.record(state, action)

    def remember_privileged(self, observation: Nest, state: Nest) -> Nest:
        return self.collector.value_trunk(observation, state)[1]

    def serve(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = True
    ) -> tuple[Nest, Nest]:
        action, _, state = super().act(observation, state, seed, greedy)
        return action, state

    def policy_head(self) -> networks.Policy:
        # Redeclared to keep `has_log_prob` true: `serve` still samples this policy.
        return self.heads.policy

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
        """The first half of `update`: refreshes the collecting weights when due."""
        due = tf.equal(self.collector.updates % self.publish_period, 0)
        self.collector.follow(1.0, enabled=due)

    def learn(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        """The second half of `update`. It may run while another thread acts."""
        return super().update(batch, state, seed, weights)

    def loss(
        self, rollout: blocks.Rollout, outputs: blocks.Outputs
    ) -> tuple[tf.Tensor, Metrics]:
        ratio, capped, metrics = self.heads.ratios(
            rollout,
            outputs.policy,
            "capping",
            self.max_ratio - 1.0,
            self.debug_summaries,
        )
        metrics["ratio_deviation"] = tf.reduce_mean(tf.abs(ratio - 1.0))
        batch = rollout.batch
        values, next_values = self.heads.baselines(rollout, outputs)
        errors, advantages, _ = ops.vtrace_td_error_and_advantage(
            values,
            next_values,
            batch.reward,
            batch.bootstrap_discount(self.discount),
            tf.reshape(tf.stop_gradient(capped), nests.shape_of(values)),
            self.trace_decay,
            self.max_ratio,
            self.max_ratio,
            continues_t=batch.continues,
        )
        loss = self.heads.policy_gradient_loss(rollout, outputs.policy, advantages)
        targets = rollout._replace(returns=values + errors, values=values)
        metrics |= targets.explained_variance()
        errors = tf.square(errors + (values - outputs.values))
        loss, more = self.heads.total_loss(rollout, outputs.policy, loss, errors)
        return loss, metrics | more
