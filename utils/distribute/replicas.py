"""Where code runs under a `tf.distribute.MirroredStrategy`, and on which variables."""

import concurrent.futures
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import sonnet as snt
import tensorflow as tf

from sestet.utils.errors import SestetError

_Result = TypeVar("_Result")


class Place(NamedTuple):
    """One of the devices that share an update."""

    number: int = 0
    total: int = 1


_ALONE = Place()
_PLACE = contextvars.ContextVar("sestet_replica", default=_ALONE)


def place() -> Place:
    """The device of the update that is running or being traced in this thread."""
    return _PLACE.get()


def of_this_replica() -> Place:
    """The current replica's `Place` inside `strategy.run`, even outside an update."""
    context = tf.distribute.get_replica_context()
    number = int(tf.get_static_value(context.replica_id_in_sync_group))
    return Place(number, context.num_replicas_in_sync)


@contextlib.contextmanager
def updating() -> Iterator[None]:
    """A context for one replica's update, in which `place` gives that replica."""
    token = _PLACE.set(of_this_replica())
    try:
        yield
    finally:
        _PLACE.reset(token)


def is_mirrored(strategy: Any) -> bool:
    # Sonnet's `Replicator` makes variables that do not support scatter updates.
    return isinstance(strategy, tf.distribute.MirroredStrategy) and not isinstance(
        strategy, snt.distribute.Replicator
    )


def refusal(strategy: Any) -> SestetError:
    return SestetError(
        f"Sestet cannot train under a {type(strategy).__name__}. It supports "
        "tf.distribute's MirroredStrategy, MultiWorkerMirroredStrategy and "
        "OneDeviceStrategy."
    )


def require_served_scope() -> None:
    """Raises an error in a strategy's scope where an agent cannot be built."""
    strategy = tf.distribute.get_strategy()
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        raise SestetError(
            "Build the agent outside the scope of a MultiWorkerMirroredStrategy, and "
            "give the strategy to Trainer."
        )
    single = isinstance(strategy, tf.distribute.OneDeviceStrategy)
    if tf.distribute.has_strategy() and not (single or is_mirrored(strategy)):
        raise refusal(strategy)


def is_mirror(variable: Any) -> bool:
    return isinstance(variable, tf.distribute.DistributedValues)


def first(variable: Any) -> Any:
    """A mirrored variable's copy on the first device; any other as it is."""
    if not is_mirror(variable):
        return variable
    return variable.distribute_strategy.experimental_local_results(variable)[0]


def copies_of(variable: Any) -> int:
    is_shared = is_mirror(variable)
    return variable.distribute_strategy.num_replicas_in_sync if is_shared else 1


def whole(variable: Any) -> Any:
    """In a strategy's scope, the mirrored variable that owns this copy, if any."""
    return tf.distribute.get_strategy().extended.value_container(variable)


def scope_of(variable: Any) -> contextlib.AbstractContextManager[Any]:
    """The scope in which more variables like this one are made."""
    if is_mirror(variable):
        return variable.distribute_strategy.scope()
    return contextlib.nullcontext()


def outside(function: Callable[[], _Result]) -> _Result:
    """Calls a function in the current graph, but outside any strategy's scope.

    It runs in another thread, which is the only way to leave a scope in TensorFlow.
    """
    if not tf.distribute.has_strategy():
        return function()
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def run() -> _Result:
        with graph.as_default() if graph else contextlib.nullcontext():
            return function()

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, run).result()
