"""Thompson sampling for a linear bandit (Agrawal and Goyal, 2013)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Nest, Seed, Transition, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinearThompson(NetworkAgent):
    """Takes the action that is best under a draw from a ridge regression's posterior.

    Attributes:
        alpha: The deviation of the rewards' noise, which scales the posterior's; by
            default that of the residuals.
        ridge: The precision of the prior on each weight.
        forgetting: What is left of the weight of earlier rows, after each new row.
    """

    normalize_observations: settings.Flag = False
    alpha: settings.NonNegative | None = None
    ridge: settings.Positive = 1.0
    forgetting: settings.Fraction = 1.0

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

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        if greedy:
            scores = self.posterior.means(self.trunk.split(features))
        else:
            scores = self.posterior.thompson(
                self.trunk.split(features), self.alpha, seed
            )
        scores = self.codec.masked(scores, observation)
        return blocks.epsilon_greedy(self.codec, scores, None, seed), ()

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        allowed = self.codec.allowed_choices(observation)
        choice = self.codec.choice(self.codec.encode(action))
        return self.posterior.thompson_log_prob(
            self.trunk.split(features), self.alpha, allowed, choice
        )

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
