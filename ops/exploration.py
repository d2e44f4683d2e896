"""Exploration noise for continuous actions."""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_range, op
from sestet.utils import seeds


@op
def add_gaussian_noise(
    seed: seeds.Seed, action: TensorLike, stddev: TensorLike
) -> tf.Tensor:
    """action + stddev * N(0, 1), with a separate draw for each element.

    Args:
        seed: An integer or a pair of integers.
        action: Of any shape.
        stddev: A scalar, or with the action's last axis, or its whole shape.
    """
    check_range("stddev", stddev, 0)
    (action,) = check(action=(action, "..."))
    form = "" if action.shape.rank == 0 else "... D"
    _, stddev = check(action=(action, form), stddev=(stddev, f"setting: | D | {form}"))
    static = action.shape.is_fully_defined()
    noise = seeds.random_normal(
        seed, list(action.shape) if static else tf.shape(action)
    )
    return action + stddev * tf.cast(noise, action.dtype)


@op
def add_ornstein_uhlenbeck_noise(
    seed: seeds.Seed,
    action: TensorLike,
    noise_tm1: TensorLike,
    damping: TensorLike,
    stddev: TensorLike,
) -> tf.Tensor:
    """action + noise_t, where noise_t = (1 - damping) * noise_tm1 + stddev * N(0, 1).

    The result minus `action` is the next call's `noise_tm1`. `damping` is a scalar
    from 0 to 1, and `stddev` is as for `add_gaussian_noise`.
    """
    check_range("damping", damping, 0, 1)
    action, noise_tm1, damping = check(
        action=(action, "..."),
        noise_tm1=(noise_tm1, "..."),
        damping=(damping, "setting:"),
    )
    return add_gaussian_noise(seed, action + (1 - damping) * noise_tm1, stddev)
