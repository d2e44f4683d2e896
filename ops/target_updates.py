"""The next values of a target network. The caller assigns them."""

from collections.abc import Callable

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_range, op, to_tensor
from sestet.utils import nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


@op
def incremental_update(new: Nest, old: Nest, tau: TensorLike) -> Nest:
    """Polyak averaging: tau * new + (1 - tau) * old, for each float leaf."""
    check_range("tau", tau, 0, 1)

    def blend(name: str, new_leaf: tf.Tensor, old_leaf: tf.Tensor) -> tf.Tensor:
        _, rate = check(**{name: (new_leaf, "...")}, tau=(tau, "setting:"))
        return rate * new_leaf + (1 - rate) * old_leaf

    return _map_pairs(blend, new, old)


@op
def periodic_update(
    new: Nest, old: Nest, steps: TensorLike, update_period: TensorLike
) -> Nest:
    """`new` if `steps` is a multiple of `update_period`, and otherwise `old`."""
    check_range("update_period", update_period, 1)
    steps = to_tensor("steps", steps, tf.int64)
    period = to_tensor("update_period", update_period, tf.int64)
    check(steps=(steps, "int:"), update_period=(period, "int:"))
    is_due = tf.equal(tf.cast(steps, tf.int64) % tf.cast(period, tf.int64), 0)
    return _map_pairs(lambda _, a, b: tf.where(is_due, a, b), new, old)


def _map_pairs(
    combine: Callable[[str, tf.Tensor, tf.Tensor], tf.Tensor], new: Nest, old: Nest
) -> Nest:
    nests.assert_same_structure(new, old, "old")
    leaves = []
    for (path, a), b in zip(
        nests.flatten_with_paths(new), tf.nest.flatten(old), strict=True
    ):
        new_name, old_name = nests.path_name("new", path), nests.path_name("old", path)
        a = to_tensor(new_name, a, b.dtype if tf.is_tensor(b) else None)
        b = to_tensor(old_name, b, a.dtype)
        if a.dtype != b.dtype or not a.shape.is_compatible_with(b.shape):
            raise SestetError(
                f"{old_name}: expected {a.dtype.name} of shape {a.shape}, as "
                f"{new_name} is, got {b.dtype.name} of shape {b.shape}."
            )
        leaves.append(combine(new_name, a, b))
    return tf.nest.pack_sequence_as(old, leaves)
