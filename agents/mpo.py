"""Maximum a posteriori policy optimisation (Abdolmaleki et al., 2018)."""

import dataclasses
from typing import ClassVar, NamedTuple

import gin
import tensorflow as tf

from sestet import ops, utils
from sestet.agents.off_policy import Steps, View
from sestet.agents.q_actor_critic import QActorCritic
from sestet.agents.trust_region import KLBounds, TrustRegion
from sestet.networks.actions import MASKED, ContinuousLeaf
from sestet.utils import distribution_specs, nests
from sestet.utils.checks import require
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


class _Trial(NamedTuple):
    """What the target networks make of N states; all constants.

    Attributes:
        target: The target policy.
        sample: Its S draws, [S, N, ...], of which the continuous leaves are used.
        values: For each draw, the value of each discrete choice, [S, N, J].
        log_probs: The log-probability of each choice; broadcasts to [N, J].
    """

    target: Nest
    sample: Nest
    values: tf.Tensor
    log_probs: tf.Tensor

    def value(self) -> tf.Tensor:
        """The target policy's expected value, [N]."""
        return tf.reduce_sum(
            tf.reduce_mean(self.values, 0) * tf.exp(self.log_probs), -1
        )


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MPO(QActorCritic):
    """Fits the policy to the target policy's samples, weighted by a target critic.

    Continuous actions are normal and clipped, and a mean outside the bounds is
    penalised. Under a tanh, a policy that ran to a bound would stop exploring.
    Discrete choices are all weighed, since a confident policy's samples would never
    show it a better one.

    Attributes:
        num_samples: Continuous actions drawn in each state.
        uniform_share: How much of uniform is mixed into the target policy, as the
            prior of the discrete choices.
        bounds: The KL bounds.
    """

    max_gradient_norm: float | None = 40.0
    num_critics: int = 1
    target_rate: float = 0.02
    num_samples: int = 16
    uniform_share: float = 0.02
    bounds: KLBounds = dataclasses.field(default_factory=KLBounds)

    _DISTRIBUTION: ClassVar[str] = "normal"
    # A choice that the policy has stopped making still follows the state's value.
    _DUELING: ClassVar[bool] = True

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "num_samples")
        require(self, "fraction", "uniform_share")
        require(self, "positive", "uniform_share")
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

    def _try_actions(self, view: View, seed: Seed) -> _Trial:
        count = self.num_samples if self._codec.continuous else 1
        size = nests.shape_of(view.features)[0]

        def repeated(nest: Nest) -> Nest:
            return tf.nest.map_structure(
                lambda x: tf.tile(x, [count] + [1] * (x.shape.rank - 1)), nest
            )

        target = self._target.modules["actor"](view.target_features, view.observation)
        parameters = repeated(distribution_specs.distribution_parameters(target))
        sample, vector = self._draw(
            utils.nested_distributions_from_specs(self._policy_spec, parameters), seed
        )
        values = self._target_values(repeated(view.target_features), vector)
        sample, values = nests.split_time(
            nests.stop_gradient((sample, values)), count, size
        )
        return _Trial(
            target, sample, values, tf.stop_gradient(self._choice_log_probs(target))
        )

    def _choice_log_probs(self, policy: Nest) -> tf.Tensor:
        return (
            self._head.choice_log_probs(policy)
            if self._codec.discrete
            else tf.zeros([1])
        )

    def _loss(self, steps: Steps, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        start_seed, end_seed = utils.split_seed(seed)

        targets = (
            steps.reward
            + steps.discount * self._try_actions(steps.end, end_seed).value()
        )
        critic_losses, errors, metrics = self._critic_loss(steps, targets)

        trial = self._try_actions(steps.start, start_seed)
        policy = self._actor(steps.start.features, steps.start.observation)
        parts = self._region.split(policy, trial.target)
        constraints, more = self._region.constraints(parts)
        log_probs = tf.zeros_like(trial.values) + self._choice_log_probs(policy)
        if self._codec.continuous:
            log_probs += self._continuous_log_probs(parts, trial.sample)[..., None]
        # The op counts its samples equally. Inside its softmax, this term makes each
        # discrete choice count by its prior probability instead.
        temperature = self._region.temperature()
        scores = trial.values - trial.value()[:, None]
        scores += temperature.alpha * self._log_prior_ratio(trial, steps.start)
        by_sample = nests.merge_time(
            [tf.transpose(x, [0, 2, 1]) for x in (log_probs, scores)]
        )
        actor_losses, _ = ops.mpo_loss(
            by_sample[0], by_sample[1], temperature, constraints
        )
        actor_losses += self._overshoot(policy, 1.0)
        return critic_losses + actor_losses, errors, metrics | more

    def _log_prior_ratio(self, trial: _Trial, view: View) -> tf.Tensor:
        """[N, J]: the log of J times the target policy, with a share of uniform.

        Without that share, logits grow until no value can overturn a choice within
        the KL bound.
        """
        allowed = self._codec.allowed_choices(view.observation)
        uniform = 1 / tf.reduce_sum(tf.cast(allowed, tf.float32), 1, keepdims=True)
        share = self.uniform_share
        prior = (1 - share) * tf.exp(trial.log_probs) + share * uniform
        return tf.where(allowed, tf.math.log(prior * self._codec.num_choices), MASKED)

    def _continuous_log_probs(self, parts: Nest, sample: Nest) -> tf.Tensor:
        """[S, N]. Means and deviations are fitted apart, each with the other held at
        the target's, so that a moving mean does not shrink the deviation."""
        terms = []
        for name in ("mean", "spread"):
            for (leaf, x), (_, fitted) in zip(
                self._codec.pair(sample, ContinuousLeaf), parts[name], strict=True
            ):
                x = tf.reshape(x, [self.num_samples, -1, leaf.size])
                terms.append(tf.reduce_sum(fitted.log_prob(x), -1))
        return tf.add_n(terms)
