"""Soft actor-critic (Haarnoja et al., 2018) for any kind of action."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SAC(NetworkAgent):
    """Maximises reward plus entropy. Discrete choices are summed over exactly.

    Beside the settings of `NetworkAgent`, it has those of `blocks.Windows` (where
    `sequence_length` is `length`) and of `blocks.Target.follow`.

    Attributes:
        replay: How experience is kept and drawn.
        normalize_rewards: Whether to divide rewards by their running scale.
        actor: Hidden layers for the actor; the agent adds the distribution head.
        num_critics: How many critics there are; the lowest value counts.
        entropy: The entropy targets, and how their temperatures learn.
        prior: If given, log pi - log prior takes the place of log pi. With any but
            the uniform one, the networks also see the previous action.
        actor_learning_rate: The actor's rate, if it is not `learning_rate`.
        distribution: "squashed_normal", or "state_dependent" for gSDE.
        noise_period: The steps for which gSDE holds its noise.
    """

    hidden_sizes: settings.Sizes = (256, 256)
    max_gradient_norm: settings.Positive | None = None
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    n_step: settings.Size = 1
    burn_in: settings.Whole | None = None
    sequence_length: settings.Size | None = None
    target_rate: settings.Fraction = 0.005
    target_period: settings.Count = 1
    normalize_rewards: settings.Flag = False
    actor: settings.Network | None = None
    num_critics: settings.Size = 2
    entropy: blocks.EntropySettings = dataclasses.field(
        default_factory=blocks.EntropySettings
    )
    prior: blocks.UniformPrior | None = None
    actor_learning_rate: settings.Schedule | None = None
    distribution: str = "squashed_normal"
    noise_period: settings.Count = 16

    @property
    def _sees_last_action(self) -> bool:
        return self.prior is not None and type(self.prior) is not blocks.UniformPrior

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        return super().make_trunk(remember_action=self._sees_last_action, **changes)

    def build(self) -> None:
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)
        actor, critic = (
            x or networks.MLP(self.hidden_sizes) for x in (self.actor, self.critic)
        )
        self.policy = networks.Policy.squashed(
            self.trunk, actor, self.distribution, self.noise_period
        )
        self.critics = networks.Critics(self.trunk, critic, self.num_critics)
        self.temperature = blocks.Temperature(self.codec, self.entropy, self.prior)
        self.learner = self.make_optimizer(
            (self.policy, self.actor_learning_rate), self
        )
        self.target = blocks.Target(trunk=self.trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        why = None
        if self._sees_last_action and not (self.burn_in or self.recurrent):
            why = (
                "with this prior, it needs the action before each transition. Set "
                "burn_in=1, to take it from the row before"
            )
        return self.request(
            window_length=self.windows.rows, replay=self.replay, why_not_logged=why
        )

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        return self.policy.act(features, observation, seed, greedy), ()

    def policy_head(self) -> networks.Policy:
        return self.policy

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.rewards.undo(self.critics.values(features, vector))

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
        discounts: tf.Tensor | None = None,
    ) -> UpdateResult:
        """As `Agent.update`; `discounts` [T, B] replaces `discount` row by row."""
        batch, weights = self.check_batch(batch, weights)
        batch = self.rewards(batch, self.reducer)
        discount = self.discount if discounts is None else discounts
        steps = self.windows.steps(batch, state, discount, weights)
        metrics, errors = self.learner.minimize(lambda: self.loss(steps, seed), seed)
        self.target.follow(self.target_rate, self.target_period)
        self.advance(batch)
        return UpdateResult(metrics, steps.priorities(errors))

    def loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each row's error [N] for the priorities."""
        start_seed, end_seed = utils.split_seed(seed)
        features = steps.features(self.trunk, training=True)
        before, taken = steps.previous_actions(self.trunk)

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

        # The actor climbs its own soft value. The trunk is the critics' alone.
        actor_losses, more = self.temperature.actor_loss(
            self.policy, self.critics, features, steps.observation, start_seed, before
        )
        return steps.mean(critic_losses + actor_losses), metrics | more, errors
