"""Soft actor-critic (Haarnoja et al., 2018) for any kind of action."""

import dataclasses
import functools
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import DataRequest, ReplayAgent
from sestet.utils import Metrics, Seed, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SAC(ReplayAgent):
    """Soft actor-critic: maximises reward plus entropy; sums over discrete choices.

    Attributes:
        target_rate: The tau of Polyak averaging; 1 copies the online networks.
        target_period: The number of updates between two updates of the target networks.
        actor: Hidden layers for the actor; the agent adds the distribution head.
        num_critics: The number of critics. Targets use the smallest value.
        entropy: The entropy targets, and how their temperatures learn.
        prior: A prior over actions: log pi - log prior then replaces log pi. With any
            prior except the uniform one, the networks also see the previous action.
        actor_learning_rate: The actor's learning rate; by default `learning_rate`.
        distribution: "squashed_normal", or "state_dependent" for gSDE.
        noise_period: The environment steps between two samples of gSDE's noise.
        cost_limit: The limit on the mean undiscounted sum of the signal "cost" over an
            episode; None for no limit.
    """

    takes_privileged = True

    target_rate: settings.Fraction = 0.005
    target_period: settings.Count = 1
    actor: settings.Network | None = None
    num_critics: settings.Size = 2
    entropy: blocks.EntropySettings = dataclasses.field(
        default_factory=blocks.EntropySettings
    )
    prior: blocks.UniformPrior | None = None
    actor_learning_rate: settings.Schedule | None = None
    distribution: str = "squashed_normal"
    noise_period: settings.Count = 16
    cost_limit: settings.NonNegative | None = None

    @property
    def _sees_last_action(self) -> bool:
        return self.prior is not None and type(self.prior) is not blocks.UniformPrior

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        return super().make_trunk(remember_action=self._sees_last_action, **changes)

    def make_critics(self, **changes: Any) -> networks.Critics:
        """Builds the critics; `changes` override the arguments of `Critics`."""
        torso = self.critic or self.default_critic()
        return networks.Critics(self.value_trunk, torso, self.num_critics, **changes)

    def build(self) -> None:
        super().build()
        actor = self.actor or networks.MLP(self.hidden_sizes)
        self.policy = networks.Policy.squashed(
            self.trunk, actor, self.distribution, self.noise_period
        )
        self.critics = self.make_critics()
        self.temperature = blocks.Temperature(self.codec, self.entropy, self.prior)
        self.costs = None if self.cost_limit is None else blocks.CostCritic(self)
        self.learner = self.make_optimizer(
            (self.actor_parts(self.policy), self.actor_learning_rate), self
        )
        self.target = blocks.Target(trunk=self.value_trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        why = None
        if self._sees_last_action and not (self.burn_in or self.recurrent):
            why = (
                "with this prior, it needs the action before each transition. Set "
                "burn_in=1, to take that action from the previous time step"
            )
        return self.request(
            window_length=self.windows.rows,
            replay=self.replay,
            why_not_logged=why,
            constraint=self.costs and self.costs.constraint,
        )

    def policy_head(self) -> networks.Policy:
        return self.policy

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        metrics, errors = self.learner.minimize(lambda: self.loss(steps, seed), seed)
        self.target.follow(self.target_rate, self.target_period)
        if self.costs:
            self.costs.target.follow(self.target_rate, self.target_period)
        return metrics, errors

    def loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        start_seed, end_seed = utils.split_seed(seed)
        features = steps.features(self.value_trunk, training=True)
        taken = steps.previous_actions(self.trunk)[1]

        # The critics learn toward the reward plus the next state's soft value.
        policy = self.policy(steps.next_features(self.trunk), steps.next_observation)
        after = self.temperature.draw(
            self.policy, policy, end_seed, steps.next_observation, taken
        )
        next_values = self.target.critics.lowest(
            steps.next_features(self.target.trunk), after.vector
        )
        targets = steps.reward + steps.discount * after.soft_value(next_values)
        critic_losses, errors, metrics = self.critics.td_loss(
            features, steps.action, targets
        )

        # The actor maximises the soft value of its own actions.
        actor_losses, more = self.actor_loss(steps, features, after, start_seed)
        return steps.mean(critic_losses + actor_losses), metrics | more, errors

    def actor_loss(
        self,
        steps: blocks.Steps,
        features: tf.Tensor,
        after: blocks.SoftDraw,
        seed: Seed,
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss [N] of the actor, its temperatures and any cost critic.

        `features` are the critics'. `after` is the policy's sample at each next state.
        """
        losses, metrics = self.temperature.actor_loss(
            self.policy,
            self.critics,
            features,
            steps.observation,
            seed,
            steps.previous_actions(self.trunk)[0],
            self.actor_features(steps, features),
            self.costs
            and functools.partial(self.costs.ascent_loss, self.critics, steps.action),
        )
        if self.costs is None:
            return losses, metrics
        next_features = steps.next_features(self.target.trunk)
        cost_losses, more = self.costs.td_loss(steps, features, next_features, after)
        return losses + cost_losses, metrics | more
