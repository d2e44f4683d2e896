"""CrossQ: SAC with batch renormalisation in place of targets (Bhatt et al., 2024)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CrossQ(NetworkAgent):
    """Critics that bootstrap from themselves, and so learn from few samples.

    Settings that are not listed are those of `SAC`.

    Attributes:
        critic: By default a `networks.BatchRenormMLP`. Your own needs batch norm too.
        critic_widening: The default critics are so many times as wide as
            `hidden_sizes`, which are the actor's.
        actor_period: The actor and the temperatures move once in so many updates.
        momentum: The first beta of the default Adam.
    """

    learning_rate: settings.Schedule = 1e-3
    hidden_sizes: settings.Sizes = (256, 256)
    max_gradient_norm: settings.Positive | None = None
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    n_step: settings.Size = 1
    burn_in: settings.Whole | None = None
    sequence_length: settings.Size | None = None
    normalize_rewards: settings.Flag = False
    actor: settings.Network | None = None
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
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic = self.critic or networks.BatchRenormMLP(
            [self.critic_widening * size for size in self.hidden_sizes]
        )
        self.policy = networks.Policy.squashed(
            self.trunk, actor, self.distribution, self.noise_period
        )
        self.critics = networks.Critics(self.trunk, critic, self.num_critics)
        self.temperature = blocks.Temperature(self.codec, self.entropy)
        self.critic_learner = self.make_optimizer(
            self.trunk, self.critics, momentum=self.momentum
        )
        self.actor_learner = self.make_optimizer(
            self.policy, self.temperature, momentum=self.momentum
        )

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
        critic_seed, actor_seed = utils.split_seed(seed)

        def actor_loss() -> tuple[tf.Tensor, Metrics]:
            # Here the critics are in inference mode.
            features = steps.features(self.trunk)
            losses, metrics = self.temperature.actor_loss(
                self.policy, self.critics, features, steps.observation, actor_seed
            )
            return steps.mean(losses), metrics

        metrics, errors = self.critic_learner.minimize(
            lambda: self.critic_loss(steps, critic_seed), critic_seed
        )
        due = tf.equal(self.critic_learner.count % self.actor_period, 0)
        more = self.actor_learner.minimize(actor_loss, actor_seed, enabled=due)
        self.advance(batch)
        return UpdateResult(more | metrics, steps.priorities(errors))

    def critic_loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each row's error [N] for the priorities."""
        features = steps.features(self.trunk, training=True)
        next_features = steps.next_features(self.trunk)
        code = self.codec.encode(steps.action)
        policy = self.policy(next_features, steps.next_observation)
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
