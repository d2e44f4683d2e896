"""Invertible transforms of values: squashing, and two-hot encoding."""

import numpy as np
import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_count, check_range, op
from sestet.ops.primitives import widen
from sestet.utils.errors import SestetError


@op
def signed_hyperbolic(x: TensorLike, eps: TensorLike = 1e-3) -> tf.Tensor:
    """sign(x) * (sqrt(|x| + 1) - 1) + eps * x, for each element."""
    check_range("eps", eps, 0)
    x, eps = check(x=(x, "..."), eps=(eps, "setting:"))
    # In this form, the value and the gradient are accurate near 0.
    return x / (tf.sqrt(tf.abs(x) + 1) + 1) + eps * x


@op
def signed_parabolic(x: TensorLike, eps: TensorLike = 1e-3) -> tf.Tensor:
    """The inverse of `signed_hyperbolic`."""
    check_range("eps", eps, 0)
    x, eps = check(x=(x, "..."), eps=(eps, "setting:"))
    # |u| = sqrt(|y| + 1) - 1 solves eps * u^2 + b * |u| = |x|, here without cancelling.
    b = 1 + 2 * eps
    u = 2 * x / (b + tf.sqrt(b * b + 4 * eps * tf.abs(x)))
    return u * (tf.abs(u) + 2)


def _check_bins(min_value: float, max_value: float, num_bins: int) -> None:
    check_count("num_bins", num_bins, 2)
    if not min_value < max_value:
        raise SestetError(
            f"min_value ({min_value}) must be less than max_value ({max_value})."
        )


@op
def transform_to_2hot(
    scalar: TensorLike, min_value: float, max_value: float, num_bins: int
) -> tf.Tensor:
    """Shares each value [...] between its two nearest bins: [..., num_bins].

    The bins are evenly spaced from `min_value` to `max_value`, and values beyond
    them go to the nearer end.
    """
    _check_bins(min_value, max_value, num_bins)
    (scalar,) = check(scalar=(scalar, "..."))
    width = (max_value - min_value) / (num_bins - 1)
    position = (widen(scalar)[..., None] - min_value) / width
    position = tf.clip_by_value(position, 0, num_bins - 1)
    below, above = tf.floor(position), tf.math.ceil(position)
    # rlax pads the width by 1e-5, which shows in the fifth digit.
    share_below = (above - position) * (width / (width + 1e-5))
    bins = tf.range(num_bins, dtype=position.dtype)
    is_below = tf.cast(tf.equal(bins, below), position.dtype)
    is_above = tf.cast(tf.equal(bins, above), position.dtype)
    return tf.cast(is_above + share_below * (is_below - is_above), scalar.dtype)


@op
def transform_from_2hot(
    probs: TensorLike, min_value: float, max_value: float, num_bins: int
) -> tf.Tensor:
    """The mean [...] of distributions [..., num_bins] over evenly spaced bins."""
    _check_bins(min_value, max_value, num_bins)
    bins, probs = check(
        num_bins=(np.linspace(min_value, max_value, num_bins), "setting: N"),
        probs=(probs, "... N"),
    )
    return tf.reduce_sum(probs * bins, -1)
