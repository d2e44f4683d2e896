"""Deep Q-learning (Mnih et al., 2015)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents import DataRequest, ReplayAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings

_EXPLORATION = blocks.LinearSchedule(1.0, 0.05, 20_000)


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DQN(ReplayAgent):
    """Q-learning with epsilon-greedy exploration, for discrete actions.

    Attributes:
        target_rate: The tau of Polyak averaging; 1 copies the online networks.
        target_period: The number of updates between two updates of the target networks.
        epsilon: The probability of a random allowed action; may be a schedule.
        double: Whether the online network, not the target, picks the next action.
        dueling: Whether Q is a state value plus centred advantages.
        mixer: "vdn" or "qmix", to learn the joint value of a team of players.
    """

    max_gradient_norm: settings.Positive | None = 10.0
    n_step: settings.Size = 3
    target_rate: settings.Fraction = 0.01
    target_period: settings.Count = 1
    epsilon: settings.Chance = _EXPLORATION
    double: settings.Flag = True
    dueling: settings.Flag = True
    mixer: str | None = None

    def build(self) -> None:
        self.codec.require("discrete", self)
        super().build()
        self.critics = self.make_critics()
        self.mixing: Any = blocks.Mixer.for_agent(self, DQN)
        self.learner = self.make_optimizer()
        mixing = {"mixing": self.mixing} if self.mixing else {}
        self.target = blocks.Target(trunk=self.trunk, critics=self.critics, **mixing)

    def request(self, **fields: Any) -> DataRequest:
        if self.mixing:
            why = "its mixer needs the joint steps of a team"
            fields |= {"team_update": self.team_update, "why_not_logged": why}
        return super().request(**fields)

    def make_critics(self, **changes: Any) -> networks.Critics:
        """Builds the critic; `changes` override the arguments of `Critics`."""
        torso = self.critic or self.default_critic()
        return networks.Critics(self.trunk, torso, dueling=self.dueling, **changes)

    def expected_values(self, outputs: tf.Tensor) -> tf.Tensor:
        """Each action's value [N, J], from the critic's outputs."""
        return outputs

    def _values(self, features: tf.Tensor) -> tf.Tensor:
        return self.expected_values(self.critics(features)[0])

    def policy_head(self) -> blocks.EpsilonGreedy:
        return blocks.EpsilonGreedy(self.codec, self._values, self.epsilon, self.steps)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.rewards.undo(self._values(features))

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        metrics, errors = self.learner.minimize(lambda: self.loss(steps), seed)
        self.target.follow(self.target_rate, self.target_period)
        return metrics | {"epsilon": blocks.scheduled(self.epsilon, self.steps)}, errors

    def look_ahead(self, steps: blocks.Steps) -> tuple[tf.Tensor, tf.Tensor]:
        """The target critic's next outputs, and Q-values to pick the next action."""
        outputs = self.target.critics(steps.next_features(self.target.trunk))[0]
        if self.double:
            values = tf.stop_gradient(self._values(steps.next_features(self.trunk)))
        else:
            values = self.expected_values(outputs)
        return outputs, self.codec.masked(values, steps.next_observation)

    def loss(self, steps: blocks.Steps) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        q = self.critics(steps.features(self.trunk, training=True), training=True)[0]
        choice = self.codec.choice(self.codec.encode(steps.action))
        errors = ops.double_q_learning(
            q, choice, steps.reward, steps.discount, *self.look_ahead(steps)
        )
        return steps.mean(ops.huber_loss(errors)), {"q": tf.reduce_mean(q)}, errors

    def team_update(
        self, batch: Transition, state: Nest, seed: Seed, weights: tf.Tensor
    ) -> UpdateResult:
        """`update` with a mixer, on the windows of whole teams."""
        both = blocks.TeamBatch.of(self.rewards(batch, self.reducer), state)
        team = self.windows.steps(both.team, {}, self.discount, weights)
        players = self.windows.steps(both.players, both.state, self.discount, 1.0)
        metrics, errors = self.learner.minimize(
            lambda: self.team_loss(team, players), seed
        )
        self.target.follow(self.target_rate, self.target_period)
        self.mixing.update(team.observation, self.reducer)
        self.advance(both.players)
        metrics["epsilon"] = blocks.scheduled(self.epsilon, self.steps)
        return UpdateResult(metrics, team.priorities(errors))

    def team_loss(
        self, team: blocks.Steps, players: blocks.Steps
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """As `loss`, for N transitions of teams and N * M of their players."""
        features = players.features(self.trunk, training=True)
        q = self.critics(features, training=True)[0]
        taken = self.critics.chosen(q, self.codec.encode(players.action))
        value = self.mixing(taken, features, team.observation)

        outputs, values = self.look_ahead(players)
        best = tf.gather(outputs, tf.argmax(values, -1), batch_dims=1)
        later = players.next_features(self.target.trunk)
        after = self.target.mixing(best, later, team.next_observation)
        errors = tf.stop_gradient(team.reward + team.discount * after) - value
        return team.mean(ops.huber_loss(errors)), {"q": tf.reduce_mean(value)}, errors
