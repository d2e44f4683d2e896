"""What a bandit chooses among: discrete actions, or the cells of a continuous one."""

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.blocks.bandits.design import Features, with_one
from sestet.networks.actions import ActionCodec
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.schema_change import SchemaChange
from sestet.utils.specs import Spec

# For each number of action dimensions: the grid cells along each dimension, and the
# degree of the polynomial in the action.
_GRIDS = {1: (128, 5), 2: (24, 4), 3: (10, 3)}
_SPREAD = 0.05  # The standard deviation of `spread`, as a share of the range.


class Arms:
    """The J arms of a discrete action. `Arms.of` also supports continuous actions.

    Attributes:
        count: The number of arms, J.
        spec: The spec of one action as `encode` gives it.
        groups: The `own_groups` of `LinearPosterior`, for the features of `offered`.
    """

    def __init__(self, codec: ActionCodec) -> None:
        self._codec, self.count = codec, codec.num_choices
        self.spec = Spec([], tf.int32)
        self.groups: list[int] | None = None

    @staticmethod
    def of(codec: ActionCodec, owner: Any) -> "Arms":
        """The arms of an action, or raises an error that names the agent `owner`."""
        if not codec.continuous:
            return Arms(codec)
        if (
            codec.discrete
            or codec.continuous_size not in _GRIDS
            or not all(leaf.bounded.all() for leaf in codec.continuous)
        ):
            raise SestetError(
                f"{type(owner).__name__} needs discrete actions, or up to "
                f"{max(_GRIDS)} continuous ones with finite bounds, but the action is "
                f"{codec.spec}. SAC and PPO support this space."
            )
        return _Grid(codec)

    def allowed(self, observation: Nest) -> tf.Tensor:
        """Whether the action mask allows each arm, as [N, J] bools."""
        return self._codec.allowed_choices(observation)

    def offered(self, features: Features) -> Features:
        """The features of all the arms, given the trunk's features."""
        return features

    def encode(self, action: Nest) -> tf.Tensor:
        """An action as its choice [N] or, if it is continuous, its vector [N, C]."""
        return self._codec.choice(self._codec.encode(action))

    def taken(self, features: Features, code: tf.Tensor) -> tuple[Features, tf.Tensor]:
        """Features that include an encoded action, and its index [N] among them."""
        return features, code

    def action(self, arm: tf.Tensor, seed: seeds.Seed | None = None) -> Nest:
        """The action of an arm [N]: a cell's centre, or with a seed any point in it."""
        return self._codec.decode(self._codec.from_parts(None, arm))

    def spread(self, probs: tf.Tensor) -> tf.Tensor:
        """Probabilities [N, J], with each grid cell's shared among its neighbours."""
        return probs

    def sample(self, probs: tf.Tensor, seed: seeds.Seed) -> Nest:
        """Samples an action, given the probabilities [N, J] of the arms."""
        first, second = seeds.split_seed(seed)
        return self.action(seeds.random_categorical(first, tf.math.log(probs)), second)

    def log_prob(self, probs: tf.Tensor, action: Nest) -> tf.Tensor:
        """The log-probability [N], or log-density, that `sample` gives an action."""
        taken = tf.one_hot(self.encode(action), self.count)
        return tf.math.log(tf.reduce_sum(probs * taken, 1))

    def moves(self, change: SchemaChange) -> tuple[np.ndarray, np.ndarray | None]:
        """The `models` and `own` of `LinearPosterior.carry_over`, for a table."""
        assert change.actions is not None
        counts = [n for leaf in self._codec.discrete for n in leaf.counts]
        entries = np.array(list(itertools.product(change.actions, repeat=len(counts))))
        places = np.ravel_multi_index(entries.T, counts, mode="clip")
        return np.where(entries.min(1) < 0, -1, places), None

    def moved(
        self, code: np.ndarray, change: SchemaChange
    ) -> tuple[np.ndarray, np.ndarray]:
        """Encoded actions under a table's new schema, and whether each still exists."""
        places = self.moves(change)[0][code]
        return np.maximum(places, 0).astype(code.dtype), places >= 0


class _Grid(Arms):
    """A grid of cells over a continuous action, with Legendre polynomial features."""

    def __init__(self, codec: ActionCodec) -> None:
        super().__init__(codec)
        size = codec.continuous_size
        cells, degree = _GRIDS[size]
        radii = np.concatenate([leaf.radius.ravel() for leaf in codec.continuous])
        whole = [
            x.spec.dtype.is_integer for x in codec.continuous for _ in range(x.size)
        ]
        self._edges = [_edges(cells, *x) for x in zip(radii, whole, strict=True)]

        def by_cell(values: list[np.ndarray]) -> np.ndarray:
            grids = np.meshgrid(*values, indexing="ij")
            return np.stack(grids, -1).reshape(-1, size).astype(np.float32)

        self._centers = by_cell([(x[1:] + x[:-1]) / 2 for x in self._edges])
        self._sides = by_cell([np.diff(x) for x in self._edges])
        self._volumes = np.where(radii > 0, self._sides * radii, 1).prod(1)
        powers = itertools.product(range(degree + 1), repeat=size)
        self._powers = [x for x in powers if 0 < sum(x) <= degree]
        self.count, self.spec = len(self._centers), Spec([size])
        self.groups = [sum(x) for x in self._powers]
        self._features = np.stack(self._polynomials(list(self._centers.T)), 1)

    def _polynomials(self, dimensions: list[Any]) -> list[Any]:
        """The features, each [N], of encoded actions given as one [N] per dimension."""
        tables = [[1.0, x] for x in dimensions]
        for x, table in zip(dimensions, tables, strict=True):
            for n in range(1, max(map(sum, self._powers))):
                table.append(((2 * n + 1) * x * table[n] - n * table[n - 1]) / (n + 1))
        return [
            math.prod(table[n] for table, n in zip(tables, powers, strict=True))
            for powers in self._powers
        ]

    def allowed(self, observation: Nest) -> tf.Tensor:
        return tf.tile(super().allowed(observation), [1, self.count])

    def offered(self, features: Features) -> Features:
        return features[0], tf.constant(self._features[None])

    def encode(self, action: Nest) -> tf.Tensor:
        return self._codec.vector(self._codec.encode(action))

    def taken(self, features: Features, code: tf.Tensor) -> tuple[Features, tf.Tensor]:
        own = tf.stack(self._polynomials(tf.unstack(code, axis=1)), 1)
        return (features[0], own[:, None]), tf.zeros_like(code[:, 0], tf.int32)

    def action(self, arm: tf.Tensor, seed: seeds.Seed | None = None) -> Nest:
        vector = tf.gather(self._centers, arm)
        if seed is not None:
            shift = seeds.random_uniform(seed, nests.shape_of(vector), -0.5, 0.5)
            vector += shift * tf.gather(self._sides, arm)
        return self._codec.decode(self._codec.from_parts(vector, None))

    def spread(self, probs: tf.Tensor) -> tf.Tensor:
        centers = tf.constant(self._centers / (2 * _SPREAD))
        distances = tf.reduce_sum(tf.square(centers[:, None] - centers), 2)
        return probs @ tf.nn.softmax(np.log(self._volumes) - distances / 2)

    def log_prob(self, probs: tf.Tensor, action: Nest) -> tf.Tensor:
        cell = 0
        for code, edges in zip(
            tf.unstack(self.encode(action), axis=1), self._edges, strict=True
        ):
            passed = tf.cast(code[:, None] >= np.float32(edges[1:-1]), tf.int32)
            cell = cell * (len(edges) - 1) + tf.reduce_sum(passed, 1)
        density = tf.gather(probs / self._volumes, cell, batch_dims=1)
        for leaf, x in self._codec.pair(action):
            inside = (x >= leaf.spec.minimum) & (x <= leaf.spec.maximum)
            inside = tf.reduce_all(tf.reshape(inside, [-1, leaf.size]), 1)
            density = tf.where(inside, density, 0.0)
        return tf.math.log(density)

    def moves(self, change: SchemaChange) -> tuple[np.ndarray, np.ndarray | None]:
        old = np.random.default_rng(0).uniform(-1, 1, [200, *self.spec.shape])
        new = self.moved(old, change)[0]
        # The new code is affine in the old code, so a polynomial in one is a polynomial
        # in the other, and this fit is exact.
        before, after = (
            with_one(tf.stack(self._polynomials(list(x.T)), 1)).numpy()
            for x in (old, new)
        )
        return np.zeros(1, int), np.linalg.lstsq(before, after, rcond=None)[0]

    def moved(
        self, code: np.ndarray, change: SchemaChange
    ) -> tuple[np.ndarray, np.ndarray]:
        (leaf,), kept = self._codec.continuous, np.ones(len(code), bool)
        if change.old_bounds is None:
            return code, kept
        low, high = (np.ravel(x).astype(np.float64) for x in change.old_bounds)
        action = low + (code + 1) / 2 * (high - low)
        radius = np.where(leaf.radius > 0, leaf.radius, 1).ravel()
        return ((action - leaf.center.ravel()) / radius).astype(code.dtype), kept


def _edges(cells: int, radius: float, is_whole: bool) -> np.ndarray:
    """A dimension's cell edges, scaled to [-1, 1]; each integer lies in one cell."""
    if not radius:
        return np.zeros(2)
    if not is_whole:
        return np.linspace(-1, 1, cells + 1)
    return np.unique(np.round(np.linspace(0, 2 * radius, cells + 1))) / radius - 1
