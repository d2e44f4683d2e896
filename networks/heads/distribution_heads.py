"""From features to a distribution over any nest of actions."""

import math
from collections.abc import Container
from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf
import tensorflow_probability as tfp

from sestet.networks.actions import MASKED, ActionCodec, ContinuousLeaf, DiscreteLeaf
from sestet.networks.heads import likelihoods
from sestet.networks.layers.mlp import linear
from sestet.utils import distributions, nests, seeds
from sestet.utils.errors import SestetError, suggest
from sestet.utils.nests import Nest

tfd = tfp.distributions

_KINDS = ("normal", "squashed_normal", "beta")
_LOG_SCALE_LIMITS = (-10.0, 2.0)


def independent(distribution: Any, leaf: Any) -> Any:
    rank = len(leaf.spec.shape)
    return tfd.Independent(distribution, rank) if rank else distribution


def categorical_policy(
    codec: ActionCodec, logits: tf.Tensor, observation: Nest
) -> Nest:
    """The masked distributions of an all-discrete action, from logits [N, A]."""
    sizes = [int(leaf.counts.sum()) for leaf in codec.leaves]
    pairs = zip(codec.leaves, tf.split(logits, sizes, 1), strict=True)
    return codec.pack(
        [masked_categorical(leaf, leaf.pad(x), observation) for leaf, x in pairs]
    )


def masked_categorical(leaf: DiscreteLeaf, logits: tf.Tensor, observation: Nest) -> Any:
    logits = leaf.restrict(tf.reshape(logits, [-1, leaf.size, leaf.width]), observation)
    logits = tf.reshape(logits, [-1, *leaf.spec.shape, leaf.width])
    return independent(tfd.Categorical(logits), leaf)


class DistributionHead(snt.Module):
    """Maps features [N, F] to a nest of TFP distributions, each of batch shape [N].

    The distributions are over *samples*: indices from 0 for discrete leaves, and for
    continuous ones the numbers before any squashing, clipping or rescaling, whose
    log-probabilities are always finite. `to_action` turns a sample into an action.
    Ratios and KL divergences are the same for samples as for squashed actions.

    Args:
        action_spec: A nest of `Spec`s.
        distribution: For continuous leaves: "normal" (clipped to the
            bounds), "squashed_normal" (tanh on the bounded dimensions) or "beta"
            (normal for a leaf that is not bounded).
        initial_scale: The initial standard deviation; 1 is half the action's range.
        state_dependent_scale: Whether the standard deviation depends on the features.
        name: The module's name.
    """

    def __init__(
        self,
        action_spec: Nest,
        distribution: str = "normal",
        initial_scale: float = 1.0,
        state_dependent_scale: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if distribution not in _KINDS:
            hint = suggest(str(distribution), _KINDS)
            raise SestetError(
                f"The distribution {distribution!r} is not in {_KINDS}.{hint}"
            )
        lowest, highest = np.exp(_LOG_SCALE_LIMITS)
        if not lowest < initial_scale < highest:
            raise SestetError(
                f"initial_scale must be between {lowest:.0e} and {highest:.1f}, with "
                f"half the action's range as 1; got {initial_scale!r}."
            )
        self.codec = ActionCodec(action_spec)
        self._distribution = distribution
        self._initial_log_scale = math.log(initial_scale)
        self._log_scales = {}
        self._sizes = []
        for index, leaf in enumerate(self.codec.leaves):
            if isinstance(leaf, DiscreteLeaf):
                self._sizes.append(leaf.size * leaf.width)
            elif state_dependent_scale or self._kind(leaf) == "beta":
                self._sizes.append(2 * leaf.size)
            else:
                self._sizes.append(leaf.size)
                zeros = tf.zeros([leaf.size])
                self._log_scales[str(index)] = tf.Variable(zeros, name="log_scale")
        self._linear = linear(sum(self._sizes), gain=0.01)

    def apply_settings(self, changed: Container[str]) -> None:
        """Resets the standard deviations if a resumed run changed `initial_scale`."""
        if "initial_scale" in changed:
            for log_scale in self._log_scales.values():
                log_scale.assign(tf.zeros_like(log_scale))

    def _kind(self, leaf: Any) -> str:
        if isinstance(leaf, DiscreteLeaf):
            return "categorical"
        if self._distribution == "beta":
            return "beta" if leaf.bounded.all() else "normal"
        return self._distribution if leaf.bounded.any() else "normal"

    def __call__(self, features: tf.Tensor, observation: Nest = None) -> Nest:
        """The distributions, masked by the `action_mask` of `observation`, if any."""
        outputs = tf.split(self._linear(features), list(self._sizes), 1)
        return self.codec.pack(
            [self._leaf(i, x, observation) for i, x in enumerate(outputs)]
        )

    def _leaf(self, index: int, outputs: tf.Tensor, observation: Nest) -> Any:
        leaf = self.codec.leaves[index]
        if isinstance(leaf, DiscreteLeaf):
            return masked_categorical(leaf, outputs, observation)
        if str(index) in self._log_scales:
            pair = outputs, tf.zeros_like(outputs) + self._log_scales[str(index)]
        else:
            pair = tf.split(outputs, 2, 1)
        first, second = (tf.reshape(x, [-1, *leaf.spec.shape]) for x in pair)
        if self._kind(leaf) == "beta":
            # Concentrations above 1 give one mode, inside the bounds.
            concentrations = (1.001 + tf.nn.softplus(x) for x in (first, second))
            return independent(tfd.Beta(*concentrations), leaf)
        log_scale = tf.clip_by_value(
            second + self._initial_log_scale, *_LOG_SCALE_LIMITS
        )
        return independent(tfd.Normal(first, tf.exp(log_scale)), leaf)

    def sample(self, policy: Nest, seed: seeds.Seed, greedy: bool = False) -> Nest:
        """A sample from `policy`, or its mode."""
        if greedy:
            return distributions.nested_mode(policy)
        pairs = self.codec.pair(distributions.nested_sample(policy, seed))
        return self.codec.pack(
            [
                tf.clip_by_value(x, 1e-6, 1 - 1e-6) if self._kind(leaf) == "beta" else x
                for leaf, x in pairs
            ]
        )

    def to_code(self, sample: Nest) -> Nest:
        """The sample within its bounds; two finite bounds are scaled to [-1, 1]."""

        def convert(leaf: Any, x: tf.Tensor) -> tf.Tensor:
            kind = self._kind(leaf)
            if kind == "categorical":
                return x
            if kind == "beta":
                return 2.0 * x - 1.0
            if kind == "squashed_normal":
                if leaf.spans_unit_range:
                    return tf.tanh(x)
                x = tf.where(leaf.bounded, tf.tanh(x), x)
            return tf.minimum(tf.maximum(x, leaf.lowest_code), leaf.highest_code)

        return self.codec.pack([convert(*pair) for pair in self.codec.pair(sample)])

    def to_action(self, sample: Nest) -> Nest:
        """The member of the action space that a sample stands for."""
        return self.codec.decode(self.to_code(sample))

    def to_sample(self, action: Nest) -> Nest:
        """The sample for an action. An action on a bound is moved slightly inside."""
        return self.codec.pack(
            [
                x
                if isinstance(leaf, DiscreteLeaf)
                else likelihoods.to_sample(leaf, self._kind(leaf), x, 1e-3)
                for leaf, x in self.codec.pair(self.codec.encode(action))
            ]
        )

    def in_action_units(self, policy: Nest) -> Nest:
        """The distributions over actions, from before any clipping or rounding."""
        return self.codec.pack(
            [
                x
                if isinstance(leaf, DiscreteLeaf)
                else likelihoods.in_action_units(leaf, self._kind(leaf), x)
                for leaf, x in self.codec.pair(policy)
            ]
        )

    def action_log_prob(self, policy: Nest, action: Nest) -> tf.Tensor:
        """The log-probability [N] of an action; a density in the action's own units."""
        terms, actions = [], tf.nest.flatten(action)
        for (leaf, dist), x in zip(self.codec.pair(policy), actions, strict=True):
            if isinstance(leaf, DiscreteLeaf):
                log = dist.log_prob(leaf.encode(x))
                terms.append(tf.where(log < MASKED / 2, -np.inf, log))
            else:
                terms.append(likelihoods.log_prob(leaf, self._kind(leaf), dist, x))
        return tf.add_n(terms)

    def _log_stretch(self, leaf: Any, sample: tf.Tensor) -> tf.Tensor:
        """log |d code / d sample| of one leaf, [N]."""
        flat = tf.reshape(sample, [-1, leaf.size])
        if self._kind(leaf) == "squashed_normal":
            slopes = likelihoods.log_tanh_slope(flat) * np.float32(leaf.bounded).ravel()
        else:
            slopes = tf.zeros_like(flat) + math.log(2.0) * (self._kind(leaf) == "beta")
        return tf.reduce_sum(slopes, 1)

    def continuous_log_prob(self, policy: Nest, sample: Nest) -> tf.Tensor:
        """The log-density [N] of the continuous leaves, after squashing."""
        samples = [x for _, x in self.codec.pair(sample, ContinuousLeaf)]
        pairs = zip(self.codec.pair(policy, ContinuousLeaf), samples, strict=True)
        return tf.add_n(
            [dist.log_prob(x) - self._log_stretch(leaf, x) for (leaf, dist), x in pairs]
        )

    def choice_log_probs(self, policy: Nest) -> tf.Tensor:
        """The log-probability [N, J] of each combination of the discrete entries."""
        scores = []
        for leaf, dist in self.codec.pair(policy, DiscreteLeaf):
            logits = distributions.base_distribution(dist).logits_parameter()
            width = leaf.size * leaf.width
            scores.append(tf.reshape(tf.nn.log_softmax(logits), [-1, width]))
        return self.codec.sum_by_choice(tf.concat(scores, 1))

    def entropy(self, policy: Nest) -> tf.Tensor:
        """The entropy [N] of all leaves; a squashed leaf's is found by quadrature."""
        entropy = distributions.nested_entropy(policy)
        points, weights = np.array(np.polynomial.hermite_e.hermegauss(9), np.float32)
        for leaf, dist in self.codec.pair(policy):
            if self._kind(leaf) == "squashed_normal":
                normal = distributions.base_distribution(dist)
                samples = normal.loc[..., None] + normal.scale[..., None] * points
                slopes = likelihoods.log_tanh_slope(samples) * (weights / weights.sum())
                slopes = tf.reduce_sum(slopes, -1) * np.float32(leaf.bounded)
                shape = [nests.shape_of(slopes)[0], leaf.size]
                entropy += tf.reduce_sum(tf.reshape(slopes, shape), 1)
        return entropy
