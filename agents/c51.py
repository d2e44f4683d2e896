"""Deep Q-learning on a categorical distribution of returns (Bellemare et al., 2017)."""

import dataclasses

import gin
import numpy as np
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings

_EXPLORATION = blocks.LinearSchedule(1.0, 0.05, 20_000)


@gin.configurable(module="sestet.agents.dqn")  # Its released gin name.
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class C51(NetworkAgent):
    """DQN on a distribution of returns over fixed atoms. It has all DQN's settings.

    Attributes:
        num_atoms: How many atoms there are.
        min_value: The lowest atom. Discounted returns below it count as it.
        max_value: The highest atom, likewise.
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
    num_atoms: settings.Size = 51
    min_value: settings.Number = -100.0
    max_value: settings.Number = 100.0

    def build(self) -> None:
        self.codec.require("discrete", self)
        if self.num_atoms < 2:
            settings.refuse(self, "num_atoms", "at least 2")
        if self.max_value <= self.min_value:
            settings.refuse(self, "max_value", f"above min_value, {self.min_value}")
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)
        default = networks.LayerNormMLP if self.layer_norm else networks.MLP
        torso = self.critic or default(self.hidden_sizes)
        self.critics = networks.Critics(
            self.trunk, torso, dueling=self.dueling, atoms=self.num_atoms
        )
        self.learner = self.make_optimizer()
        self.target = blocks.Target(trunk=self.trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        warning = (
            f"Returns lie outside C51's support of {self.min_value:g} to "
            f"{self.max_value:g}, where it cannot tell them apart. Change "
            "C51.min_value and C51.max_value, or set C51.normalize_rewards=True."
        )
        return self.request(
            window_length=self.windows.rows,
            replay=self.replay,
            alarms={"outside_support": (0.002, warning)},
        )

    def _atoms(self) -> np.ndarray:
        return np.linspace(
            self.min_value, self.max_value, self.num_atoms, dtype=np.float32
        )

    def _mean(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(logits) * self._atoms(), -1)

    def _values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.codec.masked(self._mean(self.critics(features)[0]), observation)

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
        return self.rewards.undo(self._mean(self.critics(features)[0]))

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
        logits = self.critics(steps.features(self.trunk, training=True), training=True)[
            0
        ]
        next_logits = self.target.critics(steps.next_features(self.target.trunk))[0]
        selector = (
            self.critics(steps.next_features(self.trunk))[0]
            if self.double
            else next_logits
        )
        selector = self.codec.masked(
            self._mean(tf.stop_gradient(selector)), steps.next_observation
        )
        atoms, choice = (
            self._atoms(),
            self.codec.choice(self.codec.encode(steps.action)),
        )
        losses = ops.categorical_double_q_learning(
            atoms,
            logits,
            choice,
            steps.reward,
            steps.discount,
            atoms,
            next_logits,
            selector,
        )
        epsilon = blocks.scheduled(self.epsilon, self.steps)
        metrics = {"q": tf.reduce_mean(self._mean(logits)), "epsilon": epsilon}
        best = tf.gather(next_logits, tf.argmax(selector, -1), batch_dims=1)
        metrics["outside_support"] = self._share_outside(
            steps.reward + steps.discount * self._mean(best)
        )
        return steps.mean(losses), metrics, losses

    def _share_outside(self, targets: tf.Tensor) -> tf.Tensor:
        inside = tf.clip_by_value(targets, self.min_value, self.max_value)
        slack = 1e-3 * (self.max_value - self.min_value)
        return tf.reduce_mean(tf.cast(tf.abs(targets - inside) > slack, tf.float32))
