"""Deep Q-learning (Mnih et al., 2015)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings

_EXPLORATION = blocks.LinearSchedule(1.0, 0.05, 20_000)


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DQN(NetworkAgent):
    """Q-learning with epsilon-greedy exploration, for discrete actions.

    Beside the settings of `NetworkAgent`, it has those of `blocks.Windows` (where
    `sequence_length` is `length`) and of `blocks.Target.follow`.

    Attributes:
        replay: How experience is kept and drawn.
        normalize_rewards: Whether to divide rewards by their running scale.
        epsilon: The chance of a uniformly drawn allowed action; may be a schedule.
        double: Whether the learning network, not the target, picks the next action.
        dueling: Whether Q is a state value plus centred advantages.
        layer_norm: Whether the default critic normalises each hidden layer.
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

    def build(self) -> None:
        self.codec.require("discrete", self)
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)
        default = networks.LayerNormMLP if self.layer_norm else networks.MLP
        torso = self.critic or default(self.hidden_sizes)
        self.critics = networks.Critics(self.trunk, torso, dueling=self.dueling)
        self.learner = self.make_optimizer()
        self.target = blocks.Target(trunk=self.trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        return self.request(window_length=self.windows.rows, replay=self.replay)

    def _values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.codec.masked(self.critics(features)[0], observation)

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
        discounts: tf.Tensor | None = None,
    ) -> UpdateResult:
        """As `Agent.update`; `discounts` [T, B] replaces `discount` row by row."""
        batch, weights = self.check_batch(batch, weights)
        batch = self.rewards(batch, self.reducer)
        discount = self.discount if discounts is None else discounts
        steps = self.windows.steps(batch, state, discount, weights)
        metrics, errors = self.learner.minimize(lambda: self.loss(steps), seed)
        self.target.follow(self.target_rate, self.target_period)
        self.advance(batch)
        return UpdateResult(metrics, steps.priorities(errors))

    def loss(self, steps: blocks.Steps) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each row's error [N] for the priorities."""
        q = self.critics(steps.features(self.trunk, training=True), training=True)[0]
        next_q = self.target.critics(steps.next_features(self.target.trunk))[0]
        selector = (
            self.critics(steps.next_features(self.trunk))[0] if self.double else next_q
        )
        selector = self.codec.masked(tf.stop_gradient(selector), steps.next_observation)
        choice = self.codec.choice(self.codec.encode(steps.action))
        errors = ops.double_q_learning(
            q, choice, steps.reward, steps.discount, next_q, selector
        )
        epsilon = blocks.scheduled(self.epsilon, self.steps)
        metrics = {"q": tf.reduce_mean(q), "epsilon": epsilon}
        return steps.mean(ops.huber_loss(errors)), metrics, errors
