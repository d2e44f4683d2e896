"""Soft actor-critic (Haarnoja et al., 2018) for any kind of action."""

import dataclasses
import math
from typing import NamedTuple

import gin
import tensorflow as tf

from sestet import utils
from sestet.agents.off_policy import Steps, View
from sestet.agents.priors import UniformPrior
from sestet.agents.q_actor_critic import QActorCritic
from sestet.agents.temperatures import EntropySettings, Temperatures
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


class _Proposal(NamedTuple):
    """What the actor would do in N states.

    Attributes:
        vector: A reparameterised draw of the continuous part, [N, C].
        probabilities: Those of the discrete choices, [N, J].
        entropies: For each kind of action, -(log pi - log prior), [N].
        targets: For each kind, what that should be on average.
        policy: The distributions that all this is from.
    """

    vector: tf.Tensor
    probabilities: tf.Tensor | float
    entropies: dict[str, tf.Tensor]
    targets: dict[str, tf.Tensor | float]
    policy: Nest


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SAC(QActorCritic):
    """Maximises reward plus entropy. Discrete choices are summed over exactly.

    Attributes:
        entropy: The entropy targets, and how their temperatures learn.
        prior: If given, log pi - log prior takes the place of log pi. With any but
            the uniform one, the networks also see the previous action.
    """

    entropy: EntropySettings = dataclasses.field(default_factory=EntropySettings)
    prior: UniformPrior | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        self._require_instance("entropy", EntropySettings)
        if not isinstance(self.prior, UniformPrior | None):
            self._refuse("prior", "None, or an instance of UniformPrior or a subclass")

    def _remembers_action(self) -> bool:
        return self.prior is not None and type(self.prior) is not UniformPrior

    def _build(self, features: tf.Tensor) -> None:
        super()._build(features)
        self._temperatures = Temperatures(self._codec, self.entropy)
        self._build_learner(
            [self._actor, self._critics],
            list(self._temperatures.multipliers.values()),
            self.entropy.learning_rate,
        )
        self._build_targets(critics=self._critics)

    def _loss(self, steps: Steps, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        start_seed, end_seed = utils.split_seed(seed)

        after = self._propose(steps.end, end_seed)
        next_values = self._target_values(steps.end.target_features, after.vector)
        soft_value = tf.reduce_sum(after.probabilities * next_values, -1)
        soft_value += self._temperatures.bonus(after.entropies)
        targets = steps.reward + steps.discount * soft_value
        critic_losses, errors, metrics = self._critic_loss(steps, targets)

        now = self._propose(steps.start, start_seed)
        actor_losses, values = self._follow_critics(
            steps.start.features, now.vector, now.probabilities
        )
        actor_losses -= tf.reduce_sum(now.probabilities * values, -1)
        actor_losses += self._overshoot(now.policy)
        actor_losses -= self._temperatures.bonus(now.entropies)

        dual_losses, more = self._temperatures.loss(now.entropies, now.targets)
        return critic_losses + actor_losses + dual_losses, errors, metrics | more

    def _propose(self, view: View, seed: Seed) -> _Proposal:
        policy = self._actor(view.features, view.observation)
        sample, vector = self._draw(policy, seed)
        size, previous = self._codec.continuous_size, view.previous_action
        if previous is None:
            previous = tf.zeros([tf.shape(vector)[0], self._codec.feature_size + 1])
        probabilities, entropies, targets = 1.0, {}, {}

        # With a prior, each target shifts by the uniform prior's log-density, so that
        # it allows the same KL from the prior as it would from uniform.
        if self._codec.continuous:
            entropies["continuous"] = -self._head.continuous_log_prob(policy, sample)
            targets["continuous"] = self.entropy.continuous_target * size
            if self.prior is not None:
                entropies["continuous"] += self.prior.continuous_log_prob(
                    vector, previous[:, :size], previous[:, -1] > 0
                )
                targets["continuous"] -= size * math.log(2.0)
        if self._codec.discrete:
            log_probs = self._head.choice_log_probs(policy)
            probabilities = tf.exp(log_probs)
            allowed = self._codec.allowed_choices(view.observation)
            most = tf.math.log(tf.reduce_sum(tf.cast(allowed, tf.float32), -1))
            targets["discrete"] = self.entropy.discrete_target * most
            if self.prior is not None:
                misses = self._codec.sum_by_choice(1.0 - previous[:, size:-1])
                prior = self.prior.discrete_probs(allowed, tf.equal(misses, 0))
                log_probs -= tf.math.log(tf.where(allowed, prior, 1.0))
                targets["discrete"] -= most
            entropies["discrete"] = -tf.reduce_sum(probabilities * log_probs, -1)
        return _Proposal(vector, probabilities, entropies, targets, policy)
