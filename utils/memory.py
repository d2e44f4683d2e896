"""How much memory is left."""

import contextlib
import math
import os
import pathlib
import re

from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError


def available_bytes() -> float:
    """The bytes that can still be allocated on the current device, if known."""
    device = devices.current()
    if not devices.is_cpu(device):
        return devices.free_bytes(device)
    limits = [math.inf]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path, pattern, unit in (
        ("/proc/meminfo", r"MemAvailable:\s*(\d+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
    ):
        with contextlib.suppress(OSError):
            limits += [
                int(n) * unit
                for n in re.findall(pattern, pathlib.Path(path).read_text())
            ]
    return min(limits)


def require(size: float, what: str, advice: str) -> None:
    """Raises an error unless `size` bytes are available."""
    available = available_bytes()
    if size > available:
        raise SestetError(
            f"{what} needs {size / 2**30:,.1f} GiB, and {available / 2**30:.1f} GiB "
            f"are available. {advice}"
        )
