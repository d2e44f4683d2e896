"""XLA's C interface for foreign functions, by which compiled code calls Python.

This is the only module that uses it, or any private name of TensorFlow. The structures
are those of `xla/ffi/api/c_api.h`, which ships in TensorFlow's include folder.
"""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_VERSION = 0, 4  # The struct layouts below hold only for this version.
_NAME = b"sestet_host_call"
_METADATA_REQUEST, _ABORTED = 1, 10
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_FUNCTION = ctypes.CFUNCTYPE(_POINTER, _POINTER)


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_HEAD = {"size": ctypes.c_size_t, "extension": _POINTER}
_Version = _struct(**_HEAD, major=_INT, minor=_INT)
_Api = _struct(
    **_HEAD,
    version=_Version,
    internal=_POINTER,
    create_error=_POINTER,
    describe_error=_POINTER,
    destroy_error=_POINTER,
    register=_POINTER,
    unused=_POINTER * 9,
    create_future=_FUNCTION,
    complete_future=_FUNCTION,
)
_Future = _struct(**_HEAD, future=_POINTER)
_Text = _struct(start=ctypes.c_char_p, length=ctypes.c_size_t)
_Registration = _struct(
    **_HEAD,
    name=_Text,
    platform=_Text,
    earlier_stages=_POINTER * 3,
    execute=_FUNCTION,
    record=_POINTER,
    traits=ctypes.c_uint32,
)
_Extension = _struct(size=ctypes.c_size_t, type=_INT, next=_POINTER, metadata=_POINTER)
_Metadata = _struct(
    size=ctypes.c_size_t, version=_Version, traits=ctypes.c_uint32, state=ctypes.c_int64
)
_Error = _struct(**_HEAD, message=ctypes.c_char_p, code=_INT)
_Buffer = _struct(**_HEAD, dtype=_INT, data=_POINTER)
_Buffers = _struct(
    **_HEAD,
    count=ctypes.c_int64,
    types=_POINTER,
    items=ctypes.POINTER(ctypes.POINTER(_Buffer)),
)
_Frame = _struct(
    **_HEAD,
    api=_POINTER,
    context=_POINTER,
    stage=_INT,
    inputs=_Buffers,
    outputs=_Buffers,
    attributes=_POINTER * 6,
    future=_POINTER,
)

# Reading a field through a ctypes structure costs ten times as much as indexing memory.
# These are the offsets, in 8-byte words, of the fields that every call reads.
_EXTENSION, _DATA = _Frame.extension.offset // 8, _Buffer.data.offset // 8
_COUNT, _ITEMS = _Buffers.count.offset // 8, _Buffers.items.offset // 8
_INPUTS, _OUTPUTS = _Frame.inputs.offset // 8, _Frame.outputs.offset // 8
_FUTURE = _Frame.future.offset // 8

TAG = tf.TensorSpec([], tf.int64)
"""The first input of each `call`, which comes back as its first output."""

# Keeps the handlers alive, since XLA stores only their addresses.
_registered: list[Any] = []


class Later(NamedTuple):
    """The result of a call whose outputs another thread will fill.

    Waiting for that thread would block an XLA thread, which it may itself need.

    Attributes:
        start: Takes a callback, which must be called once the outputs are filled. The
            compiled program may continue inside the callback, and make further host
            calls there. On the main thread, no signal handler may raise an error
            meanwhile.
    """

    start: Callable[[Callable[[], Any]], Any]


class _ThreadState(threading.local):
    """Keeps an XLA thread's Python thread state alive from one call to the next.

    Otherwise ctypes makes and frees that state in each call, with all thread-locals.
    """

    def __init__(self) -> None:
        ctypes.pythonapi.PyGILState_Ensure()

    def keep(self) -> None:
        """The first use of an attribute on each thread runs `__init__` there."""


def _promises(api: Any) -> Callable[[], tuple[int, Callable[[], None]]]:
    """Returns a function that makes an XLA future and a callback to complete it."""
    create, complete = api.create_future, api.complete_future
    libm = ctypes.PyDLL("libm.so.6")
    get_mode, set_mode, mode_type = libm.fegetenv, libm.fesetenv, ctypes.c_char * 128

    def promise() -> tuple[int, Callable[[], None]]:
        future, theirs, own = _Future(ctypes.sizeof(_Future)), mode_type(), mode_type()
        create(ctypes.byref(future))
        get_mode(theirs)

        def finish() -> None:
            # The program may continue on this thread, so use XLA's floating-point mode,
            # which flushes denormal numbers to zero.
            get_mode(own)
            set_mode(theirs)
            complete(ctypes.byref(future))
            set_mode(own)

        return future.future, finish

    return promise


def register(handler: Callable[[int, tuple[int, ...]], Later | str | None]) -> bool:
    """Makes every `call` run `handler`. Returns False if this TensorFlow cannot.

    The handler gets the tag, and the addresses of the other inputs and outputs. To stop
    the program, it returns an error message. Only one can be registered in a process.
    """
    if sys.platform != "linux" or ctypes.sizeof(_POINTER) != 8:
        return False
    try:
        path = os.path.join(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")
        get_api = ctypes.CDLL(path).XLA_FFI_GetApi
    except (OSError, AttributeError):
        return False
    get_api.restype = ctypes.POINTER(_Api)
    api = get_api().contents
    if (api.version.major, api.version.minor) != _VERSION:
        return False
    memory = (ctypes.c_char * 2**62).from_address(0)
    words, thread_state = memoryview(memory).cast("B").cast("Q"), _ThreadState()
    promise = _promises(api)

    def addresses(buffers: int) -> list[int]:
        first = words[buffers + _ITEMS] >> 3
        items = words[first : first + words[buffers + _COUNT]]
        return [words[(item >> 3) + _DATA] for item in items]

    def execute(address: int) -> int | None:
        frame = address >> 3
        if words[frame + _EXTENSION]:
            extension = _Extension.from_address(words[frame + _EXTENSION])
            if extension.type == _METADATA_REQUEST:
                metadata = _Metadata.from_address(extension.metadata)
                metadata.version, metadata.traits, metadata.state = api.version, 0, 0
                return None
        thread_state.keep()
        inputs, outputs = addresses(frame + _INPUTS), addresses(frame + _OUTPUTS)
        tag = words[outputs[0] >> 3] = words[inputs[0] >> 3]
        result = handler(tag, (*inputs[1:], *outputs[1:]))
        if result is None:
            return None
        if isinstance(result, Later):
            words[frame + _FUTURE], finish = promise()
            result.start(finish)
            return None
        error = _Error(ctypes.sizeof(_Error), None, result.encode(), _ABORTED)
        return _FUNCTION(api.create_error)(ctypes.addressof(error))

    registration = _Registration(
        size=ctypes.sizeof(_Registration),
        name=_Text(_NAME, len(_NAME)),
        platform=_Text(b"Host", 4),
        execute=_FUNCTION(execute),
    )
    _registered.append(registration)
    return not _FUNCTION(api.register)(ctypes.addressof(registration))


def view(address: int | None, spec: tf.TensorSpec) -> np.ndarray:
    """The array at an address that a handler was given, without a copy."""
    size, dtype = math.prod(spec.shape), spec.dtype.as_numpy_dtype
    if not (address and size):
        return np.empty(spec.shape, dtype)
    memory = (ctypes.c_char * (size * spec.dtype.size)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(spec.shape)


def _mlir_type(spec: tf.TensorSpec | tf.Tensor) -> str:
    dtype = spec.dtype
    kind = "f" if dtype.is_floating else "ui" if dtype.is_unsigned else "i"
    element = {tf.bool: "i1", tf.bfloat16: "bf16"}.get(dtype, f"{kind}{8 * dtype.size}")
    return f"tensor<{''.join(f'{size}x' for size in spec.shape)}{element}>"


def call(
    inputs: Sequence[tf.Tensor], output_specs: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """The op that runs the registered handler, for a function that XLA compiles."""
    from tensorflow.compiler.tf2xla.python import xla

    names = [f"%in{i}" for i in range(len(inputs))]
    results = ", ".join(f"%out#{i}" for i in range(len(output_specs)))
    taken = list(map(_mlir_type, inputs))
    given = ", ".join(map(_mlir_type, output_specs))
    parameters = ", ".join(map(": ".join, zip(names, taken, strict=True)))
    module = f"""
      module @host_call {{
        func.func public @main({parameters}) -> ({given}) {{
          %out:{len(output_specs)} = stablehlo.custom_call
            @{_NAME.decode()}({", ".join(names)})
            {{api_version = 4 : i32, backend_config = {{}}, has_side_effect = true}}
            : ({", ".join(taken)}) -> ({given})
          return {results} : {given}
        }}
      }}"""
    return list(
        xla.call_module(
            list(inputs),
            version=9,
            module=module,
            platforms=["CPU"],
            Sout=[spec.shape for spec in output_specs],
            Tout=[spec.dtype for spec in output_specs],
        )
    )
