"""Collective operations of data-parallel workers, and a `tf.distribute` reducer."""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.utils.distribute import replicas
from sestet.utils.distribute.reduction import Reducer, mean_by_one_message
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import host_call

_ABOUT_THE_CLUSTER = re.compile("collective|coordination|heartbeat|grpc", re.I)


class LostWorkerError(SestetError):
    """Another worker has ended, or cannot be reached."""

    def __str__(self) -> str:
        return (
            "Another worker has stopped or cannot be reached. Start all the workers "
            "again, with the same command, to resume from the last checkpoint."
        )


class StrategyReducer(Reducer):
    """Averages over a strategy's workers, with one all-reduce for each call.

    Variables stay plain and local: each worker applies the same mean gradient.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        if len(strategy.extended.worker_devices) > 1:
            raise SestetError(
                "Each worker trains on one device, and this one sees "
                f"{len(strategy.extended.worker_devices)}. Start a worker for each "
                "GPU, and choose its GPU with CUDA_VISIBLE_DEVICES."
            )
        self._strategy = strategy
        self.workers = strategy.num_replicas_in_sync
        self._traced: dict[tf.TensorSpec, Any] = {}
        own_index = tf.function(lambda: strategy.run(_replica), autograph=False)
        self.index = int(own_index())

    def _sum(self, message: tf.Tensor) -> tf.Tensor:
        return self._strategy.run(_all_reduce, (message,))

    def _traced_sum(self, message: tf.Tensor) -> tf.Tensor:
        """`_sum` for eager callers, since a strategy that is run eagerly is slow."""
        if (spec := tf.TensorSpec(message.shape, message.dtype)) not in self._traced:
            function = tf.function(self._sum, autograph=False)
            self._traced[spec] = function.get_concrete_function(spec)
        return self._traced[spec](message)

    def mean(self, values: Nest) -> Nest:
        # In a graph, each call site needs its own all-reduce, since two may run at
        # once.
        add_up = self._traced_sum if tf.executing_eagerly() else self._sum
        return mean_by_one_message(values, add_up, self.workers)


def adopt(agent: Agent, strategy: Any) -> None:
    """Sets an agent up to train under `Trainer.strategy`, or raises an error."""
    own = agent.steps.distribute_strategy if replicas.is_mirror(agent.steps) else None
    if own is not None and not replicas.is_mirrored(own):
        with own.scope():
            replicas.require_served_scope()
    if strategy is None or strategy is own:
        return
    if own is not None or replicas.is_mirrored(strategy):
        raise SestetError(
            "Trainer.strategy is not the strategy in whose scope the agent was built. "
            "For a MirroredStrategy, build the agent under `with strategy.scope():`."
        )
    if isinstance(strategy, Reducer):  # From `sestet train --workers`.
        agent.reducer = strategy
    elif isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        agent.reducer = StrategyReducer(strategy)
    elif not isinstance(strategy, tf.distribute.OneDeviceStrategy) and (
        strategy is not replicas.outside(tf.distribute.get_strategy)
    ):
        raise replicas.refusal(strategy)


def _replica() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def _all_reduce(message: tf.Tensor) -> tf.Tensor:
    # The strategy needs a tensor with a device, and tensors in a loop body have none.
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(message))


@contextlib.contextmanager
def plain_errors(reducer: Reducer) -> Iterator[None]:
    """Turns the failure of an all-reduce into a message that says what to do."""
    try:
        with host_call.original_errors():
            yield
    except tf.errors.OpError as error:
        if reducer.workers == 1 or not _ABOUT_THE_CLUSTER.search(error.message):
            raise
        raise LostWorkerError from error


def gather(reducer: Reducer, values: Sequence[float]) -> np.ndarray:
    """[workers, len(values)]: every worker's values. All workers must call it."""
    rows = np.zeros([reducer.workers, len(values)])
    rows[reducer.index] = values
    if reducer.workers == 1:
        return rows
    return reducer.mean(tf.constant(rows * reducer.workers)).numpy()


def from_chief(reducer: Reducer, value: Any) -> Any:
    """The chief's JSON `value`, on every worker. All workers must call it."""
    own = json.dumps(value).encode()
    size = round(gather(reducer, [len(own)])[0, 0])
    codes = gather(reducer, list(own[:size].ljust(size)))[0]
    return json.loads(np.rint(codes).astype(np.uint8).tobytes())


def require_agreement(reducer: Reducer, settings: dict[str, Any]) -> None:
    """Raises an error on every worker, unless all have the same JSON `settings`."""

    def differences(values: list[Any]) -> np.ndarray:
        sums = [zlib.crc32(json.dumps(x, sort_keys=True).encode()) for x in values]
        return np.ptp(gather(reducer, sums), axis=0) > 0

    names = sorted(settings)
    culprit = "agent or environment"
    if not differences([names])[0]:
        different = differences([settings[name] for name in names])
        if not different.any():
            return
        culprit = names[different.argmax()]
    raise SestetError(
        f"The workers differ in their {culprit}. Give them all the same command and "
        "the same gin files."
    )
