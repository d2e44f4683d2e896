"""Writing a policy out for deployment."""

import os
import pathlib
import shutil
import tempfile

from sestet.agents.base import Agent
from sestet.training.deployment import litert
from sestet.training.deployment.saved_policy import SavedPolicy
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError, suggest

FORMATS = ("savedmodel", "litert")
_SAVED_MODEL_PARTS = {"assets", "fingerprint.pb", "saved_model.pb", "variables"}


def export(
    source: Agent | files.PathLike,
    path: files.PathLike,
    format: str | None = None,
    best: bool = False,
) -> None:
    """Writes a policy that runs without Sestet.

    Args:
        source: An agent, or a run directory.
        path: A folder for a SavedModel, or a file for LiteRT. An earlier export there
            is replaced; anything else is refused.
        format: "savedmodel" or "litert"; by default, "litert" for a `.tflite` path.
        best: Whether to take a run's best policy, not its last.
    """
    if not isinstance(source, Agent | str | os.PathLike):
        raise SestetError(f"Expected an agent or a run directory, got {source!r}.")
    if format is None:
        format = "litert" if pathlib.Path(path).suffix == ".tflite" else "savedmodel"
    if format not in FORMATS:
        hint = suggest(format, FORMATS)
        raise SestetError(f"Unknown format {format!r}.{hint} Choose from {FORMATS}.")
    if isinstance(source, Agent) and best:
        raise SestetError("best=True needs a run directory; an agent has one policy.")
    origin = (
        None if isinstance(source, Agent) else RunDirectory(source).policy_path(best)
    )
    target = pathlib.Path(path).resolve()
    with files.writing(path):
        _require_replaceable(target, format)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            dir=target.parent, prefix=".export"
        ) as scratch:
            fresh = pathlib.Path(scratch, "new")
            if origin:
                shutil.copytree(origin, fresh)
            elif isinstance(source, Agent):
                SavedPolicy(source).save(fresh)
            if format == "litert":
                files.replace_file(target, litert.convert(fresh))
                return
            if target.exists():
                target.rename(pathlib.Path(scratch, "old"))
            fresh.rename(target)


def _require_replaceable(target: pathlib.Path, format: str) -> None:
    if not target.exists():
        return
    if format == "litert" and target.is_file():
        with target.open("rb") as file:
            if file.read(8)[4:] in (b"TFL3", b""):
                return
    if format == "savedmodel" and target.is_dir():
        names = {path.name for path in target.iterdir()}
        if not names or ("saved_model.pb" in names and names <= _SAVED_MODEL_PARTS):
            return
    raise SestetError(
        f"{target} exists and is not such an export. Choose another path."
    )
