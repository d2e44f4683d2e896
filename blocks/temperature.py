"""Entropy temperatures that learn to meet a target."""

import dataclasses
import math
from collections.abc import Callable, Container
from typing import ClassVar, NamedTuple

import gin
import tensorflow as tf

from sestet.blocks.optimizer import Multiplier
from sestet.blocks.priors import UniformPrior
from sestet.networks.actions import ActionCodec
from sestet.networks.heads.critics import Critics
from sestet.networks.heads.policy import Policy
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.settings import Fraction, NonNegative, Number, Positive, check
from sestet.utils.tracing.loops import Metrics


@gin.configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropySettings:
    """A policy's target entropy, and how its temperatures (entropy weights) learn.

    Attributes:
        continuous_target: In nats for each dimension, for actions scaled to [-1, 1].
        discrete_target: As a fraction of the entropy of a uniform allowed choice.
        initial_temperature: The value at which each temperature starts. If a run
            resumes with a new value, the temperatures start again from that value.
        learning_rate: The learning rate of the temperatures, in log space; 0 fixes
            them at `initial_temperature`.
    """

    continuous_target: Number = -1.0
    discrete_target: Fraction = 0.3
    initial_temperature: Positive = 0.1
    learning_rate: NonNegative = 1e-3

    def __post_init__(self) -> None:
        check(self)


class SoftDraw(NamedTuple):
    """A sample from a policy in N states, with its entropy bonus.

    Attributes:
        sample: A reparameterised draw.
        vector: Its continuous part as critics take it, [N, C].
        probabilities: Of each discrete choice, [N, J]; 1 if there are no choices.
        bonus: [N]: the sum of each entropy times its temperature (held constant).
        temperature_loss: [N]: raises a temperature while its entropy is too low.
        metrics: The entropies and temperatures.
    """

    sample: Nest
    vector: tf.Tensor
    probabilities: tf.Tensor | float
    bonus: tf.Tensor
    temperature_loss: tf.Tensor
    metrics: Metrics

    def soft_value(self, values: tf.Tensor) -> tf.Tensor:
        """[N]: the mean of `values` [N, J] over the choices, plus the bonus."""
        return tf.reduce_sum(self.probabilities * values, -1) + self.bonus


class Temperature(tf.Module):
    """Learned entropy weights: one each for "continuous" and "discrete" actions.

    An `Optimizer` trains the temperatures at the learning rate in `settings`. With a
    `prior`, -(log pi - log prior) takes the place of the entropy.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_multipliers": ""}

    def __init__(
        self,
        codec: ActionCodec,
        settings: EntropySettings,
        prior: UniformPrior | None = None,
    ) -> None:
        super().__init__()
        self._codec, self._settings, self._prior = codec, settings, prior
        self._multipliers = {
            kind: Multiplier(settings.initial_temperature, settings.learning_rate)
            for kind in ("continuous", "discrete")
            if getattr(codec, kind)
        }

    def apply_settings(self, changed: Container[str]) -> None:
        """After loading: a fixed or newly given temperature replaces the stored one."""
        if "initial_temperature" in changed or not self._settings.learning_rate:
            for multiplier in self._multipliers.values():
                multiplier.reset()

    def draw(
        self,
        policy: Policy,
        distributions: Nest,
        seed: Seed,
        observation: Nest,
        previous_action: tf.Tensor | None = None,
    ) -> SoftDraw:
        """Draws from a policy's `distributions` [N] for an observation.

        A prior other than the uniform one needs the trunk's "previous_action".
        """
        codec, prior, previous = self._codec, self._prior, previous_action
        sample, vector = policy.draw(distributions, seed)
        size = codec.continuous_size
        if previous is None:
            previous = tf.zeros([tf.shape(vector)[0], codec.feature_size + 1])
        probabilities, entropies, targets = 1.0, {}, {}

        # With a prior, each target shifts by the uniform prior's log-density, so that
        # it allows the same KL from the prior as it would from uniform.
        if codec.continuous:
            entropies["continuous"] = -policy.head.continuous_log_prob(
                distributions, sample
            )
            targets["continuous"] = self._settings.continuous_target * size
            if prior is not None:
                entropies["continuous"] += prior.continuous_log_prob(
                    vector, previous[:, :size], previous[:, -1] > 0
                )
                targets["continuous"] -= size * math.log(2.0)
        if codec.discrete:
            log_probs = policy.head.choice_log_probs(distributions)
            probabilities, allowed = (
                tf.exp(log_probs),
                codec.allowed_choices(observation),
            )
            most = tf.math.log(tf.reduce_sum(tf.cast(allowed, tf.float32), -1))
            targets["discrete"] = self._settings.discrete_target * most
            if prior is not None:
                misses = codec.sum_by_choice(1.0 - previous[:, size:-1])
                shares = prior.discrete_probs(allowed, tf.equal(misses, 0))
                log_probs -= tf.math.log(tf.where(allowed, shares, 1.0))
                targets["discrete"] -= most
            entropies["discrete"] = -tf.reduce_sum(probabilities * log_probs, -1)
        return SoftDraw(sample, vector, probabilities, *self._weigh(entropies, targets))

    def actor_loss(
        self,
        policy: Policy,
        critics: Critics,
        features: tf.Tensor,
        observation: Nest,
        seed: Seed,
        previous_action: tf.Tensor | None = None,
        actor_features: tf.Tensor | None = None,
        ascent_loss: Callable[..., tuple[tf.Tensor, tf.Tensor]] | None = None,
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss [N] that maximises a policy's soft value, and metrics.

        The loss also trains the temperatures, but not the critics or the trunk of their
        `features`. The policy takes the same features, unless `actor_features` are
        given. A given `ascent_loss` replaces the critics' method.
        """
        if actor_features is None:
            actor_features = tf.stop_gradient(features)
        distributions = policy(actor_features, observation, training=True)
        now = self.draw(policy, distributions, seed, observation, previous_action)
        ascent_loss = ascent_loss or critics.ascent_loss
        losses, values = ascent_loss(features, now.vector, now.probabilities)
        losses += policy.overshoot(distributions) - now.soft_value(values)
        return losses + now.temperature_loss, now.metrics

    def _weigh(
        self, entropies: Metrics, targets: Nest
    ) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        bonuses, losses, metrics = [], [], {}
        for kind, entropy in entropies.items():
            multiplier = self._multipliers[kind]
            bonuses.append(tf.stop_gradient(multiplier()) * entropy)
            losses.append(
                multiplier.log_value * tf.stop_gradient(entropy - targets[kind])
            )
            metrics[f"{kind}_entropy"] = tf.reduce_mean(entropy)
            metrics[f"{kind}_temperature"] = multiplier()
        return tf.add_n(bonuses), tf.add_n(losses), metrics
