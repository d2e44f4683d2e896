"""Maximum a posteriori policy optimisation (Abdolmaleki et al., 2018)."""

import dataclasses
from typing import NamedTuple

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import ReplayAgent
from sestet.utils import Metrics, Nest, Seed, nests, settings


class _Trial(NamedTuple):
    """The target networks' outputs for N states, without gradients.

    Attributes:
        target: The target policy.
        sample: S samples of that policy, [S, N, ...], of which the continuous leaves
            are used.
        values: For each sample, the value of each discrete choice, [S, N, J].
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
class MPO(ReplayAgent):
    """Fits the policy to the target policy's samples, weighted by a target critic.

    Continuous actions are normal and clipped, and a mean outside the bounds is
    penalised. Under a tanh, a policy that ran to a bound would stop exploring. Every
    discrete choice is weighted, since a confident policy would never sample a better
    choice.

    Attributes:
        target_rate: The tau of Polyak averaging; 1 copies the online networks.
        target_period: The number of updates between two updates of the target networks.
        actor: Hidden layers for the actor; the agent adds the distribution head.
        num_critics: The number of critics. Targets use the smallest value.
        num_samples: The number of continuous actions sampled in each state.
        uniform_share: The weight of the uniform distribution that is mixed into the
            target policy, to give the prior over discrete choices.
        bounds: How far the policy may move from the target policy, as KL bounds.
    """

    takes_privileged = True

    max_gradient_norm: settings.Positive | None = 40.0
    target_rate: settings.Fraction = 0.02
    target_period: settings.Count = 1
    actor: settings.Network | None = None
    num_critics: settings.Size = 1
    num_samples: settings.Size = 16
    uniform_share: settings.Fraction = 0.02
    bounds: blocks.KLBounds = dataclasses.field(default_factory=blocks.KLBounds)

    def build(self) -> None:
        if not self.uniform_share:
            settings.refuse(self, "uniform_share", "above 0")
        super().build()
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic = self.critic or self.default_critic()
        self.policy = networks.Policy(
            self.trunk, actor, "normal", state_dependent_scale=True
        )
        # With a duelling head, the Q-value of a choice that is no longer made still
        # follows the state's value.
        self.critics = networks.Critics(
            self.value_trunk, critic, self.num_critics, dueling=True
        )
        self.region = blocks.TrustRegion(self.codec, self.bounds)
        self.learner = self.make_optimizer()
        self.target = blocks.Target(
            trunk=self.trunk,
            value_trunk=self.value_trunk,
            policy=self.policy,
            critics=self.critics,
        )

    def policy_head(self) -> networks.Policy:
        return self.policy

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        metrics, errors = self.learner.minimize(lambda: self.loss(steps, seed), seed)
        self.target.follow(self.target_rate, self.target_period)
        return metrics, errors

    def loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        start_seed, end_seed = utils.split_seed(seed)
        features = steps.features(self.value_trunk, training=True)
        trunk, value_trunk = self.target.trunk, self.target.value_trunk
        seen = steps.features(trunk)
        known = seen if value_trunk is trunk else steps.features(value_trunk)
        trial = self._try(seen, known, steps.observation, start_seed)

        seen, known = steps.both_next_features(trunk, value_trunk)
        after = self._try(seen, known, steps.next_observation, end_seed)
        targets = steps.reward + steps.discount * after.value()
        critic_losses, errors, metrics = self.critics.td_loss(
            features, steps.action, targets
        )

        policy = self.policy(
            self.actor_features(steps, features), steps.observation, training=True
        )
        parts = self.region.split(policy, trial.target)
        constraints, more = self.region.constraints(parts)
        log_probs = tf.zeros_like(trial.values) + self._choice_log_probs(policy)
        if self.codec.continuous:
            continuous = self.region.continuous_log_probs(parts, trial.sample)
            log_probs += continuous[..., None]
        # `mpo_loss` weights its samples equally. Inside its softmax, the term added
        # below weights each discrete choice by its prior probability instead.
        temperature = self.region.temperature()
        scores = trial.values - trial.value()[:, None]
        scores += temperature.alpha * self._log_prior_ratio(trial, steps.observation)
        log_probs, scores = nests.merge_time(
            [tf.transpose(x, [0, 2, 1]) for x in (log_probs, scores)]
        )
        actor_losses, _ = ops.mpo_loss(log_probs, scores, temperature, constraints)
        actor_losses += self.policy.overshoot(policy, 1.0)
        return steps.mean(critic_losses + actor_losses), metrics | more, errors

    def _try(
        self, seen: tf.Tensor, features: tf.Tensor, observation: Nest, seed: Seed
    ) -> _Trial:
        """Samples the target policy, and scores the samples with the target critics.

        `seen` are the policy's features, and `features` the critics'.
        """
        count = self.num_samples if self.codec.continuous else 1

        def repeated(nest: Nest) -> Nest:
            return tf.nest.map_structure(
                lambda x: tf.tile(x, [count] + [1] * (x.shape.rank - 1)), nest
            )

        seen, features = nests.stop_gradient((seen, features))
        target = self.target.policy(seen, observation)
        many = self.policy.from_parameters(
            repeated(utils.distribution_parameters(target))
        )
        sample, vector = self.policy.draw(many, seed)
        values = self.target.critics.lowest(repeated(features), vector)
        sample, values = nests.split_time(
            nests.stop_gradient((sample, values)), count, nests.shape_of(features)[0]
        )
        return _Trial(
            target, sample, values, tf.stop_gradient(self._choice_log_probs(target))
        )

    def _choice_log_probs(self, policy: Nest) -> tf.Tensor:
        discrete = self.codec.discrete
        return self.policy.head.choice_log_probs(policy) if discrete else tf.zeros([1])

    def _log_prior_ratio(self, trial: _Trial, observation: Nest) -> tf.Tensor:
        """[N, J]: the log of the prior over choices, relative to a uniform prior.

        The prior is the target policy mixed with `uniform_share` of a uniform
        distribution. Without that mixing, logits grow until no Q-value can overturn a
        choice within the KL bound.
        """
        allowed = tf.cast(self.codec.allowed_choices(observation), tf.float32)
        uniform, share = 1 / tf.reduce_sum(allowed, 1, True), self.uniform_share
        prior = (1 - share) * tf.exp(trial.log_probs) + share * uniform
        log_ratio = tf.math.log(prior * self.codec.num_choices)
        return self.codec.masked(log_ratio, observation)
