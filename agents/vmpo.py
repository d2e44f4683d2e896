"""V-MPO: on-policy maximum a posteriori policy optimisation (Song et al., 2020)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, ops, utils
from sestet.agents import ActorCriticAgent
from sestet.utils import Metrics, Seed, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class VMPO(ActorCriticAgent):
    """Fits the policy to the better half of each minibatch, within KL bounds.

    The target policy is the one that collected the rollout, rebuilt from its stored
    parameters. It stays fixed for all the gradient steps of an update.

    Attributes:
        epochs: Passes over each rollout.
        minibatch_size: The maximum transitions in a gradient step; None for all.
        bounds: How far the policy may move from the target policy, as KL bounds.
    """

    learning_rate: settings.Schedule = 5e-4
    rollout_length: settings.Rows = 128
    max_gradient_norm: settings.Positive | None = 5.0
    entropy_cost: settings.Schedule = 0.0
    epochs: settings.Size = 4
    minibatch_size: settings.Count | None = 256
    bounds: blocks.KLBounds = dataclasses.field(default_factory=blocks.KLBounds)

    def build(self) -> None:
        if self.distribution == "beta" or not isinstance(self.distribution, str):
            settings.refuse(
                self, "distribution", "a normal distribution (PPO takes others)"
            )
        self.region = blocks.TrustRegion(self.codec, self.bounds)
        super().build()

    def learn_from(self, rollout: blocks.Rollout, seed: Seed) -> Metrics:
        rollout = self.heads.advantages(rollout, self.heads.evaluate(rollout))
        # Standardised, so that the temperature need not track the advantages' scale.
        rollout = rollout.standardized(self.reducer)

        def step(minibatch: blocks.Rollout, seed: Seed) -> tuple[Metrics, bool]:
            return self.descend(minibatch, seed), False

        metrics = blocks.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        return metrics | rollout.explained_variance()

    def loss(
        self, minibatch: blocks.Rollout, outputs: blocks.Outputs
    ) -> tuple[tf.Tensor, Metrics]:
        policy, (target, sample) = outputs.policy, self.heads.behaviour(minibatch)
        constraints, metrics = self.region.constraints(
            self.region.split(policy, target)
        )
        # The top half of the advantages is chosen across all workers.
        join = self.reducer.join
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
