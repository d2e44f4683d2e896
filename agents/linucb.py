"""A linear bandit with upper confidence bounds (Li et al., 2010)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Nest, Seed, Transition, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinUCB(NetworkAgent):
    """Tries the action whose reward could be highest, by a ridge regression.

    Attributes:
        alpha: How many widths of the confidence interval are added to the mean.
        ridge: The precision of the prior on each weight.
        forgetting: What is left of the weight of earlier rows, after each new row.
        epsilon: The chance of a uniformly drawn allowed action. Logs need one above 0
            to tell of other policies.
    """

    normalize_observations: settings.Flag = False
    alpha: settings.NonNegative = 1.0
    ridge: settings.Positive = 1.0
    forgetting: settings.Fraction = 1.0
    epsilon: settings.Chance = 0.0

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        return super().make_trunk(fixed=True, **changes)

    def build(self) -> None:
        self.codec.require("discrete", self)
        example = self.trunk.split(tf.zeros([1, self.trunk.size]))
        self.posterior = blocks.LinearPosterior(
            self.codec.num_choices, example, self.ridge, self.forgetting
        )

    @property
    def data_request(self) -> DataRequest:
        return self.request(one_pass=True)

    def _scores(
        self, features: tf.Tensor, observation: Nest, greedy: bool
    ) -> tf.Tensor:
        scores = self.posterior.means(self.trunk.split(features))
        if not greedy:
            scores += self.alpha * self.posterior.widths(self.trunk.split(features))
        return self.codec.masked(scores, observation)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        scores = self._scores(features, observation, greedy)
        epsilon = None if greedy else blocks.scheduled(self.epsilon, self.steps)
        return blocks.epsilon_greedy(self.codec, scores, epsilon, seed), ()

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        scores = self._scores(features, observation, greedy=False)
        epsilon = blocks.scheduled(self.epsilon, self.steps)
        return blocks.epsilon_greedy_log_prob(self.codec, scores, epsilon, action)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.posterior.means(self.trunk.split(features))

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        observation, action, reward, weights = nests.merge_time(
            (batch.observation, batch.action, batch.reward, 0 * batch.reward + weights)
        )
        features = self.trunk.split(self.trunk(observation, state)[0])
        choice = self.codec.choice(self.codec.encode(action))
        metrics = self.posterior.update(features, choice, reward, weights, self.reducer)
        self.advance(batch)
        return UpdateResult(metrics)
