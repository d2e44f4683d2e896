"""Converts between the environment's actions and the form that networks use.

Networks see an action as a *code*: a nest like the action's, in which a discrete
leaf holds int32 indices from 0, and a continuous leaf holds float32 numbers with
[-1, 1] standing for the bounds.
"""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils import masks, nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest, Path
from sestet.utils.spaces import as_specs
from sestet.utils.specs import Spec

MASKED = -1e9
"""The logit or value of a forbidden action: finite, so that 0 times it is not NaN."""

MOST_CHOICES = 4096


class DiscreteLeaf:
    """An action leaf whose entries each take one of a few values."""

    def __init__(self, path: Path, spec: Spec, counts: np.ndarray) -> None:
        self.path, self.spec, self.counts = path, spec, counts
        self.size, self.width = len(counts), int(counts.max())
        self._exists = np.arange(self.width) < counts[:, None]
        self._start = spec.minimum.astype(np.int64)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(action, tf.int64) - self._start, tf.int32)

    def decode(self, code: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(code, tf.int64) + self._start, self.spec.dtype)

    def one_hot(self, code: tf.Tensor) -> tf.Tensor:
        """The entries' one-hot codes, concatenated: [N, size * width]."""
        hot = tf.equal(tf.reshape(code, [-1, self.size, 1]), tf.range(self.width))
        return tf.reshape(tf.cast(hot, tf.float32), [-1, self.size * self.width])

    def pad(self, scores: tf.Tensor) -> tf.Tensor:
        """Pads scores, one for each value of each entry, to [N, size * width]."""
        if self._exists.all():
            return scores
        return tf.gather(scores, np.cumsum(self._exists) - 1, axis=1)

    def restrict(self, scores: tf.Tensor, observation: Nest) -> tf.Tensor:
        """Puts `MASKED` in [N, size, width] scores where a value is not allowed.

        An empty mask, as a last observation may have, counts as no mask.
        """
        allowed = masks.allowed_values(observation, self.path, self.spec)
        if allowed is not None:
            empty = ~tf.reduce_any(allowed, -1, keepdims=True)
            return tf.where(allowed | (empty & self._exists), scores, MASKED)
        return scores if self._exists.all() else tf.where(self._exists, scores, MASKED)


class ContinuousLeaf:
    """An action leaf of real numbers, or of integers with a wide range.

    Attributes:
        bounded: Which dimensions have two finite bounds.
        center: The action whose code is 0.
        radius: How much the action changes when its code changes by 1.
        low: The lower bound, in float32.
        high: The upper bound, in float32.
        lowest_code: The code of each dimension's lower bound.
        highest_code: The code of each dimension's upper bound.
        spans_unit_range: Whether those two codes are -1 and 1 everywhere.
    """

    def __init__(self, path: Path, spec: Spec) -> None:
        self.path, self.spec, self.size = path, spec, math.prod(spec.shape)
        low, high = spec.minimum.astype(np.float64), spec.maximum.astype(np.float64)
        limit = (
            min(float(spec.dtype.max), 1e30) if spec.dtype.is_floating else 2**31 - 1
        )
        self.bounded = (low > -limit) & (high < limit)
        a, b = np.where(self.bounded, low, -1), np.where(self.bounded, high, 1)
        # Widen integer ranges by 0.5, so that the end values get as wide an interval as
        # the others when rounding.
        margin = 0.0 if spec.dtype.is_floating else 0.5
        center = np.where(self.bounded, (a + b) / 2, np.clip(0, low, high))
        self.center = center.astype(np.float32)
        self.radius = np.float32((b - a) / 2 + margin * self.bounded)
        self.low, self.high = _float32_inside(low, 1), _float32_inside(high, -1)
        edge = np.float32(self.radius > 0)
        self.lowest_code = np.where(self.bounded, -edge, self.low - self.center)
        self.highest_code = np.where(self.bounded, edge, self.high - self.center)
        self.spans_unit_range = bool(np.all(self.bounded & (self.radius > 0)))

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        radius = np.where(self.radius > 0, self.radius, np.float32(1))
        return (tf.cast(action, tf.float32) - self.center) / radius

    def decode(self, code: tf.Tensor) -> tf.Tensor:
        action = code * self.radius + self.center
        if not self.spec.dtype.is_floating:
            action = tf.round(action)
        action = tf.minimum(tf.maximum(action, self.low), self.high)
        action = tf.cast(action, self.spec.dtype)
        if np.any(self.low > self.high):  # No float32 lies between the bounds.
            action = tf.maximum(action, self.spec.minimum)
        return action


def _float32_inside(bound: np.ndarray, inward: int) -> np.ndarray:
    """The nearest float32 that is not outside `bound`."""
    limit = np.finfo(np.float32).max
    near = np.clip(bound, -limit, limit).astype(np.float32)
    outside = ((near - bound) * inward < 0) | (np.abs(bound) == 2.0**63)
    return np.where(outside, np.nextafter(near, np.float32(inward * np.inf)), near)


class ActionCodec:
    """Converts actions to and from *codes*, the form in which networks see them.

    Critics take the continuous part as one vector [N, C], and give a value for each
    *choice*: one combination of all the discrete entries, of J in all.

    Attributes:
        discrete: The discrete leaves; false if there are none.
        continuous: The continuous leaves; false if there are none.
        continuous_size: The number C of continuous dimensions.
        num_choices: The number J of choices; 1 if all actions are continuous.
        feature_size: The width of `features`.
    """

    def __init__(self, action_spec: Nest) -> None:
        self.spec = action_spec = as_specs(action_spec, "action_spec")
        self.leaves: list[Any] = []
        for path, spec in nests.flatten_with_paths(action_spec):
            counts = masks.choice_counts(spec)
            self.leaves.append(
                ContinuousLeaf(path, spec)
                if counts is None
                else DiscreteLeaf(path, spec, counts)
            )
        if not self.leaves:
            raise SestetError("action_spec has no leaves.")
        self.discrete = [x for x in self.leaves if isinstance(x, DiscreteLeaf)]
        self.continuous = [x for x in self.leaves if isinstance(x, ContinuousLeaf)]
        self.continuous_size = sum(leaf.size for leaf in self.continuous)
        self.feature_size = self.continuous_size + sum(
            leaf.size * leaf.width for leaf in self.discrete
        )
        self._counts = [int(n) for leaf in self.discrete for n in leaf.counts]
        self.num_choices = math.prod(self._counts)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ActionCodec":
        return self

    def require(self, kind: str, owner: Any) -> None:
        """Raises an error for `owner` unless all is "discrete", or all "continuous"."""
        for leaf in self.continuous if kind == "discrete" else self.discrete:
            raise SestetError(
                f"{type(owner).__name__} needs {kind} actions, but "
                f"{nests.path_name('action', leaf.path)} is {leaf.spec}. SAC and PPO "
                "support this space."
            )

    def pack(self, leaves: list[Any]) -> Nest:
        """Puts one value for each leaf in the structure of the action."""
        return tf.nest.pack_sequence_as(self.spec, leaves)

    def pair(self, nest: Nest, kind: type = object) -> list[tuple[Any, Any]]:
        """Each leaf of a kind, with its value in `nest`."""
        pairs = zip(self.leaves, tf.nest.flatten(nest), strict=True)
        return [(leaf, value) for leaf, value in pairs if isinstance(leaf, kind)]

    def encode(self, action: Nest) -> Nest:
        """The code of an action that the environment got."""
        return self.pack([leaf.encode(x) for leaf, x in self.pair(action)])

    def decode(self, code: Nest) -> Nest:
        """The member of the action space nearest to a code."""
        return self.pack([leaf.decode(x) for leaf, x in self.pair(code)])

    def vector(self, code: Nest) -> tf.Tensor:
        """The continuous part of a batch of codes, [N, C]."""
        pairs = self.pair(code, ContinuousLeaf)
        if not pairs:
            return tf.zeros([nests.shape_of(tf.nest.flatten(code)[0])[0], 0])
        return tf.concat([tf.reshape(x, [-1, leaf.size]) for leaf, x in pairs], 1)

    def clip(self, vector: tf.Tensor) -> tf.Tensor:
        """A continuous part [N, C], clipped to the bounds."""
        low, high = (
            np.concatenate([np.ravel(getattr(leaf, name)) for leaf in self.continuous])
            for name in ("lowest_code", "highest_code")
        )
        return tf.minimum(tf.maximum(vector, low), high)

    def features(self, code: Nest) -> tf.Tensor:
        """The continuous part followed by the discrete entries, one-hot."""
        parts = [leaf.one_hot(x) for leaf, x in self.pair(code, DiscreteLeaf)]
        return tf.concat([self.vector(code), *parts] if self.continuous else parts, 1)

    def choice(self, code: Nest) -> tf.Tensor:
        """The index [N] of the discrete part of a batch of codes."""
        pairs = self.pair(code, DiscreteLeaf)
        if not pairs:
            return tf.zeros(nests.shape_of(tf.nest.flatten(code)[0])[:1], tf.int32)
        entries = tf.concat([tf.reshape(x, [-1, leaf.size]) for leaf, x in pairs], 1)
        strides = self.num_choices // np.cumprod(self._counts)
        return tf.reduce_sum(entries * strides.astype(np.int32), 1)

    def from_parts(self, vector: tf.Tensor | None, choice: tf.Tensor | None) -> Nest:
        """The code with this continuous part and this choice."""
        parts = {
            ContinuousLeaf: vector,
            DiscreteLeaf: None if choice is None else tf.gather(self._table, choice),
        }
        used, leaves = dict.fromkeys(parts, 0), []
        for leaf in self.leaves:
            start = used[type(leaf)]
            used[type(leaf)] += leaf.size
            flat = tf.slice(parts[type(leaf)], [0, start], [-1, leaf.size])
            leaves.append(tf.reshape(flat, [-1, *leaf.spec.shape]))
        return self.pack(leaves)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        """[J, entries]: the value of each entry in each choice."""
        return np.indices(self._counts, np.int32).reshape(len(self._counts), -1).T

    def sum_by_choice(self, scores: tf.Tensor) -> tf.Tensor:
        """Sums each choice's entries in `scores`, which has the one-hot layout."""
        if len(self._counts) == 1:
            return scores
        widths = [leaf.width for leaf in self.discrete for _ in range(leaf.size)]
        positions = self._table + (np.cumsum(widths) - widths)
        return tf.reduce_sum(tf.gather(scores, positions, axis=1), 2)

    def masked(self, values: tf.Tensor, observation: Nest) -> tf.Tensor:
        """Values [N, J], with a very low value for each forbidden choice."""
        return tf.where(self.allowed_choices(observation), values, MASKED)

    def allowed_choices(self, observation: Nest) -> tf.Tensor:
        """[N, J] bool: the choices that the observation's masks allow."""
        batch = nests.shape_of(tf.nest.flatten(observation)[0])[0]
        if not self.discrete:
            return tf.ones([batch, 1], tf.bool)
        scores = [
            tf.reshape(
                leaf.restrict(tf.zeros([batch, leaf.size, leaf.width]), observation),
                [batch, leaf.size * leaf.width],
            )
            for leaf in self.discrete
        ]
        return tf.equal(self.sum_by_choice(tf.concat(scores, 1)), 0)


def few_choices(codec: ActionCodec) -> int:
    """The number of choices; raises an error if a critic cannot output that many."""
    if codec.num_choices > MOST_CHOICES:
        raise SestetError(
            "This agent learns a value for each combination of the discrete action "
            f"entries, and {codec.num_choices} are more than its limit of "
            f"{MOST_CHOICES}. PPO supports this space."
        )
    return codec.num_choices
