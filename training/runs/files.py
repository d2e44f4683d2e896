"""Writing files so that a crash or a full disk leaves the old ones intact."""

import contextlib
import errno
import json
import os
import pathlib
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import filelock
import tensorflow as tf

from sestet.utils.errors import SestetError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


def _text(path: PathLike) -> str:
    """A path as text, restoring a URL's "://" that `pathlib` collapsed to ":/"."""
    if not isinstance(path, str | os.PathLike):
        raise SestetError(f"Expected a path, got {path!r}.")
    if isinstance(path, str):
        return path
    return re.sub(r"^(?!file:)([a-z][a-z0-9]+):/(?!/)", r"\1://", os.fspath(path))


def url(path: PathLike) -> str | None:
    """`path` as a URL; None if it names a local file."""
    text = _text(path)
    return text if re.match(r"(?!file:)[a-zA-Z][\w+.-]+://", text) else None


def local_path(path: PathLike) -> pathlib.Path:
    """A local path, with any `file://` removed."""
    return pathlib.Path(re.sub(r"^file:(//)?(?=/)", "", _text(path)))


@contextlib.contextmanager
def writing(folder: PathLike) -> Iterator[None]:
    """Turns a failure to write into a message that says what to do."""
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        cause = getattr(error, "strerror", None) or getattr(
            error, "message", str(error)
        )
        full = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if any(os.strerror(code) in cause for code in full):
            raise SestetError(
                f"There is no room left on the disk for {folder}. What was saved "
                "before is intact: free some space, and run the same command again."
            ) from error
        raise SestetError(
            f"Cannot write to {folder}: {cause}. Choose a folder that you can write to."
        ) from error


def sync(path: pathlib.Path) -> None:
    """Waits until a file's contents, or a folder's entries, are on the disk."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: pathlib.Path, content: str | bytes) -> None:
    """Writes `path` atomically."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: pathlib.Path, value: Any) -> None:
    replace_file(path, json.dumps(value, indent=2, sort_keys=True) + "\n")


@contextlib.contextmanager
def locked(folder: pathlib.Path) -> Iterator[None]:
    """Holds a folder's lock, which the system releases however the process ends."""
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise SestetError(
                f"{folder} is in use by another trainer. Wait for it to end, or choose "
                "another run directory."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def plain_path(folder: PathLike) -> Iterator[pathlib.Path]:
    """A path to an existing folder, free of characters that look like a glob.

    TensorFlow's checkpoint reader treats `runs/lr[0.1]` as a pattern.
    """
    folder = pathlib.Path(folder).absolute()
    if not re.search(r"[*?[\\]", folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = pathlib.Path(scratch, "link")
        try:
            link.symlink_to(folder, target_is_directory=True)
        except OSError:  # On Windows, symbolic links need a privilege.
            shutil.copytree(folder, link)
        yield link
