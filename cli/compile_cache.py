"""Keeps what XLA compiles on disk, for later commands. It imports no TensorFlow.

TensorFlow takes an entry only for the very program that it was compiled from. All else
that decides the machine code goes into the name of the entry.
"""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import pathlib
import re
import shutil

_FLAG = "--tf_xla_persistent_cache"
_MOST_ENTRIES = 100
_LEAST_ROOM = 2**30  # Bytes. TensorFlow fails if it cannot write an entry.


def _circumstances() -> str:
    """A digest of the processor, of TensorFlow's installation, and of XLA's options."""
    processor = pathlib.Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    package = importlib.util.find_spec("tensorflow")
    installed = os.stat(package.origin if package and package.origin else "")
    facts = (
        re.findall(r"^(?:model|flags|Features|CPU part).*", processor, re.M),
        (installed.st_ino, installed.st_ctime_ns, len(os.sched_getaffinity(0))),
        [os.environ.get(x) for x in ("XLA_FLAGS", "TF_XLA_FLAGS")],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _folder() -> pathlib.Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return pathlib.Path(root, "sestet")


def turn_on() -> None:
    """On Linux, if the folder can be written, and the user has made no other choice."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if _FLAG in flags:
        return
    folder = _folder()
    with contextlib.suppress(OSError, importlib.metadata.PackageNotFoundError):
        # Older releases print errors at each hit. TensorFlow's package has several
        # names, and tf-keras has its version.
        release = importlib.metadata.version("tf-keras").split(".")[:2]
        if tuple(map(int, release)) < (2, 22):
            return
        prefix = _circumstances()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for entry in sorted(folder.glob("*.pb"), key=os.path.getatime)[:-_MOST_ENTRIES]:
            entry.unlink()
        has_room = shutil.disk_usage(folder).free > _LEAST_ROOM
        if has_room and os.access(folder, os.W_OK) and folder.is_absolute():
            quoted = re.sub(r'["\\]', r"\\\g<0>", str(folder))
            os.environ["TF_XLA_FLAGS"] = (
                f'{flags} {_FLAG}_directory="{quoted}" {_FLAG}_prefix={prefix} '
                f"{_FLAG}_device_types=CPU"
            )


def drop_damaged() -> bool:
    """Removes the entries that a crash has cut short, and says if there were any.

    TensorFlow fails on such an entry, with a message that does not name it.
    """
    from google.protobuf import empty_pb2, message

    found = False
    for entry in _folder().glob("*.pb"):
        with contextlib.suppress(OSError):
            with contextlib.suppress(message.DecodeError):
                if empty_pb2.Empty().ParseFromString(entry.read_bytes()):
                    continue
            entry.unlink()
            found = True
    return found
