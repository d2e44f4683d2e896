"""Contextual bandits in the graph: episodes of one step, whose regret is known."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.utils import seeds, settings
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.specs import Spec


class _NoisyBandit(GraphEnvironment):
    """The reward is the action's expected reward, plus Gaussian noise."""

    max_episode_steps = 1
    _noise: float

    @abc.abstractmethod
    def _expected(self, observation: Nest) -> tf.Tensor:
        """The mean reward [N, A] of each action."""

    def transition(
        self, state: Nest, action: tf.Tensor, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        mean = tf.gather(self._expected(state), action, batch_dims=1)
        noise = self._noise * seeds.random_normal(seed, [self.num_envs])
        return state, mean + noise, tf.ones([self.num_envs], tf.bool)

    def compute_regret(
        self, observation: Nest, action: tf.Tensor, reward: tf.Tensor
    ) -> tf.Tensor:
        means = self._expected(observation)
        return tf.reduce_max(means, 1) - tf.gather(means, action, batch_dims=1)


class LinearBandit(_NoisyBandit):
    """Each action pays the dot product of its unit vector and a Gaussian context.

    With `action_features`, each round offers new actions in place of a context, and one
    unit vector scores them all. `task` is the seed of those vectors.
    """

    name = "LinearBandit-v0"

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        actions: int = 20,
        features: int = 20,
        noise: float = 0.5,
        action_features: bool = False,
        task: int = 0,
    ) -> None:
        super().__init__(num_envs, max_episode_steps)
        settings.require(settings.Size, actions=actions, features=features)
        settings.require(settings.NonNegative, noise=noise)
        settings.require(settings.Flag, action_features=action_features)
        settings.require(settings.Whole, task=task)
        weights = np.random.default_rng(task).normal(size=[features, actions])
        self._weights = (weights / np.linalg.norm(weights, axis=0)).astype(np.float32)
        self._noise, self._described = noise, action_features
        self.action_spec = Spec([], tf.int64, 0, actions - 1, categorical=True)
        self.observation_spec = Spec([features])
        if action_features:
            self.observation_spec = {"action_features": Spec([actions, features])}

    def initial(self, seed: Seed) -> Nest:
        return tf.nest.map_structure(
            lambda spec: seeds.random_normal(seed, [self.num_envs, *spec.shape]),
            self.observation_spec,
        )

    def _expected(self, observation: Nest) -> tf.Tensor:
        if self._described:
            return tf.reduce_sum(
                observation["action_features"] * self._weights[:, 0], 2
            )
        return observation @ self._weights


class WheelBandit(_NoisyBandit):
    """The wheel of Riquelme et al. (2018), whose context is a point in the unit disc.

    Action 0 pays 1.2 and the other four pay 1. But farther out than `delta`, the one
    that belongs to the point's quadrant pays 50.
    """

    name = "WheelBandit-v0"
    observation_spec = Spec([2], tf.float32, -1, 1)
    action_spec = Spec([], tf.int64, 0, 4, categorical=True)
    _noise = 0.01

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        delta: float = 0.5,
    ) -> None:
        super().__init__(num_envs, max_episode_steps)
        settings.require(settings.Fraction, delta=delta)
        self._delta = delta

    def initial(self, seed: Seed) -> Nest:
        area, turn = tf.unstack(seeds.random_uniform(seed, [2, self.num_envs, 1]))
        angle = 2 * np.pi * turn
        return tf.sqrt(area) * tf.concat([tf.cos(angle), tf.sin(angle)], 1)

    def _expected(self, observation: Nest) -> tf.Tensor:
        left, low = tf.unstack(tf.cast(observation < 0, tf.int32), axis=1)
        is_far = tf.norm(observation, axis=1, keepdims=True) > self._delta
        pays = is_far & tf.equal((1 + 2 * left + low)[:, None], tf.range(5))
        return tf.where(pays, 50.0, [1.2, 1.0, 1.0, 1.0, 1.0])


class LabelledBandit(GraphEnvironment):
    """Shows one of some observations at random, and pays 1 for its label."""

    name = "LabelledBandit"
    max_episode_steps = 1

    def __init__(
        self,
        num_envs: int,
        observations: Nest,
        labels: Any,
        observation_spec: Nest,
        action_spec: Spec,
    ) -> None:
        super().__init__(num_envs)
        self.observation_spec, self.action_spec = observation_spec, action_spec
        self._observations = tf.nest.map_structure(tf.constant, observations)
        self._labels = tf.constant(labels)

    def initial(self, seed: Seed) -> Nest:
        return seeds.random_integers(seed, [self.num_envs], len(self._labels))

    def observe(self, state: Nest) -> Nest:
        return tf.nest.map_structure(lambda x: tf.gather(x, state), self._observations)

    def transition(
        self, state: Nest, action: tf.Tensor, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        right = tf.equal(tf.gather(self._labels, state), action)
        return state, tf.cast(right, tf.float32), tf.ones_like(right)

    def compute_regret(
        self, observation: Nest, action: tf.Tensor, reward: tf.Tensor
    ) -> tf.Tensor:
        return 1.0 - reward
