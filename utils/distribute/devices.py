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
    """Such as "GPU:0"."""
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type or 'CPU'}:{spec.device_index or 0}"


def available() -> list[str]:
    """The short names of this process's devices, the CPUs first."""
    return sorted({short_name(x.name) for x in tf.config.list_logical_devices()})


def find(name: Any) -> str:
    """The short name of the device that a user means, as by "gpu" or "/CPU:1"."""
    match = isinstance(name, str) and re.search(r"([a-zA-Z]+)(?::(\d+))?$", name)
    found = match and f"{match[1].upper()}:{int(match[2] or 0)}"
    if not found or found not in available():
        raise SestetError(
            f"There is no device {name!r}. TensorFlow sees {', '.join(available())}."
        )
    return found


def requested() -> str | None:
    """The device of the caller's `tf.device`, if there is one to choose."""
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
    """`tf.device`, if there is a device to name and another beside it."""
    if not device or len(available()) == 1:
        return contextlib.nullcontext()
    return tf.device(device)


def share_gpus(worker: int | None, device: str | None = None) -> None:
    """Has this process take GPU memory as needed; a worker, of its own GPU alone.

    Args:
        worker: Its place among this machine's workers, if it is one.
        device: What it was told to train on.
    """
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return
    if device and "CPU" in device.upper():
        gpus = []
    elif worker is not None:
        gpus = [gpus[worker % len(gpus)]]
    with contextlib.suppress(RuntimeError):  # A program has begun to use them.
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


def free_bytes(device: str) -> int:
    """What TensorFlow may still take of a GPU's memory."""
    name = short_name(device)
    # Only a session tells how much the allocator is allowed.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        found = [x for x in session.list_devices() if short_name(x.name) == name]
    used = tf.config.experimental.get_memory_info(name)["current"]
    return found[0].memory_limit_bytes - used
