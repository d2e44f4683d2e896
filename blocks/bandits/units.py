"""Standardises a bandit's features and rewards, with statistics from its sums."""

import numpy as np
import tensorflow as tf

from sestet.blocks.bandits import sums as summing
from sestet.blocks.bandits.design import Design
from sestet.blocks.bandits.sums import Sums, Totals


class Units(tf.Module):
    """The centres and scales in which a linear model's weights are expressed.

    Attributes:
        context: [2, C], each dense feature's mean, and the factor that scales it after
            centring. A one-hot feature is only centred, and a number that never varied
            has the factor 0.
        own: [2, S], likewise for the features of an action.
        reward_mean: A scalar.
        reward_stddev: A scalar, which is 0 while all rewards are equal.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        self._design = design
        self.context, self.own = (
            tf.Variable(np.repeat([[0], [1]], size, 1), False, dtype=tf.float32)
            for size in (design.context_size, design.own_size)
        )
        self.reward_mean = tf.Variable(0.0, trainable=False)
        self.reward_stddev = tf.Variable(0.0, trainable=False)

    def fit(self, sums: Sums) -> None:
        slots, pooled = self._design.own_size, tf.reduce_sum(sums.gram, 0)
        pooled = tf.math.divide_no_nan(pooled, pooled[-1, -1])
        context = pooled[slots - 1 :: slots, slots - 1 :: slots]
        values = (
            _from_moments(context, self._design.is_one_hot),
            _from_moments(pooled[-slots:, -slots:], np.zeros(slots, bool)),
            *sums.reward_moments(),
        )
        variables = self.context, self.own, self.reward_mean, self.reward_stddev
        for variable, value in zip(variables, values, strict=True):
            variable.assign(tf.cast(value, tf.float32))

    def of_context(self, context: tf.Tensor) -> tf.Tensor:
        return (context - self.context[0]) * self.context[1]

    def of_own(self, own: tf.Tensor) -> tf.Tensor:
        return (own - self.own[0]) * self.own[1]

    def of_reward(self, reward: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(reward - self.reward_mean, self.reward_stddev)

    def reward(self, score: tf.Tensor) -> tf.Tensor:
        """The inverse of `of_reward`; with zero variance, it only adds the mean."""
        scale = tf.where(self.reward_stddev > 0, self.reward_stddev, 1.0)
        return self.reward_mean + scale * score

    def of_gram(self, gram: tf.Tensor) -> tf.Tensor:
        """Converts a Gram matrix [..., D, D] to that of the standardised features."""
        return _in_basis(gram, self._matrices()[0])

    def of_totals(self, totals: Totals, origin: tf.Tensor) -> Totals:
        """Standardises all the totals, whose rewards are relative to `origin`."""
        basis, own = self._matrices()
        shift = tf.cast(self.reward_mean, tf.float64) - origin
        factor = tf.math.reciprocal_no_nan(tf.cast(self.reward_stddev, tf.float64))

        def moment(total: tf.Tensor, gram: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            centered = total - shift * gram[..., -1]
            return factor * tf.matmul(centered, matrix, transpose_b=True)

        counts, paid = totals.gram[:, -1, -1], totals.moment[:, -1]
        labels = list(zip(totals.label_moments, totals.label_grams, strict=True))
        return Totals(
            _in_basis(totals.gram, basis),
            moment(totals.moment, totals.gram, basis),
            factor**2 * (totals.squares - 2 * shift * paid + shift**2 * counts),
            [tf.einsum("st,lmtd,ed->lmse", own, gram, basis) for _, gram in labels],
            [moment(total, gram, own) for total, gram in labels],
        )

    def _matrices(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Standardising as matrices: [D, D] for dense, [S, S] for action features."""
        context, own = _matrix(self.context), _matrix(self.own)
        basis = context[:, None, :, None] * own[None, :, None]
        return tf.reshape(basis, [self._design.size] * 2), own


def _from_moments(moments: tf.Tensor, is_one_hot: np.ndarray) -> tf.Tensor:
    """Means and scale factors, from second moments of features that end in a 1."""
    is_last = np.arange(len(is_one_hot)) == len(is_one_hot) - 1
    stddevs = summing.stddev(moments[-1], tf.linalg.diag_part(moments))
    factors = tf.math.reciprocal_no_nan(stddevs)
    factors = tf.where(is_one_hot | is_last, np.float64(1), factors)
    return tf.stack([tf.where(is_last, np.float64(0), moments[-1]), factors])


def _matrix(units: tf.Variable) -> tf.Tensor:
    centers, factors = tf.unstack(tf.cast(units, tf.float64))
    eye = np.eye(units.shape[1])
    return factors[:, None] * (eye - centers[:, None] * eye[-1])


def _in_basis(gram: tf.Tensor, basis: tf.Tensor) -> tf.Tensor:
    # Jitter on the diagonal outweighs the rounding errors in the sums.
    gram *= 1 + 1e-13 * tf.eye(basis.shape[0], dtype=tf.float64)
    return basis @ tf.matmul(gram, basis, transpose_b=True)
