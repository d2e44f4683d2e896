"""Deep Q-learning on quantiles of the return (Dabney et al., 2018)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings

_EXPLORATION = blocks.LinearSchedule(1.0, 0.05, 20_000)


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class QRDQN(NetworkAgent):
    """DQN on quantiles, which need no limits on the return. It has all DQN's settings.

    Attributes:
        num_quantiles: How many there are, at the midpoints of equal shares.
        huber_param: Where the quantile loss turns from square to linear; 0 for exact
            quantiles.
    """

    hidden_sizes: settings.Sizes = (256, 256)
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    n_step: settings.Size = 3
    burn_in: settings.Whole | None = None
    sequence_length: settings.Size | None = None
    target_rate: settings.Fraction = 0.01
    target_period: settings.Count = 1
    normalize_rewards: settings.Flag = False
    epsilon: settings.Chance = _EXPLORATION
    double: settings.Flag = True
    dueling: settings.Flag = True
    layer_norm: settings.Flag = False
    num_quantiles: settings.Size = 32
    huber_param: settings.NonNegative = 1.0

    def build(self) -> None:
        self.codec.require("discrete", self)
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)
        default = networks.LayerNormMLP if self.layer_norm else networks.MLP
        torso = self.critic or default(self.hidden_sizes)
        self.critics = networks.Critics(
            self.trunk, torso, dueling=self.dueling, atoms=self.num_quantiles
        )
        self.learner = self.make_optimizer()
        self.target = blocks.Target(trunk=self.trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        return self.request(window_length=self.windows.rows, replay=self.replay)

    def _values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.codec.masked(self.critics.values(features), observation)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        values = self._values(features, observation)
        epsilon = None if greedy else blocks.scheduled(self.epsilon, self.steps)
        return blocks.epsilon_greedy(self.codec, values, epsilon, seed), ()

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        values = self._values(features, observation)
        epsilon = blocks.scheduled(self.epsilon, self.steps)
        return blocks.epsilon_greedy_log_prob(self.codec, values, epsilon, action)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.rewards.undo(self.critics.values(features))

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
        metrics, errors = self.learner.minimize(lambda: self.loss(steps), seed)
        self.target.follow(self.target_rate, self.target_period)
        self.advance(batch)
        return UpdateResult(metrics, steps.priorities(errors))

    def loss(self, steps: blocks.Steps) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each row's error [N] for the priorities."""
        features = steps.features(self.trunk, training=True)
        after = self.target.critics(steps.next_features(self.target.trunk))[0]
        means = tf.reduce_mean(after, -1)
        if self.double:
            means = self.critics.values(steps.next_features(self.trunk))
        best = tf.argmax(self.codec.masked(means, steps.next_observation), -1)
        after = tf.gather(after, best, batch_dims=1)
        targets = steps.reward[:, None] + steps.discount[:, None] * after
        losses, metrics = self.critics.quantile_loss(
            features, steps.action, targets, self.huber_param
        )
        metrics["epsilon"] = blocks.scheduled(self.epsilon, self.steps)
        return steps.mean(losses), metrics, losses
