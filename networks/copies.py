"""Copies of networks that follow the originals from a distance."""

import copy
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from sestet import ops


def variables_of(module: tf.Module) -> Sequence[tf.Variable]:
    """A module's variables, without Sonnet's complaint when it has none."""
    return tf.Module.variables.fget(module)


class LaggingCopy(tf.Module):
    """A copy of built modules that takes no gradient and moves only by `follow`.

    Attributes:
        modules: The copies, under the names that the originals were given.
    """

    def __init__(
        self, modules: dict[str, tf.Module], shared: Sequence[tf.Module] = ()
    ) -> None:
        """Copies `modules`, except for their submodules in `shared`."""
        super().__init__()
        kept = {id(variable) for module in shared for variable in variables_of(module)}
        sources = {
            id(variable): variable
            for module in modules.values()
            for variable in variables_of(module)
            if id(variable) not in kept
        }
        copies = {key: tf.Variable(v, trainable=False) for key, v in sources.items()}
        memo: dict[int, Any] = {**copies, **{id(module): module for module in shared}}
        self.modules = copy.deepcopy(modules, memo)
        self._sources, self._copies = list(sources.values()), list(copies.values())

    def follow(self, rate: float | tf.Tensor) -> None:
        """Moves a fraction `rate` of the way: 1 copies, and 0 changes nothing."""
        rate = tf.convert_to_tensor(rate, tf.float32)
        for source, target in zip(self._sources, self._copies, strict=True):
            if source.dtype.is_floating:
                tau = tf.cast(rate, source.dtype)
                target.assign(ops.incremental_update(source, target, tau))
            else:
                target.assign(tf.where(rate > 0, source, target))
