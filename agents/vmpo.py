"""V-MPO: on-policy maximum a posteriori policy optimisation (Song et al., 2020)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import ops, utils
from sestet.agents import minibatches
from sestet.agents.on_policy import OnPolicyAgent, Rollout
from sestet.agents.schedules import Schedule
from sestet.agents.trust_region import KLBounds, TrustRegion
from sestet.utils import nests
from sestet.utils.checks import require
from sestet.utils.loops import Metrics
from sestet.utils.seeds import Seed


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class VMPO(OnPolicyAgent):
    """Fits the policy to the better half of each minibatch, within KL bounds.

    The target policy is the one that collected the rollout, rebuilt from its stored
    parameters. It stays fixed for all the gradient steps of an update.

    Attributes:
        epochs: Passes over each rollout.
        minibatch_size: The most transitions in a gradient step; None for all.
        bounds: The KL bounds.
    """

    learning_rate: Schedule = 5e-4
    max_gradient_norm: float | None = 5.0
    epochs: int = 4
    minibatch_size: int | None = 256
    bounds: KLBounds = dataclasses.field(default_factory=KLBounds)

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "epochs")
        require(self, "count", "minibatch_size", optional=True)
        self._require_instance("bounds", KLBounds)
        if self.distribution == "beta":
            self._refuse("distribution", "a normal one (PPO can use a beta)")

    def _build_training(self) -> None:
        self._region = TrustRegion(self._codec, self.bounds)
        multipliers = list(self._region.multipliers.values())
        self._build_learner([self._heads], multipliers, self.bounds.learning_rate)

    def _learn(self, rollout: Rollout, seed: Seed) -> Metrics:
        rollout = self._with_advantages(rollout, *self._evaluate(rollout)[1:])
        # The weights do not depend on the advantages' scale once the temperature has
        # settled; a fixed scale spares it the chase.
        rollout = rollout._replace(advantages=self._standardized(rollout.advantages))
        return minibatches.run_epochs(
            lambda minibatch: (self._step(lambda: self._loss(minibatch)), False),
            rollout,
            self.epochs,
            self.minibatch_size,
            seed,
        )

    def _loss(self, minibatch: Rollout) -> tuple[tf.Tensor, Metrics]:
        policy, values, _ = self._evaluate(minibatch)
        target, sample = self._behaviour(minibatch)
        constraints, metrics = self._region.constraints(
            self._region.split(policy, target)
        )
        join = self.reducer.join  # The better half is that of all workers' rows.
        losses, _ = ops.vmpo_loss(
            join(utils.compute_log_probability(policy, sample)),
            join(nests.merge_time(minibatch.advantages)),
            self._region.temperature(),
            [(join(kl), penalty) for kl, penalty in constraints],
            importance_weights=join(nests.merge_time(minibatch.weights)),
        )
        errors = tf.square(minibatch.returns - values)
        loss, more = self._total_loss(tf.reduce_mean(losses), errors, policy, minibatch)
        return loss, metrics | more
