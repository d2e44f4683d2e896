"""One gradient step: reduced across workers, clipped, and skipped if not finite."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from sestet.utils.errors import SestetError
from sestet.utils.loops import Metrics
from sestet.utils.reduction import Reducer


class Multiplier(tf.Module):
    """A positive number, learned in log space: a temperature or Lagrange multiplier."""

    # The limits keep one whose constraint is slack for long within reach.
    LOG_LIMITS = (math.log(1e-5), math.log(1e5))

    def __init__(self, initial: float, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.log_value = tf.Variable(
            tf.fill(shape, math.log(initial)), name="log_value"
        )

    def __call__(self) -> tf.Tensor:
        return tf.exp(self.log_value)


class Packing:
    """Joins the small tensors of a list into one vector, and parts them again.

    Under XLA each tensor costs several kernels to compile and to launch, which for
    small ones is more than their arithmetic.
    """

    _LARGEST = 8192

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._shapes = [variable.shape for variable in variables]
        self._dtypes = [variable.dtype for variable in variables]
        sizes = {i: shape.num_elements() for i, shape in enumerate(self._shapes)}
        self._small = {i: size for i, size in sizes.items() if size <= self._LARGEST}
        self._large = [i for i in sizes if i not in self._small]

    def pack(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The large tensors, then the vector of any small ones; all float32."""
        tensors = [tf.cast(tensor, tf.float32) for tensor in tensors]
        small = [tf.reshape(tensors[i], [-1]) for i in self._small]
        return [tensors[i] for i in self._large] + (
            [tf.concat(small, 0)] if small else []
        )

    def unpack(self, packed: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        parts = dict(zip(self._large, packed, strict=False))
        if self._small:
            small = tf.split(packed[-1], list(self._small.values()))
            parts |= dict(zip(self._small, small, strict=True))
        return [
            tf.cast(tf.reshape(parts[i], shape), self._dtypes[i])
            for i, shape in enumerate(self._shapes)
        ]


class Adam(tf.Module):
    """Adam on packed gradients, whose step can be switched off by a tensor.

    A `tf.cond` around another optimiser makes XLA copy every weight and slot.
    """

    def __init__(self, variables: Sequence[tf.Variable], epsilon: float) -> None:
        super().__init__()
        self._epsilon, self._packing = epsilon, Packing(variables)
        zeros = self._packing.pack([tf.zeros_like(variable) for variable in variables])
        self.count = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.means = [tf.Variable(zero, trainable=False) for zero in zeros]
        self.squares = [tf.Variable(zero, trainable=False) for zero in zeros]

    def apply(
        self,
        packed: Sequence[tf.Tensor],
        variables: Sequence[tf.Variable],
        learning_rate: tf.Tensor,
        enabled: tf.Tensor,
    ) -> None:
        count = tf.cast(self.count.assign_add(tf.cast(enabled, tf.int64)), tf.float32)
        correction = tf.sqrt(1.0 - 0.999**count)
        size = tf.where(enabled, learning_rate * correction / (1.0 - 0.9**count), 0.0)
        epsilon = tf.where(enabled, self._epsilon * correction, 1.0)
        on = tf.cast(enabled, tf.float32)
        mean_rate, square_rate, steps = 0.1 * on, 0.001 * on, []
        for gradient, mean, square in zip(
            packed, self.means, self.squares, strict=True
        ):
            gradient = tf.where(enabled, gradient, 0.0)
            m, v = mean.read_value(), square.read_value()
            m += mean_rate * (gradient - m)
            v += square_rate * (gradient * gradient - v)
            mean.assign(m, read_value=False)
            square.assign(v, read_value=False)
            steps.append(size * m / (tf.sqrt(v) + epsilon))
        for variable, step in zip(variables, self._packing.unpack(steps), strict=True):
            variable.assign_sub(step, read_value=False)


class Learner(tf.Module):
    """Takes gradient steps on a fixed set of variables, with all slots made up front.

    Attributes:
        follows_rate: False if the optimiser keeps a learning rate of its own.
        skipped: How many steps were not applied, because a gradient was not finite.
        skipped_in_a_row: How many of those came since the last applied step.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        optimizer: Any = None,
        max_gradient_norm: float | None = None,
        multipliers: Sequence[Multiplier] = (),
        multiplier_learning_rate: float = 0.0,
    ) -> None:
        """Prepares to train `variables`.

        Args:
            variables: The weights.
            optimizer: None for Adam; a Sonnet or Keras optimiser, which keeps its own
                learning rate; or a class or function that makes one from the keyword
                `learning_rate`, which then follows the rate given to `minimize`.
            max_gradient_norm: The limit on the norm of all the weights' gradients.
            multipliers: Trained by the same loss, with an Adam of their own.
            multiplier_learning_rate: That Adam's rate.
        """
        super().__init__()
        self._weights = list(variables)
        self._duals = [multiplier.log_value for multiplier in multipliers]
        self._dual_adam = Adam(self._duals, 1e-8)
        self._packing = Packing(self._weights)
        self._dual_rate = multiplier_learning_rate
        self._max_norm = max_gradient_norm
        self.skipped = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.skipped_in_a_row = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._rate: Any = None
        self._optimizer: Any
        if optimizer is None:
            self._optimizer = Adam(self._weights, 1e-6)
        else:
            self._adopt(optimizer)
        self.follows_rate = optimizer is None or self._rate is not None

    def _adopt(self, optimizer: Any) -> None:
        if isinstance(optimizer, type) or not _is_optimizer(optimizer):
            complaint = (
                "optimizer must be a Sonnet or Keras optimiser, or a function that "
                f"makes one from `learning_rate` alone; got {optimizer!r}"
            )
            try:
                made = optimizer(learning_rate=0.0)
            except TypeError as error:
                raise SestetError(f"{complaint} ({error}).") from error
            if not _is_optimizer(made):
                raise SestetError(f"{complaint}.")
            optimizer = made
            if not hasattr(optimizer.learning_rate, "assign"):
                optimizer.learning_rate = tf.Variable(0.0, trainable=False)
            self._rate = lambda value: optimizer.learning_rate.assign(value)
        self._optimizer = optimizer
        # Tracing a step, without running it, makes the optimiser's slots.
        tf.function(
            lambda: self._apply_foreign([tf.zeros_like(v) for v in self._weights])
        ).get_concrete_function()

    def _apply_foreign(self, gradients: Sequence[tf.Tensor]) -> None:
        if hasattr(self._optimizer, "apply_gradients"):
            self._optimizer.apply_gradients(zip(gradients, self._weights, strict=True))
        else:
            self._optimizer.apply(gradients, list(self._weights))

    def minimize(
        self,
        loss_function: Callable[[], tuple[tf.Tensor, Any]],
        learning_rate: float | tf.Tensor,
        reducer: Reducer,
    ) -> tuple[Metrics, Any]:
        """Steps on `loss, other = loss_function()`; returns metrics and `other`."""
        variables = [*self._weights, *self._duals]
        with tf.GradientTape() as tape:
            loss, other = loss_function()
        gradients = tape.gradient(
            loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO
        )
        count = len(self._weights)
        gradients, duals = reducer.mean(
            (
                self._packing.pack(
                    [tf.convert_to_tensor(g) for g in gradients[:count]]
                ),
                Packing(self._duals).pack(gradients[count:]),
            )
        )
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(g)) for g in gradients]))
        finite = tf.math.is_finite(tf.add_n([norm, *map(tf.reduce_sum, duals)]))
        if self._max_norm is not None:
            scale = self._max_norm / tf.maximum(norm, self._max_norm)
            gradients = [gradient * scale for gradient in gradients]

        learning_rate = tf.cast(learning_rate, tf.float32)
        if isinstance(self._optimizer, Adam):
            self._optimizer.apply(gradients, self._weights, learning_rate, finite)
        else:
            if self._rate:
                self._rate(learning_rate)
            gradients = self._packing.unpack(gradients)
            tf.cond(finite, lambda: self._apply_foreign(gradients), lambda: None)
        if duals:
            self._dual_adam.apply(duals, self._duals, self._dual_rate, finite)
            for dual in self._duals:
                dual.assign(tf.clip_by_value(dual, *Multiplier.LOG_LIMITS))
        failed = tf.cast(~finite, tf.int64)
        self.skipped.assign_add(failed)
        self.skipped_in_a_row.assign((self.skipped_in_a_row + 1) * failed)
        return {
            "loss": loss,
            "gradient_norm": norm,
            "skipped_fraction": tf.cast(failed, tf.float32),
        }, other


def _is_optimizer(candidate: Any) -> bool:
    return hasattr(candidate, "apply") or hasattr(candidate, "apply_gradients")
