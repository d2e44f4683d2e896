"""One update on all the devices of a `tf.distribute.MirroredStrategy`.

Each device is a worker: it has its own copy of every variable, and applies the same
mean gradient to it.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.utils import nests
from sestet.utils.distribute import replicas
from sestet.utils.distribute.reduction import Reducer, mean_by_one_message
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

_GROUP_KEYS = itertools.count(0x5E57_0000)  # Far from TensorFlow's own keys.


class ReplicaReducer(Reducer):
    """Averages over the devices during an update; otherwise acts as one worker."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._devices, self._key = strategy.extended.worker_devices, next(_GROUP_KEYS)
        # An ordering token: each device's all-reduces run in the order that they use
        # it.
        self._turn = tf.Variable(0.0, trainable=False)

    @property
    def workers(self) -> int:  # type: ignore[override]
        return replicas.place().total

    @property
    def index(self) -> int:  # type: ignore[override]
        return replicas.place().number

    def mean(self, values: Nest) -> Nest:
        return mean_by_one_message(values, self._sum, self.workers)

    def _sum(self, message: tf.Tensor) -> tf.Tensor:
        if tf.executing_eagerly():
            return tf.distribute.get_replica_context().all_reduce("SUM", message)

        # The strategy's own all-reduce cannot run inside a loop. A collective op can,
        # but it finds its peers in other loops only if it is in a function of its own.
        @tf.function(autograph=False, experimental_attributes={"_noinline": True})
        def all_reduce(message: tf.Tensor) -> tf.Tensor:
            with tf.device(self._devices[self.index]):
                return tf.raw_ops.CollectiveReduceV2(
                    input=message,
                    group_size=self.workers,
                    group_key=self._key,
                    instance_key=2 * tf.size(message) + (message.dtype == tf.float64),
                    ordering_token=[self._turn.handle],
                    merge_op="Add",
                    final_op="Id",
                )

        with tf.device(self._devices[self.index]):
            return tf.ensure_shape(all_reduce(message), message.shape)


def mirrored(
    update: Callable[..., Any], strategy: tf.distribute.Strategy
) -> Callable[..., Any]:
    """Wraps `update` for `strategy.run`. Called directly, it splits the batch."""

    @functools.wraps(update)
    @tf.autograph.experimental.do_not_convert
    def on_replicas(*args: Any, **kwargs: Any) -> Any:
        context = tf.distribute.get_replica_context()
        if context is None or context.strategy is not strategy:
            return _spread(on_replicas, strategy, *args, **kwargs)
        try:
            context.merge_call(lambda _: None)
        except RuntimeError as error:  # The replicas cannot synchronise here.
            raise SestetError(
                "Under a MirroredStrategy, put strategy.run(agent.update) inside your "
                "tf.function or loop, and not the other way round."
            ) from error
        with replicas.updating():
            return update(*args, **kwargs)

    return on_replicas


def _spread(
    update: Callable[..., Any],
    strategy: tf.distribute.Strategy,
    batch: Nest,
    state: Nest,
    seed: Any,
    weights: Any = None,
    *more: Any,
    **named: Any,
) -> Any:
    """Splits the batch axis among the devices. Further arguments are [T, B] too."""
    count = strategy.num_replicas_in_sync
    columns = nests.shape_of(tf.convert_to_tensor(batch.reward))[1]
    if isinstance(columns, int) and columns % count:
        raise SestetError(
            f"A batch of {columns} cannot be shared by {count} devices. Make num_envs, "
            "or ReplaySettings.batch_size if the agent has a replay buffer, a multiple "
            f"of {count}."
        )
    results: list[Any] = [None] * count

    @tf.autograph.experimental.do_not_convert
    def one() -> None:
        number = replicas.of_this_replica().number

        def part(axis: int, nest: Nest) -> Nest:
            return tf.nest.map_structure(
                lambda x: x if x is None else tf.split(x, count, axis)[number], nest
            )

        own, others, by_name = part(1, (batch, more, named))
        start, factors = part(0, (state, weights))
        results[number] = update(own, start, seed, factors, *others, **by_name)

    def joined(*parts: Any) -> Any:
        if parts[0] is None:
            return None
        stack = tf.stack(parts)
        if stack.shape.rank == 1:
            return tf.reduce_mean(stack, 0) if stack.dtype.is_numeric else parts[0]
        return tf.concat(parts, 0)

    strategy.run(one)
    return tf.nest.map_structure(joined, *results)
