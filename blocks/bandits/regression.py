"""Ridge regressions with shared weights, whose priors are fitted to the data.

Model a has the weights shared + own[a], and each part has a normal prior around 0. A
prior is given by its variances, so that a variance of 0 removes a weight exactly.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from sestet.blocks.bandits.design import Groups

FLAT = 100.0
"""A prior variance that shrinks nothing, for standardised rewards."""

# The gain in log-likelihood that a single optional group needs in order to be kept. A
# useless group reaches it by chance about once in a hundred times.
_EVIDENCE = 2.5


class Variances(NamedTuple):
    """Prior variances [2, G], of the own weights and of the shared weights.

    Attributes:
        chosen: For greedy actions. Interactions without evidence have 0.
        plausible: For exploring: one standard error above the estimate.
    """

    chosen: tf.Tensor
    plausible: tf.Tensor


def covariance_root(gram: tf.Tensor, variances: tf.Tensor) -> tf.Tensor:
    """R [..., D, D] such that R'R is the inverse of `gram` + diag(1 / `variances`)."""
    stddevs = tf.sqrt(variances)[..., None, :]
    eye = tf.eye(gram.shape[-1], dtype=gram.dtype)
    precision = eye + tf.linalg.matrix_transpose(stddevs) * gram * stddevs
    if gram.shape[-1] == 1:
        return stddevs * tf.math.rsqrt(precision)
    right = tf.broadcast_to(eye * stddevs, precision.shape)
    return tf.linalg.triangular_solve(tf.linalg.cholesky(precision), right)


def times(matrix: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(matrix * vector[..., None, :], -1)


def times_covariance(root: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(root * times(root, vector)[..., None], -2)


def _explained(root: tf.Tensor, gram: tf.Tensor) -> tf.Tensor:
    """G R'R G, computed through R G, which loses less precision than R'R."""
    if gram.shape[-1] == 1:  # Many products of 1 by 1 matrices would be slow.
        return tf.square(root * gram)
    half = tf.matmul(root, gram)
    return tf.matmul(half, half, transpose_a=True)


class Regression:
    """The normal equations of M models, factorised for one prior.

    Args:
        gram: [..., M, D, D]. Leading axes are independent regressions with one prior.
        noise: The variance of the residuals.
        variances: [2, G], of each model's own weights and of the shared weights. A
            single model has no shared weights.
        groups: Which variance each weight has.

    Attributes:
        root: [..., M, D, D], the `covariance_root` of the own weights given the shared.
    """

    def __init__(
        self, gram: tf.Tensor, noise: tf.Tensor, variances: tf.Tensor, groups: Groups
    ) -> None:
        self._gram, self._noise = gram / noise, noise
        self._variances, self._groups = variances, groups
        own, shared = tf.unstack(variances @ groups.members.T)
        self.root = covariance_root(self._gram, own)
        # The information left in each model's samples once its own weights are
        # integrated out.
        self._rest = self._gram - _explained(self.root, self._gram)
        self._shares = gram.shape[-3] > 1
        if self._shares:
            self._pooled = tf.reduce_sum(self._rest, -3, keepdims=True)
            self._shared_root = covariance_root(self._pooled, shared)

    def solve(self, moment: tf.Tensor) -> tf.Tensor:
        """The posterior mean [..., M, D] of the weights, given `Totals.moment`."""
        moment /= self._noise
        alone = times_covariance(self.root, moment)
        if not self._shares:
            return alone
        left = tf.reduce_sum(moment - times(self._gram, alone), -2, keepdims=True)
        shared = times_covariance(self._shared_root, left)
        return shared + alone - times_covariance(self.root, times(self._gram, shared))

    def revise(
        self, moment: tf.Tensor, weights: tf.Tensor, limit: float, number: tf.Tensor
    ) -> tuple[Variances, tf.Tensor, tf.Tensor]:
        """One step of Fisher scoring on the marginal likelihood of the variances.

        Args:
            moment: The argument of `solve`.
            weights: The result of `solve`.
            limit: The greatest variance.
            number: The step's number, from 0. Step 1 drops the optional groups that
                lack evidence. Later steps retest only the dropped groups, at variance
                0, where the test also holds for features that are strongly correlated.

        Returns:
            The new variances; by how much the weights lower the residuals' sum of
            squares; and the degrees of freedom that they use.
        """
        slope = moment / self._noise - times(self._gram, weights)
        lowered = tf.reduce_sum(weights * (moment + self._noise * slope))
        information, between = self._rest, 0.0
        if self._shares:
            common = _explained(self._shared_root, self._rest)
            information -= common
            # The shared weights couple the models. This term is exact if the models are
            # alike.
            between = _total(tf.reduce_sum(common, -3) ** 2, 2) - _total(common**2, 2)
        levels = [(slope, information, between)]
        if self._shares:
            pooled = self._pooled - _explained(self._shared_root, self._pooled)
            levels.append((tf.reduce_sum(slope, -2), pooled, 0.0))

        members = self._groups.members
        slopes = tf.stack([_total(x**2, 1) for x, _, _ in levels]) @ members
        traces = tf.stack([_total(tf.linalg.diag_part(x), 1) for _, x, _ in levels])
        traces @= members
        fisher = tf.stack([_total(x**2, 2) + more for _, x, more in levels])
        fisher = tf.transpose(tf.constant(members)) @ fisher @ members
        used = self._variances[: len(levels)]
        freedom = tf.reduce_sum(traces * used)
        estimate, error, gain = _score(used, slopes, traces, fisher)

        optional, flat = self._groups.optional, self._groups.flat
        # The more groups are tried, the more evidence each needs.
        needed = _EVIDENCE + math.log(max(optional.sum(), 1))
        optional = optional & np.array([[True], [False]])
        flat = flat & np.array([[not self._shares], [True]])
        plausible = estimate + error
        is_tested = tf.equal(number, 1) | ((number > 1) & tf.equal(used, 0.0))
        # A step of Fisher scoring can overshoot to 0. MacKay's update never does.
        least = tf.where(
            number > 1, used * tf.math.divide_no_nan(slopes, traces), _f64(0)
        )
        chosen = tf.maximum(estimate, tf.minimum(least, used))
        chosen = tf.where(is_tested & (gain < needed), tf.zeros_like(gain), chosen)
        chosen = tf.where(optional, chosen, plausible)
        both = (
            tf.where(flat, _f64(FLAT), tf.minimum(x, limit))
            for x in (chosen, plausible)
        )
        return Variances(*both), lowered, freedom


def first_variances(groups: Groups, models: int, variance: float) -> tf.Tensor:
    """The initial variances [2, G]: `variance` for all but the overall mean."""
    flat = groups.flat & np.array([[models == 1], [True]])
    return _f64(np.where(flat, FLAT, variance))


def _f64(value: float | np.ndarray) -> tf.Tensor:
    return tf.constant(value, tf.float64)


def _total(values: tf.Tensor, kept: int) -> tf.Tensor:
    """The sum over all but the last `kept` axes."""
    return tf.reduce_sum(values, list(range(values.shape.rank - kept)))


def _score(
    variances: tf.Tensor, slopes: tf.Tensor, traces: tf.Tensor, fisher: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each group's new variance, its standard error, and the log-likelihood it adds.

    The likelihood's gradient is (`slopes` - `traces`) / 2, and its Fisher information
    `fisher` / 2.
    """
    own = tf.maximum(tf.linalg.diag_part(fisher), 0.0) + 1e-12
    step = (slopes - traces) / own
    # Damp the step, since groups that explain the same effect would each take a full
    # step for it.
    overlap = fisher * tf.math.rsqrt(own[..., None] * own[..., None, :])
    estimate = variances + step / tf.maximum(tf.reduce_sum(overlap, -1), 1.0)
    # For the gain, treat the group as a number of independent directions with equal
    # noise.
    directions = traces**2 / own
    noise = tf.maximum(traces / own - variances, 1e-6 * variances + 1e-30)
    ratio = tf.maximum(variances + step, 0.0) / noise
    gain = directions / 2 * (ratio - tf.math.log1p(ratio))
    return tf.maximum(estimate, 0.0), tf.sqrt(2 / own), gain
