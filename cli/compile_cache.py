"""A disk cache of XLA's compilations, shared by commands. It imports no TensorFlow.

TensorFlow uses an entry only for the exact program that it was compiled from.
Everything else that affects the machine code goes into the entry's name. TensorFlow
runs an entry's code unchecked, so the folder must be private, and each entry has a
checksum.
"""

import atexit
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import pathlib
import re
import shutil
import stat
import zlib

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


def _is_private(folder: pathlib.Path) -> bool:
    """Whether no other user can open the folder, or put another in its place."""
    own, user = folder.stat(), os.geteuid()
    return (own.st_uid, own.st_mode & 0o777) == (user, 0o700) and all(
        above.st_uid in (0, user)
        and (above.st_mode & stat.S_ISVTX or not above.st_mode & 0o022)
        for above in map(os.stat, folder.parents)
    )


def _checksum(entry: pathlib.Path) -> bytes:
    # Keep the access time, which says when TensorFlow last used the entry.
    with open(os.open(entry, os.O_RDONLY | os.O_NOATIME), "rb") as file:
        return zlib.crc32(file.read()).to_bytes(4)


def _remove(entry: pathlib.Path) -> None:
    entry.with_suffix(".crc").unlink(missing_ok=True)
    entry.unlink(missing_ok=True)


def _remove_unsound(folder: pathlib.Path, prefix: str) -> None:
    """Removes the entries that TensorFlow might load and that fail their checksums."""
    for entry in folder.glob(f"{prefix}*.pb"):
        with contextlib.suppress(FileNotFoundError):
            if _checksum(entry) == entry.with_suffix(".crc").read_bytes():
                continue
        _remove(entry)


def _seal(folder: pathlib.Path, prefix: str) -> None:
    """Gives the new entries their checksums."""
    for entry in folder.glob(f"{prefix}*.pb"):
        with contextlib.suppress(OSError):
            if not entry.with_suffix(".crc").exists():
                entry.with_suffix(".crc").write_bytes(_checksum(entry))


def turn_on() -> None:
    """Enables the cache on Linux, if its folder is usable and the user set no other."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if _FLAG in flags or not os.path.isabs(root):
        return
    with contextlib.suppress(OSError, importlib.metadata.PackageNotFoundError):
        # TensorFlow before 2.22 prints errors at each cache hit. Its package has
        # several names, so read the matching version of tf-keras.
        release = importlib.metadata.version("tf-keras").split(".")[:2]
        if tuple(map(int, release)) < (2, 22):
            return
        prefix, folder = _circumstances(), pathlib.Path(root, "sestet").resolve()
        os.makedirs(root, 0o700, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if not (_is_private(folder) and os.access(folder, os.W_OK)):
            return
        for entry in sorted(folder.glob("*.pb"), key=os.path.getatime)[:-_MOST_ENTRIES]:
            _remove(entry)
        _remove_unsound(folder, prefix)
        if shutil.disk_usage(folder).free > _LEAST_ROOM:
            atexit.register(_seal, folder, prefix)
            quoted = re.sub(r'["\\]', r"\\\g<0>", str(folder))
            os.environ["TF_XLA_FLAGS"] = (
                f'{flags} {_FLAG}_directory="{quoted}" {_FLAG}_prefix={prefix} '
                f"{_FLAG}_device_types=CPU"
            )
