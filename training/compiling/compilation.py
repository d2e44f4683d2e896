"""How a piece of work runs: eagerly, as a graph, or compiled with XLA."""

import contextlib
import enum
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.utils import seeds, specs
from sestet.utils.distribute import devices, replicas
from sestet.utils.errors import SestetError
from sestet.utils.tracing import graphs, runtime_constants

_ONE_THREAD = "SINGLE_THREADED_EXECUTOR"


class Mode(enum.Enum):
    EAGER = enum.auto()
    GRAPH = enum.auto()
    XLA = enum.auto()


class _Shared:
    """The compiled functions of this run and the previous one, by graph digest."""

    def __init__(self) -> None:
        self.earlier: dict[bytes, Any] = {}
        self.present: dict[bytes, Any] = {}

    def twin_of(self, concrete: Any) -> Any:
        key = graphs.digest(concrete.graph)
        return self.present.setdefault(key, self.earlier.get(key, concrete))


_shared: _Shared | None = None


def share_with_the_last_run() -> None:
    """Starts another run in this process, reusing the last run's XLA compilations.

    Where a graph equals one from the last run, the old compiled function is called with
    this run's variables and constants.
    """
    global _shared
    _shared = _shared or _Shared()
    _shared.earlier, _shared.present = _shared.present or _shared.earlier, {}


def learning_mode(mode: Mode, agent: Agent) -> Mode:
    """The mode for a loop of the agent's updates. XLA cannot compile all reducers."""
    if not agent.reducer.compiles or replicas.is_mirror(agent.steps):
        return Mode.GRAPH if mode is Mode.XLA else mode
    return loop_mode(mode, agent)


def loop_mode(mode: Mode, agent: Agent) -> Mode:
    """The mode for a loop that runs `agent`: `mode`, unless XLA would be slower.

    XLA's CPU loops run convolutions many times slower than a plain graph does.
    """
    slow = mode is Mode.XLA and devices.is_cpu(agent.steps.device) and _convolves(agent)
    return Mode.GRAPH if slow else mode


def _convolves(agent: Agent) -> bool:
    if (declared := agent.data_request.convolves) is not None:
        return declared

    def act() -> None:
        agent.act(
            specs.zeros(agent.observation_spec, 1),
            agent.initial_state(1),
            seeds.make_seed(0),
        )

    return graphs.convolves(
        tf.function(act, autograph=False).get_concrete_function().graph
    )


def flat_function(
    function: Callable[..., Sequence[tf.Tensor]],
    input_specs: Sequence[tf.TensorSpec],
    mode: Mode,
    calls_python: bool = False,
) -> Callable[..., Sequence[tf.Tensor]]:
    """Traces a function from tensors to a list of tensors, once.

    The result also takes arrays, and runs on the current device from any thread. With
    XLA on a CPU it is called as a single op, which skips argument binding, the main
    cost of a small `tf.function`. It respects `tf.config.run_functions_eagerly`.

    With `calls_python`, a plain graph on a CPU runs on the calling thread alone. On one
    of TensorFlow's threads, Python code that uses TensorFlow could deadlock.
    """
    device, traced = devices.current(), None
    is_only_device = len(devices.available()) == 1
    if mode is not Mode.EAGER and not tf.config.functions_run_eagerly():
        with runtime_constants.numbers_as_inputs():
            if mode is Mode.XLA and devices.is_cpu(device):
                traced = _compiled_op(function, input_specs)
            elif calls_python and devices.is_cpu(device) and is_only_device:
                traced = _single_op(_traced(function, input_specs, mode))
            else:
                traced = _traced(function, input_specs, mode)

    def call(*inputs: Any) -> Sequence[tf.Tensor]:
        if traced is None or tf.config.functions_run_eagerly():
            return function(*map(tf.convert_to_tensor, inputs))
        return traced(*inputs)

    if is_only_device:
        return call

    def placed(*inputs: Any) -> Sequence[tf.Tensor]:
        with tf.device(device):
            return call(*inputs)

    return placed


def _traced(
    function: Callable[..., Sequence[tf.Tensor]],
    input_specs: Sequence[tf.TensorSpec],
    mode: Mode,
) -> Callable[..., Sequence[tf.Tensor]]:
    traced = tf.function(function, jit_compile=mode is Mode.XLA, autograph=False)
    return traced.get_concrete_function(*input_specs)


def _compiled_op(
    function: Callable[..., Sequence[tf.Tensor]], input_specs: Sequence[tf.TensorSpec]
) -> Callable[..., Sequence[tf.Tensor]]:
    inner = tf.function(function, jit_compile=True, autograph=False)
    concrete = _traced(lambda *inputs: inner(*inputs), input_specs, Mode.GRAPH)
    return _single_op(concrete, _shared and _shared.twin_of(concrete))


def _single_op(concrete: Any, twin: Any = None) -> Callable[..., Sequence[tf.Tensor]]:
    """Calls a concrete function, or an equal `twin`, on the calling thread.

    A call of a tiny function takes half as long this way: 97 against 190 us.
    """
    captured, dtypes = concrete.captured_inputs, [x.dtype for x in concrete.outputs]
    function = concrete if twin is None else twin
    # The config also keeps loops and branches in the form that this executor can run.
    config = tf.compat.v1.ConfigProto(experimental={"executor_type": _ONE_THREAD})
    serialized = config.SerializeToString()

    def call(*inputs: Any) -> Sequence[tf.Tensor]:
        return tf.raw_ops.StatefulPartitionedCall(
            args=[*inputs, *captured],
            Tout=dtypes,
            f=function,
            config_proto=serialized,
            executor_type=_ONE_THREAD,
        )

    return call


@contextlib.contextmanager
def plain_errors(mode: Mode) -> Iterator[None]:
    """Turns a failure to compile into a message that says what to do."""
    try:
        yield
    except tf.errors.OpError as error:
        if mode is not Mode.XLA or not re.search("XLA|tf2xla", error.message):
            raise
        op = re.search(r"No registered '(\w+)' OpKernel", error.message)
        cause = f"the op {op[1]}" if op else error.message.strip().split("\n")[0][:300]
        raise SestetError(
            f"XLA cannot compile this agent and environment ({cause}). Set "
            "Trainer.xla=False, with --gin_param or as Trainer(..., xla=False)."
        ) from error
