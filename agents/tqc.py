"""Truncated quantile critics (Kuznetsov et al., 2020)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TQC(NetworkAgent):
    """SAC whose critics learn quantiles of the return, and drop the highest.

    Settings that are not listed are those of `SAC`.

    Attributes:
        num_quantiles: How many each critic gives.
        dropped_quantiles: How many of the pooled next ones are dropped, for each
            critic. More makes the values more cautious.
        huber_param: Where the quantile loss turns from square to linear; 0 for exact
            quantiles.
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
    actor_learning_rate: settings.Schedule | None = None
    distribution: str = "squashed_normal"
    noise_period: settings.Count = 16
    entropy: blocks.EntropySettings = dataclasses.field(
        default_factory=blocks.EntropySettings
    )
    num_critics: settings.Size = 2
    num_quantiles: settings.Size = 25
    dropped_quantiles: settings.Whole = 2
    huber_param: settings.NonNegative = 1.0

    def build(self) -> None:
        if self.dropped_quantiles >= self.num_quantiles:
            wanted = f"below num_quantiles, {self.num_quantiles}"
            settings.refuse(self, "dropped_quantiles", wanted)
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic = self.critic or networks.MLP(self.hidden_sizes)
        self.policy = networks.Policy.squashed(
            self.trunk, actor, self.distribution, self.noise_period
        )
        self.critics = networks.Critics(
            self.trunk, critic, self.num_critics, atoms=self.num_quantiles
        )
        self.temperature = blocks.Temperature(self.codec, self.entropy)
        self.learner = self.make_optimizer(
            (self.policy, self.actor_learning_rate), self
        )
        self.target = blocks.Target(trunk=self.trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        return self.request(window_length=self.windows.rows, replay=self.replay)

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
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        batch = self.rewards(batch, self.reducer)
        steps = self.windows.steps(batch, state, self.discount, weights)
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

        # The next action's quantiles are pooled over the critics, and truncated.
        policy = self.policy(steps.next_features(self.trunk), steps.next_observation)
        after = self.temperature.draw(
            self.policy, policy, end_seed, steps.next_observation
        )
        pool = self.target.critics(steps.next_features(self.target.trunk), after.vector)
        pool = self.critics.chosen(pool, after.sample)
        kept = ops.truncated_quantiles(pool, self.dropped_quantiles)
        soft_values = kept + after.bonus[:, None]
        targets = steps.reward[:, None] + steps.discount[:, None] * soft_values
        critic_losses, metrics = self.critics.quantile_loss(
            features, steps.action, targets, self.huber_param
        )

        # The actor climbs the mean of all quantiles, untruncated.
        actor_losses, more = self.temperature.actor_loss(
            self.policy, self.critics, features, steps.observation, start_seed
        )
        return steps.mean(critic_losses + actor_losses), metrics | more, critic_losses
