"""The probability of each arm of a bandit, from its scores."""

import math
from typing import Any

import tensorflow as tf

_QUADRATURE_POINTS = 32


def greedy_probs(scores: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """[N, J]: equal probabilities for the allowed arms with the highest score."""
    scores = tf.where(allowed, scores, -math.inf)
    best = tf.cast(scores >= tf.reduce_max(scores, 1, keepdims=True), tf.float32)
    return best / tf.reduce_sum(best, 1, keepdims=True)


def highest_draw_probs(
    means: tf.Tensor, widths: tf.Tensor, allowed: tf.Tensor
) -> tf.Tensor:
    """[N, J]: the probability that each allowed arm has the highest normal draw.

    The draws are independent, with standard deviations `widths`. The function
    integrates numerically over the value of the highest draw. The steps start at the
    scale of the leading arm's standard deviation, and grow geometrically.
    """
    means -= tf.reduce_max(tf.where(allowed, means, -math.inf), 1, keepdims=True)
    means, widths = tf.where(allowed, means, -1e9), tf.maximum(widths, 1e-6)
    widths = tf.where(allowed, widths, 1.0)
    floors = means - 4 * widths
    low = tf.reduce_max(floors, 1, keepdims=True)
    span = tf.reduce_max(means + 5 * widths, 1, keepdims=True) - low
    unit = 8 * tf.reduce_max(tf.where(floors >= low, widths, 0.0), 1, keepdims=True)
    growth = tf.math.log1p(span / unit) / _QUADRATURE_POINTS

    def log_below(point: tf.Tensor) -> tf.Tensor:
        value = low + unit * tf.math.expm1(growth * point)
        above = 0.5 * tf.math.erfc((value - means) / (math.sqrt(2.0) * widths))
        return tf.math.log1p(-above)

    def add(point: tf.Tensor, before: tf.Tensor, probs: tf.Tensor) -> tuple[Any, ...]:
        # The probability that the highest draw lies in this interval is shared among
        # the arms, in proportion to the increase of each arm's log-CDF.
        after = log_below(point)
        rises = tf.maximum(after - before, 0.0)
        total = tf.reduce_sum(rises, 1, keepdims=True)
        mass = -tf.exp(tf.reduce_sum(after, 1, keepdims=True)) * tf.math.expm1(-total)
        return point + 1, after, probs + mass * tf.math.divide_no_nan(rises, total)

    probs = tf.while_loop(
        lambda point, *_: point <= _QUADRATURE_POINTS,
        add,
        (1.0, log_below(0.0), tf.zeros_like(means)),
        parallel_iterations=1,
    )[2]
    return probs / tf.reduce_sum(probs, 1, keepdims=True)
