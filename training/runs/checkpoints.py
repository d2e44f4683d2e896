"""Checkpoint folders, written atomically and verified by checksums."""

import contextlib
import json
import pathlib
import shutil
import warnings
import zlib
from collections.abc import Iterator

from sestet.training.runs import files

_MANIFEST = "manifest.json"
_KEPT = 2


def _checksum(path: pathlib.Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class Checkpoints:
    """The checkpoints under one folder, each named by its step."""

    def __init__(self, root: pathlib.Path) -> None:
        self.root = root

    def path(self, step: int) -> pathlib.Path:
        return self.root / f"{step:012d}"

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, newest first."""
        names = [path.name for path in self.root.glob("[0-9]*")]
        return sorted((int(name) for name in names if name.isdigit()), reverse=True)

    def is_whole(self, step: int, part: str = "") -> bool:
        """Whether the files with prefix `part` match their checksums; warns if not."""
        folder, name = self.path(step), _MANIFEST
        try:
            for name, checksum in json.loads((folder / _MANIFEST).read_text()).items():
                if name.startswith(part) and _checksum(folder / name) != checksum:
                    break
            else:
                return True
        except (OSError, ValueError, AttributeError):
            pass
        warnings.warn(
            f"The checkpoint {folder} is damaged ({name}); using the one before it, if "
            "there is one.",
            stacklevel=2,
        )
        return False

    def newest_whole(self, part: str = "", at_most: float = float("inf")) -> int | None:
        steps = (step for step in self.steps() if step <= at_most)
        return next((step for step in steps if self.is_whole(step, part)), None)

    @contextlib.contextmanager
    def create(self, step: int) -> Iterator[pathlib.Path]:
        """Yields a folder to fill, which becomes the checkpoint on success."""
        partial = self.root / f"{step}{files.PARTIAL}"
        try:
            with files.writing(self.root):
                partial.mkdir(parents=True)
                yield partial
                written = sorted(partial.rglob("*"))
                for path in written:
                    files.sync(path)
                manifest = {
                    path.relative_to(partial).as_posix(): _checksum(path)
                    for path in written
                    if path.is_file()
                }
                files.write_json(partial / _MANIFEST, manifest)
                files.sync(partial)
                partial.rename(self.path(step))
                files.sync(self.root)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def prune(self, newest: int) -> None:
        """Keeps the latest two checkpoints up to step `newest`; removes the rest."""
        kept = [step for step in self.steps() if step <= newest][:_KEPT]
        with files.writing(self.root):
            self.root.mkdir(exist_ok=True)
            for path in self.root.glob(f"*{files.PARTIAL}"):
                shutil.rmtree(path)
            for step in set(self.steps()) - set(kept):
                # Renamed first, so that no half-removed checkpoint is left to find.
                shutil.rmtree(
                    self.path(step).rename(self.root / f"{step}{files.PARTIAL}")
                )
