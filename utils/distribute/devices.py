"""Which device work is placed on."""

import contextlib
import re
from typing import Any

import tensorflow as tf

from sestet.utils.errors import SestetError


def current() -> str:
    """The full name of the device that a new variable gets; "" in a `tf.Graph`."""
    with tf.init_scope():
        return tf.identity(0.0).device


def is_cpu(device: str) -> bool:
    return short_name(device).startswith("CPU")


def short_name(device: str) -> str:
    """A device's type and index, such as "GPU:0"."""
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type or 'CPU'}:{spec.device_index or 0}"


def available() -> list[str]:
    """The short names of this process's devices, the CPUs first."""
    return sorted({short_name(x.name) for x in tf.config.list_logical_devices()})


def find(name: Any) -> str:
    """The short name of the device that a user gave, such as "gpu" or "/CPU:1"."""
    match = isinstance(name, str) and re.search(r"([a-zA-Z]+)(?::(\d+))?$", name)
    found = match and f"{match[1].upper()}:{int(match[2] or 0)}"
    if not found or found not in available():
        raise SestetError(
            f"There is no device {name!r}. TensorFlow sees {', '.join(available())}."
        )
    return found


def requested() -> str | None:
    """The device of the caller's `tf.device` scope, if there are several devices."""
    context = tf.distribute.get_replica_context()
    if context is None or len(available()) == 1:
        return None
    # No other public API tells `tf.device("GPU:0")` from no scope at all.
    logger, hush = tf.get_logger(), lambda _: False
    logger.addFilter(hush)
    try:
        (name,) = context.devices
    finally:
        logger.removeFilter(hush)
    return short_name(name) if tf.DeviceSpec.from_string(name).device_type else None


def default(heavy: bool) -> str:
    """A GPU for heavy work, if there is one. Small networks are faster on a CPU."""
    return "GPU:0" if heavy and "GPU:0" in available() else "CPU:0"


def scope(device: str | None) -> contextlib.AbstractContextManager[Any]:
    """`tf.device(device)`; a no-op with no `device`, or if there is only one."""
    if not device or len(available()) == 1:
        return contextlib.nullcontext()
    return tf.device(device)


def share_gpus(worker: int | None, device: str | None = None) -> None:
    """Turns on GPU memory growth, and limits a worker to its own GPU.

    Args:
        worker: This process's index among the machine's workers, or None.
        device: The device to train on. A CPU hides all GPUs.
    """
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return
    if device and "CPU" in device.upper():
        gpus = []
    elif worker is not None:
        gpus = [gpus[worker % len(gpus)]]
    with contextlib.suppress(RuntimeError):  # Too late: the GPUs are already in use.
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


def free_bytes(device: str) -> int:
    """How many more bytes TensorFlow can allocate on a GPU."""
    name = short_name(device)
    # Only a session reports the allocator's limit.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        found = [x for x in session.list_devices() if short_name(x.name) == name]
    used = tf.config.experimental.get_memory_info(name)["current"]
    return found[0].memory_limit_bytes - used
