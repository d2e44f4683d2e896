"""The base classes of contextual bandits, which act on a linear posterior."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Nest, Seed, Transition, nests, settings

_SERVED_EPSILON = 0.1


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class BanditAgent(NetworkAgent):
    """A contextual bandit on a `blocks.LinearPosterior`. Each step is an episode.

    A subclass's `build` makes `arms` and `posterior`, its `learn` updates the
    posterior, and its `exploring_probs` is the algorithm's way to explore.

    Attributes:
        ridge: The minimum precision of the prior on each standardised weight.
        epsilon: The probability of a uniformly random allowed action. If it is 0, the
            served policy still uses 0.1, so that its logs allow off-policy evaluation.
        arms: The `blocks.Arms`; not a setting.
        posterior: The `blocks.LinearPosterior`; not a setting.
    """

    ridge: settings.Positive = 1.0
    epsilon: settings.Chance = 0.0

    def __post_init__(self) -> None:
        if self.recurrent:
            settings.refuse(
                self, "recurrent", "False, as a bandit's episode is one step"
            )
        super().__post_init__()

    @property
    def data_request(self) -> DataRequest:
        return self.request(one_pass=True)

    def regressors(self, features: tf.Tensor) -> Any:
        """Turns trunk features into the posterior's context and action features."""
        return self.trunk.split(features)

    @abc.abstractmethod
    def exploring_probs(self, offered: Any, allowed: tf.Tensor) -> tf.Tensor:
        """The probability [N, J] of each arm during training, before `epsilon`."""

    def served_probs(self, offered: Any, allowed: tf.Tensor) -> tf.Tensor:
        """The probability [N, J] of each arm in evaluation and in the export."""
        return self.exploring_probs(offered, allowed)

    def _probs(self, features: tf.Tensor, observation: Nest, served: bool) -> tf.Tensor:
        inputs = self.arms.offered(self.regressors(features))
        allowed, epsilon = self.arms.allowed(observation), self.epsilon
        if served:
            probs = self.arms.spread(self.served_probs(inputs, allowed))
            epsilon = epsilon or _SERVED_EPSILON
        else:
            # Retry neglected arms: a few samples with little noise could otherwise make
            # the model confidently wrong about an arm, which it would never try again.
            due = tf.cast(allowed & self.posterior.neglected(), tf.float32)
            count = tf.reduce_sum(due, 1, keepdims=True)
            probs = self.exploring_probs(inputs, allowed)
            probs = tf.where(count > 0, tf.math.divide_no_nan(due, count), probs)
        uniform = blocks.greedy_probs(tf.zeros_like(probs), allowed)
        return probs + blocks.scheduled(epsilon, self.steps) * (uniform - probs)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        if not greedy:
            return self.arms.sample(self._probs(features, observation, False), seed), ()
        scores = self.posterior.scores(self.arms.offered(self.regressors(features)))
        scores = tf.where(self.arms.allowed(observation), scores, tf.float32.min)
        return self.arms.action(tf.argmax(scores, 1, tf.int32)), ()

    def serve(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = True
    ) -> tuple[Nest, Nest]:
        if greedy:
            return super().serve(observation, state, seed)
        observation, state = self.check_step(observation, state)
        probs = self._probs(self.trunk(observation, state)[0], observation, True)
        return self.arms.sample(probs, seed), state

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        return self.arms.log_prob(self._probs(features, observation, True), action)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.posterior.means(
            self.arms.taken(self.regressors(features), vector)[0]
        )

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        weights += tf.zeros_like(batch.reward)
        observation, action, reward, weights = nests.merge_time(
            (batch.observation, batch.action, batch.reward, weights)
        )
        # One NaN or infinite reward would corrupt the posterior's sums permanently.
        finite = tf.math.is_finite(reward)
        reward, weights = (tf.where(finite, x, 0.0) for x in (reward, weights))
        # Update the normalisers first, so that the posterior is fitted to the features
        # that acting will see.
        self.advance(batch)
        code = self.arms.encode(action)
        metrics = self.learn(observation, code, reward, weights, seed)
        skipped = tf.reduce_mean(tf.cast(~finite, tf.float32))
        return UpdateResult(metrics | {"skipped_fraction": skipped})

    def carry_over(
        self, stored: Mapping[str, np.ndarray], change: utils.SchemaChange
    ) -> dict[str, np.ndarray]:
        """Converts a run's stored weights, by name, to a table's changed schema."""
        prefix = "posterior/"
        own = {
            k.removeprefix(prefix): x for k, x in stored.items() if k.startswith(prefix)
        }
        carried = self.posterior.carry_over(own, change, *self.arms.moves(change))
        return {**stored, **{prefix + name: x for name, x in carried.items()}}

    @abc.abstractmethod
    def learn(
        self,
        observation: Nest,
        code: tf.Tensor,
        reward: tf.Tensor,
        weights: tf.Tensor,
        seed: Seed,
    ) -> utils.Metrics:
        """Learns from N samples. `code` is their actions, from `arms.encode`."""


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinearBanditAgent(BanditAgent):
    """A bandit that is linear in the observation's own features.

    Attributes:
        forgetting: Each new sample multiplies earlier samples' weights by this factor.
    """

    NEWEST_ENCODER: ClassVar[int] = 3

    normalize_observations: settings.Flag = False
    forgetting: settings.Fraction = 1.0

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        arguments: dict[str, Any] = {
            "encoder": self.encoder,
            "normalize": self.normalize_observations,
            "version": self.encoder_version or self.NEWEST_ENCODER,
            "hide_privileged": self.has_privileged,
        }
        return blocks.LinearTrunk(
            self.observation_spec, self.codec, **arguments | changes
        )

    def build(self) -> None:
        self.arms = blocks.Arms.of(self.codec, self)
        self.posterior = blocks.LinearPosterior(
            self.arms.count,
            self.arms.offered(self.regressors(tf.zeros([1, self.trunk.size]))),
            self.ridge,
            self.forgetting,
            self.trunk.columns,
            self.arms.groups,
        )

    def learn(
        self,
        observation: Nest,
        code: tf.Tensor,
        reward: tf.Tensor,
        weights: tf.Tensor,
        seed: Seed,
    ) -> utils.Metrics:
        taken = self.arms.taken(self.regressors(self.trunk(observation, {})[0]), code)
        return self.posterior.update(*taken, reward, weights, self.reducer)
