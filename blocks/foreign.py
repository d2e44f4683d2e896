"""Optimisers of Sonnet's and Keras's, behind the interface of our own Adam."""

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from sestet.blocks import adam
from sestet.utils import names
from sestet.utils.errors import SestetError


def is_instance(optimizer: Any) -> bool:
    """Whether it is an optimiser already, and not something that makes one."""
    return not isinstance(optimizer, type) and (
        hasattr(optimizer, "apply") or hasattr(optimizer, "apply_gradients")
    )


def _make(factory: Any) -> Any:
    complaint = (
        "optimizer must be a Sonnet or Keras optimiser, or a function that makes one "
        f"from `learning_rate` alone; got {factory!r}"
    )
    try:
        made = factory(learning_rate=0.0)
    except TypeError as error:
        raise SestetError(f"{complaint} ({error}).") from error
    if not is_instance(made):
        raise SestetError(f"{complaint}.")
    return made


class Foreign(tf.Module):
    """An optimiser with all its slots made. One that is made here follows a rate."""

    def __init__(self, variables: Sequence[tf.Variable], optimizer: Any) -> None:
        super().__init__()
        self._variables, self._packing = list(variables), adam.Packing(variables)
        self._follows_rate = not is_instance(optimizer)
        self._optimizer = _make(optimizer) if self._follows_rate else optimizer
        if self._follows_rate and not hasattr(self._inner.learning_rate, "assign"):
            self._inner.learning_rate = tf.Variable(0.0, trainable=False)
        # Tracing a step, without running it, makes the optimiser's slots.
        tf.function(
            lambda: self._apply([tf.zeros_like(v) for v in self._variables])
        ).get_concrete_function()

    @property
    def _inner(self) -> Any:
        return getattr(self._optimizer, "inner_optimizer", self._optimizer)

    @property
    def scales_loss(self) -> bool:
        """Whether it is a `LossScaleOptimizer`."""
        return self._inner is not self._optimizer

    def loss_scale(self) -> Any:
        """What the optimiser wants the loss multiplied by."""
        for method in ("scale_loss", "get_scaled_loss"):  # Keras 3's, and tf_keras's.
            if hasattr(self._optimizer, method):
                return getattr(self._optimizer, method)(tf.constant(1.0))
        return 1.0

    def _apply(self, gradients: Sequence[Any]) -> None:
        if hasattr(self._optimizer, "apply_gradients"):
            self._optimizer.apply_gradients(
                zip(gradients, self._variables, strict=True)
            )
        else:
            self._optimizer.apply(gradients, list(self._variables))

    def slots(self, name_of: names.NameOf) -> dict[str, Any]:
        """Its variables; those in a list with an entry for each weight, by its name."""
        weights = {id(weight): name_of(weight) for weight in self._variables}
        found = names.optimizer_variables(self._optimizer, self._variables, weights)

        def by_weight(name: str) -> str:
            entry = re.fullmatch(r"(.+)/(\d+)", name)
            if not entry or names.OF in name or "variables" in name:
                return name
            return entry[1] + names.OF + name_of(self._variables[int(entry[2])])

        def aligned(name: str) -> bool:
            stem = name.rpartition("/")[0]
            return f"{stem}/{len(self._variables)}" not in found

        return {
            f"optimizer/{by_weight(k) if aligned(k) else k}": v
            for k, v in found.items()
        }

    def apply(
        self,
        packed: Sequence[adam.Gradient],
        rate: Any,
        count: tf.Tensor,
        enabled: tf.Tensor,
    ) -> None:
        """Takes a step, if `enabled`, on gradients without the loss's scale."""
        if self._follows_rate:
            self._inner.learning_rate.assign(rate)
        if hasattr(self._optimizer, "scale_loss"):  # Keras 3 divides by it again.
            packed = [adam.scaled(part, self.loss_scale()) for part in packed]
        gradients = self._packing.unpack(packed)
        tf.cond(enabled, lambda: self._apply(gradients), lambda: None)
