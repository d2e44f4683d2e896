"""CrossQ: SAC with batch renormalisation in place of targets (Bhatt et al., 2024)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import DataRequest, ReplayAgent
from sestet.utils import Metrics, Seed, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CrossQ(ReplayAgent):
    """SAC with batch norm in place of target networks, which needs few samples.

    Settings that are not listed are those of `SAC`.

    Attributes:
        critic: By default a `networks.BatchRenormMLP`. Yours needs batch norm too.
        actor_batch_norm: Whether the default actor is a `networks.BatchRenormMLP` too.
            None means True, unless the agent loads a run whose actor was not.
        critic_widening: The width of the default critics, as a multiple of the actor's
            `hidden_sizes`.
        actor_period: Critic updates for each update of the actor and temperatures.
        momentum: The beta1 of the default Adam optimiser.
    """

    takes_privileged = True

    learning_rate: settings.Schedule = 1e-3
    layer_norm: settings.Flag | None = False
    actor: settings.Network | None = None
    actor_batch_norm: settings.Flag | None = None
    actor_learning_rate: settings.Schedule | None = None
    distribution: str = "squashed_normal"
    noise_period: settings.Count = 16
    entropy: blocks.EntropySettings = dataclasses.field(
        default_factory=blocks.EntropySettings
    )
    num_critics: settings.Size = 2
    critic_widening: settings.Size = 4
    actor_period: settings.Count = 3
    momentum: settings.Fraction = 0.5

    def build(self) -> None:
        if self.layer_norm is not False:
            settings.refuse(self, "layer_norm", "False, as its critics have batch norm")
        super().build()
        kind = networks.BatchRenormMLP if self._renormalizes_actor else networks.MLP
        actor = self.actor or kind(self.hidden_sizes)
        critic = self.critic or networks.BatchRenormMLP(
            [self.critic_widening * size for size in self.hidden_sizes]
        )
        self.policy = networks.Policy.squashed(
            self.trunk, actor, self.distribution, self.noise_period
        )
        self.critics = networks.Critics(self.value_trunk, critic, self.num_critics)
        self.temperature = blocks.Temperature(self.codec, self.entropy)
        self.critic_learner = self.make_optimizer(
            self.value_trunk, self.critics, momentum=self.momentum
        )
        actor_and_rate = self.actor_parts(self.policy), self.actor_learning_rate
        self.actor_learner = self.make_optimizer(
            actor_and_rate, self.temperature, momentum=self.momentum
        )

    @property
    def _renormalizes_actor(self) -> bool:
        given = self.actor_batch_norm
        return self.actor is None if given is None else given

    def settle_actor_batch_norm(self, value: bool) -> None:
        """Sets `actor_batch_norm` if it is None, and rebuilds if the actor changes."""
        if self.actor_batch_norm is None and self._renormalizes_actor and not value:
            self.actor_batch_norm = False
            self.build_anew()

    def request(self, **fields: Any) -> DataRequest:
        request = super().request(**fields)
        own = {"actor_batch_norm": self._renormalizes_actor}
        return dataclasses.replace(
            request, settings={**(request.settings or {}), **own}
        )

    def policy_head(self) -> networks.Policy:
        return self.policy

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        critic_seed, actor_seed = utils.split_seed(seed)

        def actor_loss() -> tuple[tf.Tensor, Metrics]:
            # Here the critics are in inference mode.
            features = steps.features(self.value_trunk)
            losses, metrics = self.temperature.actor_loss(
                self.policy,
                self.critics,
                features,
                steps.observation,
                actor_seed,
                actor_features=self.actor_features(steps, features),
            )
            return steps.mean(losses), metrics

        metrics, errors = self.critic_learner.minimize(
            lambda: self.critic_loss(steps, critic_seed), critic_seed
        )
        due = tf.equal(self.critic_learner.count % self.actor_period, 0)
        due &= tf.equal(metrics["skipped_fraction"], 0)  # A skipped step has no count.
        more = self.actor_learner.minimize(actor_loss, actor_seed, enabled=due)
        return more | metrics, errors

    def critic_loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        features = steps.features(self.value_trunk, training=True)
        seen, next_features = steps.both_next_features(self.trunk, self.value_trunk)
        code = self.codec.encode(steps.action)
        policy = self.policy(seen, steps.next_observation)
        after = self.temperature.draw(self.policy, policy, seed, steps.next_observation)

        # One batch holds the present and the next pairs, so the two share statistics.
        both = self.critics(
            tf.concat([features, next_features], 0),
            tf.concat([self.codec.vector(code), tf.stop_gradient(after.vector)], 0),
            training=True,
        )
        values, next_values = tf.split(both, 2, axis=1)
        soft_value = after.soft_value(tf.reduce_min(next_values, 0))
        targets = steps.reward + steps.discount * soft_value
        values = self.critics.chosen(values, code)
        losses, errors, metrics = self.critics.squared_loss(values, targets)
        return steps.mean(losses), metrics, errors
