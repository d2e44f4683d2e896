"""Maximum a posteriori policy optimisation (Abdolmaleki et al., 2018)."""

import dataclasses
from typing import ClassVar

import gin
import tensorflow as tf

from sestet import ops, utils
from sestet.agents.off_policy import Steps, View
from sestet.agents.q_actor_critic import QActorCritic
from sestet.agents.settings import require
from sestet.agents.trust_region import KLBounds, TrustRegion
from sestet.networks.actions import ContinuousLeaf, DiscreteLeaf
from sestet.utils import distribution_specs, nests
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MPO(QActorCritic):
    """Fits the policy to the target policy's samples, weighted by a target critic.

    Continuous actions are normal and clipped, and a mean outside the bounds is
    penalised. Under a tanh, a policy that ran to a bound would stop exploring.

    Attributes:
        num_samples: Actions drawn in each state.
        bounds: The KL bounds.
    """

    max_gradient_norm: float | None = 40.0
    num_critics: int = 1
    n_step: int = 3
    target_rate: float = 1.0
    target_period: int = 50
    num_samples: int = 16
    bounds: KLBounds = dataclasses.field(default_factory=KLBounds)

    _DISTRIBUTION: ClassVar[str] = "normal"

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "num_samples")
        self._require_instance("bounds", KLBounds)

    def _build(self, features: tf.Tensor) -> None:
        super()._build(features)
        self._policy_spec = tf.nest.map_structure(
            distribution_specs.DistributionSpec, self._actor(features, None)
        )
        self._region = TrustRegion(self._codec, self.bounds)
        self._build_learner(
            [self._actor, self._critics],
            list(self._region.multipliers.values()),
            self.bounds.learning_rate,
        )
        self._build_targets(actor=self._actor, critics=self._critics)

    def _try_actions(self, view: View, seed: Seed) -> tuple[Nest, Nest, tf.Tensor]:
        """The target policy [N], its samples [S, N, ...] and their values [S, N]."""
        count, size = self.num_samples, nests.shape_of(view.features)[0]

        def repeated(nest: Nest) -> Nest:
            return tf.nest.map_structure(
                lambda x: tf.tile(x, [count] + [1] * (x.shape.rank - 1)), nest
            )

        target = self._target.modules["actor"](view.target_features, view.observation)
        parameters = repeated(distribution_specs.distribution_parameters(target))
        sample, vector = self._draw(
            utils.nested_distributions_from_specs(self._policy_spec, parameters), seed
        )
        if self._codec.continuous:
            values = self._target_values(repeated(view.target_features), vector)
        else:
            values = repeated(self._target_values(view.target_features, vector[:size]))
        tried = nests.stop_gradient((sample, self._chosen(values, sample)))
        return target, *nests.split_time(tried, count, size)

    def _loss(self, steps: Steps, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        start_seed, end_seed = utils.split_seed(seed)

        next_values = tf.reduce_mean(self._try_actions(steps.end, end_seed)[2], 0)
        targets = steps.reward + steps.discount * next_values
        critic_losses, errors, metrics = self._critic_loss(steps, targets)

        target, sample, values = self._try_actions(steps.start, start_seed)
        policy = self._actor(steps.start.features, steps.start.observation)
        parts = self._region.split(policy, target)
        constraints, more = self._region.constraints(parts)
        actor_losses, _ = ops.mpo_loss(
            self._log_probs(parts, sample),
            values,
            self._region.temperature(),
            constraints,
        )
        actor_losses += self._overshoot(policy, 1.0)
        return critic_losses + actor_losses, errors, metrics | more

    def _log_probs(self, parts: Nest, sample: Nest) -> tf.Tensor:
        """[S, N]. Means and deviations are fitted apart, each with the other held at
        the target's, so that a moving mean does not shrink the deviation."""
        terms = []
        for name, pairs in parts.items():
            kind = DiscreteLeaf if name == "discrete" else ContinuousLeaf
            for (leaf, x), (_, fitted) in zip(
                self._codec.pair(sample, kind), pairs, strict=True
            ):
                if kind is DiscreteLeaf:
                    terms.append(utils.compute_log_probability(fitted, x))
                else:
                    x = tf.reshape(x, [self.num_samples, -1, leaf.size])
                    terms.append(tf.reduce_sum(fitted.log_prob(x), -1))
        return tf.add_n(terms)
