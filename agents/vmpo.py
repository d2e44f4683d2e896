"""V-MPO: on-policy maximum a posteriori policy optimisation (Song et al., 2020)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class VMPO(NetworkAgent):
    """Fits the policy to the better half of each minibatch, within KL bounds.

    The target policy is the one that collected the rollout, rebuilt from its stored
    parameters. It stays fixed for all the gradient steps of an update.

    Settings that are not listed are those of `NetworkAgent` and `blocks.ActorCritic`.

    Attributes:
        epochs: Passes over each rollout.
        minibatch_size: The most transitions in a gradient step; None for all.
        bounds: The KL bounds.
    """

    learning_rate: settings.Schedule = 5e-4
    rollout_length: settings.Rows = 128
    max_gradient_norm: settings.Positive | None = 5.0
    actor: settings.Network | None = None
    head: networks.PolicyBaselineHead | None = None
    distribution: Any = "normal"
    initial_scale: settings.Positive = 1.0
    trace_decay: settings.Fraction = 0.95
    entropy_cost: settings.Schedule = 0.0
    value_cost: settings.NonNegative = 0.5
    normalize_rewards: settings.Flag = True
    epochs: settings.Size = 4
    minibatch_size: settings.Count | None = 256
    bounds: blocks.KLBounds = dataclasses.field(default_factory=blocks.KLBounds)

    def build(self) -> None:
        if self.distribution == "beta" or not isinstance(self.distribution, str):
            settings.refuse(self, "distribution", "a normal one (PPO takes others)")
        self.heads = blocks.ActorCritic(self)
        self.region = blocks.TrustRegion(self.codec, self.bounds)
        self.learner = self.make_optimizer()

    @property
    def data_request(self) -> DataRequest:
        return self.request(extras_spec=self.heads.extras_spec)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        return self.heads.act(features, observation, seed, greedy)

    def policy_head(self) -> networks.Policy:
        return self.heads.policy

    def state_values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.heads.value(features)

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        rollout = self.heads.begin(*self.check_batch(batch, weights), state)
        rollout = self.heads.advantages(rollout, self.heads.evaluate(rollout))
        # The weights do not depend on the advantages' scale once the temperature has
        # settled; a fixed scale spares it the chase.
        rollout = rollout.standardized(self.reducer)

        def step(minibatch: blocks.Rollout, seed: Seed) -> tuple[Metrics, bool]:
            return self.learner.minimize(
                lambda: self.loss(
                    minibatch, self.heads.evaluate(minibatch, training=True)
                ),
                seed,
            ), False

        metrics = blocks.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        self.heads.move_statistics(rollout, seed)
        self.advance(rollout.batch)
        return UpdateResult(metrics | rollout.explained_variance())

    def loss(
        self, minibatch: blocks.Rollout, outputs: blocks.Outputs
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss and metrics of one gradient step; a subclass may add to both."""
        policy, (target, sample) = outputs.policy, self.heads.behaviour(minibatch)
        constraints, metrics = self.region.constraints(
            self.region.split(policy, target)
        )
        join = self.reducer.join  # The better half is that of all workers' rows.
        losses, _ = ops.vmpo_loss(
            join(utils.compute_log_probability(policy, sample)),
            join(nests.merge_time(minibatch.advantages)),
            self.region.temperature(),
            [(join(kl), penalty) for kl, penalty in constraints],
            importance_weights=join(nests.merge_time(minibatch.weights)),
        )
        errors = tf.square(minibatch.returns - outputs.values)
        loss, more = self.heads.total_loss(
            minibatch, policy, tf.reduce_mean(losses), errors
        )
        return loss, metrics | more
