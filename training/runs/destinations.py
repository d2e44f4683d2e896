"""Writing a command's output to a path or URL that the user chose."""

import contextlib
import os
import pathlib
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator

import filelock
import tensorflow as tf

from sestet.training.runs import files
from sestet.utils.errors import SestetError


def copy(source: pathlib.Path, target: str) -> None:
    """Copies a file or a folder to a path or a URL, without its permissions.

    Empty folders are left out, as object stores have none.
    """
    if source.is_dir():
        # Copy saved_model.pb last, since it marks the folder as a model and the copy is
        # not atomic.
        for child in sorted(source.iterdir(), key=lambda x: x.name == "saved_model.pb"):
            tf.io.gfile.makedirs(target)
            copy(child, f"{target}/{child.name}")
    else:
        with source.open("rb") as reader, tf.io.gfile.GFile(target, "wb") as writer:
            writer.write(b"")  # Otherwise an empty file is not created.
            shutil.copyfileobj(reader, writer)


def names_in(folder: str) -> set[str]:
    """A folder's direct entries. Some object stores also list nested ones."""
    return {name.strip("/").split("/")[0] for name in tf.io.gfile.listdir(folder)}


def require_outside_checkpoints(target: str) -> None:
    for folder in (pathlib.Path(target), *pathlib.Path(target).parents):
        run = folder.parent
        run = run.parents[1] if run.parent.name == "workers" else run
        if folder.name == "checkpoints" and (run / "run.json").is_file():
            raise SestetError(
                f"{target} is among the checkpoints of the run {run}, and writing "
                "there would damage them. Choose another path."
            )


def resolve(destination: files.PathLike) -> str:
    """A destination as `tf.io.gfile` takes it."""
    if url := files.url(destination):
        return url.rstrip("/")
    return os.path.realpath(files.local_path(destination))


def clear_leftovers(folder: str) -> None:
    """Removes the scratch folders that killed processes have left in a local folder."""
    for path in pathlib.Path(folder).glob(".sestet*"):
        scratch = path.with_name(path.name.removesuffix(".lock"))
        if not re.fullmatch(r"\.sestet\w{8}", scratch.name):
            continue
        # Such as a timeout, if a live process holds the lock.
        with contextlib.suppress(OSError):
            names = {x.stem for x in scratch.iterdir()} if scratch.is_dir() else set()
            # Keep a folder with both "new" and "old": "old" is then the only copy of
            # what was being replaced.
            if names <= {"new", "saved"} or names == {"old"}:
                with _owning(scratch):
                    pass


@contextlib.contextmanager
def _owning(scratch: pathlib.Path) -> Iterator[None]:
    """Locks a scratch folder, and removes it afterwards."""
    lock = scratch.with_name(scratch.name + ".lock")
    with filelock.FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with contextlib.suppress(OSError):  # Windows removes it on release.
                lock.unlink()


@contextlib.contextmanager
def scratch_in(folder: str | None) -> Iterator[pathlib.Path]:
    """A hidden temporary folder, inside `folder` or the system's temporary folder."""
    folder = folder or tempfile.gettempdir()
    clear_leftovers(folder)
    scratch = pathlib.Path(folder, f".sestet{secrets.token_hex(4)}")
    with _owning(scratch):
        scratch.mkdir(0o700)
        yield scratch


@contextlib.contextmanager
def publishing(destination: files.PathLike) -> Iterator[pathlib.Path]:
    """Yields a local path to write a file or folder to, then moves it into place.

    It replaces anything at the destination. On a local disk, it appears atomically.
    """
    target = resolve(destination)
    with files.writing(destination):
        beside = None
        if not files.url(target):
            require_outside_checkpoints(target)
            beside = os.path.dirname(target)
            os.makedirs(beside, exist_ok=True)
        with scratch_in(beside) as scratch:
            fresh = pathlib.Path(scratch, "new" + os.path.splitext(target)[1].lower())
            yield fresh
            replaces_folder = fresh.is_dir() and tf.io.gfile.exists(target)
            if beside is None:
                if replaces_folder:
                    tf.io.gfile.rmtree(target)
                tf.io.gfile.makedirs(target.rpartition("/")[0])
                copy(fresh, target)
                return
            files.sync(fresh)
            if replaces_folder:
                os.rename(target, pathlib.Path(scratch, "old"))
            fresh.replace(target)
