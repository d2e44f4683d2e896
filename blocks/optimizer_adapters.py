"""Sonnet and Keras optimisers, behind the interface of `adam.Adam`."""

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from sestet.blocks import adam
from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names, modules


def is_instance(optimizer: Any) -> bool:
    """Whether `optimizer` is an instance, rather than a class or a factory."""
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
    """A Sonnet or Keras optimiser, with all its slot variables created up front.

    An optimiser that is created here, from a class or factory, takes its learning rate
    from `apply`. An instance keeps its own.

    Under a distribution strategy, the optimiser would raise an error or sum the
    gradients a second time. It therefore runs outside the strategy, on the first
    device's weights only.
    """

    def __init__(self, variables: Sequence[tf.Variable], optimizer: Any) -> None:
        super().__init__()
        self._variables, self._packing = list(variables), adam.Packing(variables)
        self._follows_rate = not is_instance(optimizer)
        replicas.outside(lambda: self._set_up(optimizer))

    def _set_up(self, optimizer: Any) -> None:
        self._optimizer = _make(optimizer) if self._follows_rate else optimizer
        if self._follows_rate and not hasattr(self._inner.learning_rate, "assign"):
            self._inner.learning_rate = tf.Variable(0.0, trainable=False)
        counter = modules.raw(getattr(self._optimizer, "iterations", None))
        if replicas.is_mirror(self._variables[0]) and (
            self.scales_loss or replicas.is_mirror(counter)
        ):
            raise SestetError(
                "Under a MirroredStrategy, give the class of a Keras optimiser, or an "
                "instance that was made outside the scope. Do not give a "
                "LossScaleOptimizer, since the agent scales its loss itself."
            )
        # Tracing a step, without running it, makes the optimiser's slots.
        tf.function(
            lambda: self._apply([tf.zeros_like(v) for v in self._weights]),
            autograph=False,
        ).get_concrete_function()

    @property
    def _weights(self) -> list[tf.Variable]:
        return list(map(replicas.first, self._variables))

    @property
    def own_rate(self) -> Any:
        """The learning rate of an optimiser that was given as an instance."""
        return getattr(self._inner, "learning_rate", None)

    @property
    def _inner(self) -> Any:
        return getattr(self._optimizer, "inner_optimizer", self._optimizer)

    @property
    def scales_loss(self) -> bool:
        """Whether it is a `LossScaleOptimizer`."""
        return self._inner is not self._optimizer

    def loss_scale(self) -> Any:
        """The factor by which the optimiser scales the loss."""
        for method in ("scale_loss", "get_scaled_loss"):  # Keras 3's, and tf_keras's.
            if hasattr(self._optimizer, method):
                return getattr(self._optimizer, method)(tf.constant(1.0))
        return 1.0

    def _apply(self, gradients: Sequence[Any]) -> None:
        if hasattr(self._optimizer, "apply_gradients"):
            self._optimizer.apply_gradients(zip(gradients, self._weights, strict=True))
        else:
            self._optimizer.apply(gradients, self._weights)

    def slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        """The optimiser's variables; per-weight ones are keyed by the weight's name."""
        weights = {id(replicas.first(x)): name_of(x) for x in self._variables}
        found = checkpoint_names.optimizer_variables(
            self._optimizer, self._weights, weights
        )

        def by_weight(name: str) -> str:
            entry = re.fullmatch(r"(.+)/(\d+)", name)
            if not entry or checkpoint_names.OF in name or "variables" in name:
                return name
            return (
                entry[1] + checkpoint_names.OF + name_of(self._variables[int(entry[2])])
            )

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

        def step() -> None:
            parts = packed
            if self._follows_rate:
                self._inner.learning_rate.assign(rate)
            # Keras 3 will divide the gradients by the loss scale, so multiply by it
            # first.
            if hasattr(self._optimizer, "scale_loss"):
                parts = [adam.scaled(part, self.loss_scale()) for part in packed]
            gradients = self._packing.unpack(parts)
            tf.cond(enabled, lambda: self._apply(gradients), lambda: None)

        if replicas.place().number == 0:
            replicas.outside(step)
