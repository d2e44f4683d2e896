"""Calling Python from a graph, even from inside a loop that XLA has compiled."""

import contextlib
import functools
import itertools
import queue
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils.distribute import devices, replicas
from sestet.utils.tracing import xla_ffi
from sestet.utils.tracing.xla_ffi import Later

# A function of (inputs, outputs), which reads the inputs and fills the outputs. It must
# not keep either list's arrays unless it returns a `Later`. Any other result is
# ignored.
HostFunction = Callable[[list[np.ndarray], list[np.ndarray]], Any]

_SITES = 2**32  # A call's tag is its channel's number * _SITES + its site's number.
_FAILURE = "Host call on channel {} failed"
_MOST_VIEWS = 1024

_channels: "weakref.WeakValueDictionary[int, Channel]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Site:
    """One place in a graph that calls a function."""

    def __init__(
        self, function: HostFunction, specs: Sequence[tf.TensorSpec], inputs: int
    ) -> None:
        self.function, self._specs, self._inputs = function, specs, inputs
        self._views: dict[tuple[int, ...], tuple[Any, Any]] = {}

    def on_arrays(self, arrays: list[np.ndarray]) -> None:
        _wait(self.function(arrays[: self._inputs], arrays[self._inputs :]))

    def on_addresses(self, addresses: tuple[int, ...]) -> Later | None:
        # A loop reuses its buffers, so cache the NumPy views of them.
        views = self._views.get(addresses)
        if views is None:
            if len(self._views) == _MOST_VIEWS:
                self._views.clear()
            arrays = list(map(xla_ffi.view, addresses, self._specs))
            views = arrays[: self._inputs], arrays[self._inputs :]
            self._views[addresses] = views
        result = self.function(*views)
        return result if isinstance(result, Later) else None


def _wait(result: Any) -> None:
    if isinstance(result, Later):
        finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        result.start(lambda: finished.put(None))
        finished.get()


class Channel:
    """Calls Python functions from graphs, one at a time and in program order.

    The functions run on TensorFlow's threads. Keep the channel for as long as any graph
    that calls through it, and run such graphs under `original_errors`.

    Attributes:
        compiles: Whether XLA can compile its calls. If not, they need a plain graph.
            By default they compile on a CPU, where that is available.
        error: What a function last raised, until `original_errors` raises it.
    """

    def __init__(self, compiles: bool | None = None) -> None:
        if compiles is None:
            compiles = devices.is_cpu(devices.current()) and is_available()
        self.compiles = compiles
        self.error: BaseException | None = None
        self._sites: list[_Site] = []
        self._number = next(_numbers)
        _channels[self._number] = self
        # Each call reads and writes this variable, which orders the calls. It also
        # keeps the channel's number out of the compiled program, so that a cached
        # program works in any run.
        first_tag = self._number * _SITES
        with tf.init_scope():
            self._turn = replicas.outside(
                lambda: tf.Variable(first_tag, trainable=False, dtype=tf.int64)
            )

    def call(
        self,
        function: HostFunction,
        inputs: Sequence[tf.Tensor],
        output_specs: Sequence[tf.TensorSpec],
    ) -> list[tf.Tensor]:
        """The outputs that `function(inputs, outputs)` fills. Shapes must be static."""
        if tf.executing_eagerly():
            outputs = _empty(output_specs)
            _wait(function([np.asarray(x) for x in inputs], outputs))
            return [tf.constant(x) for x in outputs]
        inputs = [tf.stop_gradient(x) for x in inputs]
        specs = [*(tf.TensorSpec(x.shape, x.dtype) for x in inputs), *output_specs]
        site = len(self._sites)
        self._sites.append(_Site(function, specs, len(inputs)))
        op = _compiled_op if self.compiles else _plain_op
        tag, *results = op([self._turn + site, *inputs], [xla_ffi.TAG, *output_specs])
        self._turn.assign(tag - site, read_value=False)
        return [tf.stop_gradient(x) for x in results]


def _handle(tag: int, buffers: Any, run: Any = _Site.on_addresses) -> Any:
    """Runs the call with this tag. Returns None, a `Later` or an error message."""
    number, site = divmod(tag, _SITES)
    channel = _channels.get(number)
    if channel is None:
        return "A graph has outlived the channel of its host calls."
    try:
        return run(channel._sites[site], buffers)
    except BaseException as error:
        channel.error = error
        return f"{_FAILURE.format(number)}: {type(error).__name__}"


def _empty(specs: Sequence[tf.TensorSpec]) -> list[np.ndarray]:
    return [np.empty(spec.shape, spec.dtype.as_numpy_dtype) for spec in specs]


def _compiled_op(inputs: list[tf.Tensor], specs: list[tf.TensorSpec]) -> Sequence[Any]:
    # XLA inlines this in a compiled function, and compiles it alone in a plain graph.
    op = tf.function(
        lambda x: xla_ffi.call(x, specs), autograph=False, jit_compile=True
    )
    return op.get_concrete_function(inputs)(inputs)


def _plain_op(inputs: list[tf.Tensor], specs: list[tf.TensorSpec]) -> Sequence[Any]:
    def run(tag: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        outputs = _empty(specs[1:])
        buffers = [*map(np.asarray, arrays), *outputs]
        message = _handle(int(tag), buffers, _Site.on_arrays)
        if message:
            raise tf.errors.AbortedError(None, None, message)
        return [tag, *outputs]

    results = tf.nest.flatten(tf.numpy_function(run, inputs, [x.dtype for x in specs]))
    return list(map(tf.ensure_shape, results, (spec.shape for spec in specs)))


@functools.cache
def is_available() -> bool:
    """Whether XLA can call Python on this machine's CPU; tested by a real call."""
    if not xla_ffi.register(_handle):
        return False

    def double(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Later:
        outputs[0][...] = 2 * inputs[0]
        return Later(lambda finish: finish())

    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    with tf.init_scope(), tf.device("CPU"):
        if not tf.executing_eagerly():  # In a TF1 graph, the test would need a session.
            return False
        channel, spec = Channel(compiles=True), tf.TensorSpec(values.shape)
        test = tf.function(lambda x: channel.call(double, [x], [spec]), autograph=False)
        try:
            (result,) = test.get_concrete_function(spec)(tf.constant(values))
        except (tf.errors.OpError, ImportError, TypeError, ValueError):
            return False
        return np.array_equal(result, 2 * values)


@contextlib.contextmanager
def original_errors() -> Iterator[None]:
    """Raises a host function's own error in place of TensorFlow's report of it.

    Such an error stops a graph midway, which leaves its variables undefined. If they
    must stay valid after a failure, the function should return a flag instead.
    """
    try:
        yield
    except tf.errors.OpError as report:
        found = re.search(_FAILURE.format(r"(\d+)"), report.message)
        channel = _channels.get(int(found[1])) if found else None
        if channel is None or channel.error is None:
            raise
        error, channel.error = channel.error, None
        raise error from error.__cause__
