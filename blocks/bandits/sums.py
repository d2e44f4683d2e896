"""The sufficient statistics from which a bandit's linear model is fitted."""

from typing import NamedTuple

import tensorflow as tf

from sestet.blocks.bandits import design as designs
from sestet.blocks.history import Memory
from sestet.utils.specs import Spec

_LARGEST_GROUP = 128
_RECENT_ROWS = 4096


class Rows(NamedTuple):
    """N samples. The shapes are named as in `Design`.

    Attributes:
        context: [N, C].
        own: [N, S], the features of the action that was taken.
        labels: The index [N] of each label.
        model: [N], the action; or 0 if one model serves all actions.
        reward: [N].
        weights: [N].
    """

    context: tf.Tensor
    own: tf.Tensor
    labels: list[tf.Tensor]
    model: tf.Tensor
    reward: tf.Tensor
    weights: tf.Tensor


class Totals(NamedTuple):
    """Weighted sums, with x the dense features, z the action's and r the reward.

    Attributes:
        gram: [M, D, D], of x x'.
        moment: [M, D], of x r.
        squares: [M], of r r.
        label_grams: For each label, [values, M, S, D], of z x'.
        label_moments: For each label, [values, M, S], of z r.
    """

    gram: tf.Tensor
    moment: tf.Tensor
    squares: tf.Tensor
    label_grams: list[tf.Tensor]
    label_moments: list[tf.Tensor]


class Sums(tf.Module):
    """`Totals` as float64 variables, independent of how samples were batched.

    Attributes:
        origin: The first reward. It is subtracted from all rewards before they are
            summed, so that a large offset costs no precision.
        recent: With several labels, the labels, model and action features of the latest
            samples. Counts of all pairs of values would not fit in memory, so these
            samples are used to estimate how much the labels overlap.
    """

    def __init__(self, design: designs.Design) -> None:
        super().__init__()
        self._design = design
        models, size, own = design.models, design.size, design.own_size

        def zeros(*shape: int) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, tf.float64), trainable=False)

        self.gram, self.moment = zeros(models, size, size), zeros(models, size)
        self.squares, self.origin = zeros(models), zeros()
        self.label_grams = [zeros(n, models, own, size) for n in design.label_counts]
        self.label_moments = [zeros(n, models, own) for n in design.label_counts]
        self.recent = None
        if len(design.label_counts) > 1:
            labels = Spec([len(design.label_counts)], tf.int32)
            row = (labels, Spec([], tf.int32), Spec([own]))
            self.recent = Memory(row, _RECENT_ROWS)

    @property
    def _totals(self) -> Totals:
        labels = list(self.label_grams), list(self.label_moments)
        return Totals(self.gram, self.moment, self.squares, *labels)

    def read(self) -> Totals:
        return tf.nest.map_structure(tf.convert_to_tensor, self._totals)

    def assign(self, totals: Totals) -> None:
        tf.nest.map_structure(lambda x, value: x.assign(value), self._totals, totals)

    def count(self) -> tf.Tensor:
        """The total weight of the samples."""
        return tf.reduce_sum(self.gram[:, -1, -1])

    def reward_moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The rewards' mean and standard deviation, which is 0 if all are equal."""
        mean, square = (
            tf.math.divide_no_nan(tf.reduce_sum(total), self.count())
            for total in (self.moment[:, -1], self.squares)
        )
        return self.origin + mean, stddev(mean, square)

    def fade(self, kept: tf.Tensor | float) -> None:
        """Multiplies the weight of all samples so far by `kept`."""
        self.assign(tf.nest.map_structure(lambda total: total * kept, self.read()))

    def add(self, rows: Rows) -> None:
        context, own, reward, weights = (
            tf.cast(x, tf.float64)
            for x in (rows.context, rows.own, rows.reward, rows.weights)
        )
        first = tf.gather(reward, tf.argmax(weights))
        origin = tf.where(self.count() > 0, self.origin, first)
        self.origin.assign(origin)
        reward, features = reward - origin, designs.products(context, own)
        self.gram.scatter_add(
            _grams(features, weights, rows.model, self._design.models)
        )
        paid = weights * reward
        self.moment.scatter_add(tf.IndexedSlices(features * paid[:, None], rows.model))
        self.squares.scatter_add(tf.IndexedSlices(paid * reward, rows.model))
        for label, gram, moment in zip(
            rows.labels, self.label_grams, self.label_moments, strict=True
        ):
            cells = tf.stack([label, rows.model], 1)
            pairs = (own * weights[:, None])[:, :, None] * features[:, None]
            gram.assign(tf.tensor_scatter_nd_add(gram, cells, pairs))
            moment.assign(tf.tensor_scatter_nd_add(moment, cells, own * paid[:, None]))
        if self.recent is not None:
            row = tf.stack(rows.labels, 1), rows.model, rows.own
            self.recent.add(row, tf.cast(weights > 0, tf.float32))


def stddev(mean: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
    """The standard deviation from the first two moments; 0 within rounding error."""
    variance = square - mean**2
    return tf.sqrt(
        tf.where(variance <= 1e-10 * square, tf.zeros_like(square), variance)
    )


def _grams(
    rows: tf.Tensor, weights: tf.Tensor, model: tf.Tensor, models: int
) -> tf.IndexedSlices:
    """Slices that add up to each model's weighted sum of outer products of `rows`.

    The samples are packed into groups of one model each. The work is then one batched
    matrix product over at most twice as many samples, however many models there are.
    """
    count = rows.shape[0] or 1
    size = min(count // models, _LARGEST_GROUP)
    if size <= 1:
        return tf.IndexedSlices(
            (rows * weights[:, None])[:, :, None] * rows[:, None], model
        )
    order = tf.argsort(model, stable=True)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(model), model, models)
    groups = (counts + size - 1) // size
    numbers = tf.range(count // size + models)
    owner = tf.searchsorted(tf.cumsum(groups), numbers, "right")
    owner = tf.minimum(owner, models - 1)
    rank = numbers - tf.gather(tf.cumsum(groups, exclusive=True), owner)
    places = rank[:, None] * size + tf.range(size)
    filled = tf.cast(places < tf.gather(counts, owner)[:, None], tf.float64)
    places += tf.gather(tf.cumsum(counts, exclusive=True), owner)[:, None]
    picks = tf.gather(order, tf.minimum(places, count - 1))
    packed = tf.gather(rows, picks)
    weighted = packed * (tf.gather(weights, picks) * filled)[..., None]
    return tf.IndexedSlices(tf.matmul(weighted, packed, transpose_a=True), owner)
