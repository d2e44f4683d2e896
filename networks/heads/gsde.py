"""State-dependent exploration, or gSDE (Raffin et al., 2021).

The noise on an action is a random matrix times the policy's features. Each environment
holds its matrix for some steps, so it explores along smooth paths. The policy state
holds only the random key of the matrix, which keeps stored transitions small.
"""

from collections.abc import Container
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from sestet.networks.actions import ContinuousLeaf
from sestet.networks.heads.distribution_heads import DistributionHead, independent
from sestet.utils import distributions, nests, seeds
from sestet.utils.nests import Nest
from sestet.utils.variables import modules

NAME = "state_dependent"
KEY = "held_noise"


class HeldSeed(tuple):
    """A seed, which also carries the int32 key [N] of each environment's matrix."""

    keys: tf.Tensor


class HeldNoiseHead(DistributionHead):
    """A head whose normal distributions are those of gSDE noise, over all matrices.

    A constant is appended to the features, which are then scaled to length 1. The
    standard deviation therefore starts at `initial_scale` in every state, however wide
    the layer is.
    """

    def __init__(
        self, action_spec: Nest, distribution: str, initial_scale: float, period: int
    ) -> None:
        super().__init__(action_spec, distribution, initial_scale)
        self._period = period
        self._log_factors: Any = None

    def apply_settings(self, changed: Container[str]) -> None:
        super().apply_settings(changed)
        if "initial_scale" in changed and self._log_factors is not None:
            self._log_factors.assign(tf.zeros_like(self._log_factors))

    def initial_state(self, batch_size: Any) -> Nest:
        zeros = tf.zeros([batch_size], tf.int32)
        return {KEY: {"age": zeros, "key": zeros}}

    def hold(self, seed: seeds.Seed, state: Nest) -> tuple[HeldSeed, Nest]:
        """A seed for `held_sample`, and the next state. Redraws expired matrices."""
        age, key = state[KEY]["age"], state[KEY]["key"]
        key_seed, seed = seeds.split_seed(seed)
        fresh = tf.cast(seeds.random_bits(key_seed, nests.shape_of(age)), tf.int32)
        held = HeldSeed(tf.unstack(seed))
        held.keys = tf.where(tf.equal(age, 0), fresh, key)
        return held, {**state, KEY: {"age": (age + 1) % self._period, "key": held.keys}}

    def _weights(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The unit-length features [N, H], and the noise matrix's scales [H, C]."""
        features = tf.pad(tf.stop_gradient(features), [[0, 0], [0, 1]], "CONSTANT", 1)
        if self._log_factors is None:
            shape = [features.shape[1], self.codec.continuous_size]
            self._log_factors = tf.Variable(tf.zeros(shape), name="log_factors")
        factors = tf.exp(tf.clip_by_value(self._log_factors, -10.0, 2.0))
        return tf.math.l2_normalize(features, 1), factors

    def _each_normal(self, policy: Nest, columns: tf.Tensor) -> list[Any]:
        """(leaf, distribution, its part of `columns` [N, C], or None if discrete)."""
        sizes = [leaf.size for leaf in self.codec.continuous]
        parts = iter(tf.split(columns, sizes, 1))
        return [
            (leaf, x, tf.reshape(next(parts), [-1, *leaf.spec.shape]))
            if isinstance(leaf, ContinuousLeaf)
            else (leaf, x, None)
            for leaf, x in self.codec.pair(policy)
        ]

    def __call__(self, features: tf.Tensor, observation: Nest = None) -> Nest:
        unit, factors = self._weights(features)
        spread = tf.sqrt(tf.square(unit) @ tf.square(factors))
        found = []
        for leaf, x, part in self._each_normal(
            super().__call__(features, observation), spread
        ):
            if part is not None:
                normal = distributions.base_distribution(x)
                x = independent(
                    tfp.distributions.Normal(normal.loc, normal.scale * part), leaf
                )
            found.append(x)
        return self.codec.pack(found)

    def held_sample(self, policy: Nest, features: tf.Tensor, seed: HeldSeed) -> Nest:
        """A sample of `policy`, with noise from `features` and `seed`'s matrices."""
        unit, factors = self._weights(features)
        scales = unit[:, :, None] * factors
        draws = seeds.normal_for_keys(seed.keys, factors.shape.as_list())
        noise = tf.reduce_sum(tf.math.l2_normalize(scales, 1) * draws, 1)
        found = tf.nest.flatten(self.sample(policy, seed))  # For any discrete leaves.
        for i, (_, x, part) in enumerate(self._each_normal(policy, noise)):
            if part is not None:
                normal = distributions.base_distribution(x)
                found[i] = normal.loc + normal.scale * part
        return self.codec.pack(found)


def head_in(root: Any) -> HeldNoiseHead | None:
    """The gSDE head in `root`, if there is one."""
    return next((x for x in modules.parts(root) if isinstance(x, HeldNoiseHead)), None)
