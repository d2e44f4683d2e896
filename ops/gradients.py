"""Clipping of the gradient that flows back through a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, op, to_tensor
from sestet.utils.errors import SestetError


@op
def clip_gradient(
    net: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike
) -> tf.Tensor:
    """Returns `net` unchanged, and clips each element of the gradient through it.

    Args:
        net: A float tensor.
        clip_value_min: The lower limit: a scalar, or any shape that `net`'s ends in.
        clip_value_max: The upper limit, likewise.
    """
    net = to_tensor("net", net)
    axes = [f"D{axis}" for axis in range(net.shape.rank or 0)]
    endings = "|".join(" ".join(axes[start:]) for start in range(len(axes) + 1))
    net, low, high = check(
        net=(net, " ".join(axes)),
        clip_value_min=(clip_value_min, f"setting: {endings}"),
        clip_value_max=(clip_value_max, f"setting: {endings}"),
    )
    known_low, known_high = tf.get_static_value(low), tf.get_static_value(high)
    is_known = known_low is not None and known_high is not None
    if is_known and np.any(known_low > known_high):
        raise SestetError(
            f"clip_value_min ({known_low}) exceeds clip_value_max ({known_high})."
        )

    @tf.custom_gradient
    def identity(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[Any], tf.Tensor]]:
        def clip(gradient: Any) -> tf.Tensor:
            # A gather's gradient is `IndexedSlices`, whose indices may repeat or be
            # missing.
            dense = tf.convert_to_tensor(gradient)
            clipped = tf.minimum(tf.maximum(dense, low), high)
            clipped.set_shape(net.shape)
            return clipped

        return tf.identity(x), clip

    return identity(net)
