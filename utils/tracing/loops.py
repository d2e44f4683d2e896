"""A graph loop that adds up the metrics of its body."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

Metrics = dict[str, tf.Tensor]

# A loop's variables need their shapes before its body is traced. The sums travel in
# one vector of this size, so that the body is traced only once.
MOST_METRICS = 64


class LoopResult(NamedTuple):
    """The last carry, the float64 sum of each scalar metric, and the steps run."""

    carry: Nest
    sums: Metrics
    count: tf.Tensor

    def means(self) -> Metrics:
        """Each metric's mean over the steps."""
        count = tf.cast(tf.maximum(self.count, 1), tf.float64)
        return {k: tf.cast(total / count, tf.float32) for k, total in self.sums.items()}


def accumulate(
    body: Callable[[tf.Tensor, Nest], tuple[Nest, Mapping[str, tf.Tensor]]],
    count: Any,
    carry: Nest = (),
    stop: Callable[[Nest], tf.Tensor] | None = None,
    most_metrics: int = MOST_METRICS,
) -> LoopResult:
    """Runs `carry, metrics = body(i, carry)` `count` times, or until `stop(carry)`."""
    names: list[str] = []

    def goes_on(i: tf.Tensor, carry: Nest, _: tf.Tensor) -> tf.Tensor:
        return i < count if stop is None else (i < count) & ~stop(carry)

    def step(i: tf.Tensor, carry: Nest, sums: tf.Tensor) -> tuple[Any, ...]:
        carry, metrics = body(i, carry)
        values = {name: tf.convert_to_tensor(value) for name, value in metrics.items()}
        names[:] = sorted(name for name in values if values[name].shape.rank == 0)
        if len(names) > most_metrics:
            raise SestetError(f"An update may return at most {most_metrics} metrics.")
        row = [tf.cast(values[name], tf.float64) for name in names]
        row = tf.convert_to_tensor(row, tf.float64)
        return i + 1, carry, sums + tf.pad(row, [[0, most_metrics - len(names)]])

    start = (tf.constant(0), carry, tf.zeros([most_metrics], tf.float64))
    steps, carry, sums = tf.while_loop(goes_on, step, start, parallel_iterations=1)
    return LoopResult(carry, dict(zip(names, tf.unstack(sums), strict=False)), steps)
