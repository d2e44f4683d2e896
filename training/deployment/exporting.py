"""Writing a policy out for deployment."""

import os

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.deployment import litert
from sestet.training.deployment.saved_policy import SavedPolicy
from sestet.training.runs import destinations, files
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
        path: A folder for a SavedModel, or a file for LiteRT, as a path or a URL
            that `tf.io.gfile` takes. An earlier export there is replaced; anything
            else is refused.
        format: "savedmodel" or "litert"; by default, "litert" for a `.tflite` path.
        best: Whether to take a run's best policy, not its last.
    """
    if not isinstance(source, Agent | str | os.PathLike):
        raise SestetError(f"Expected an agent or a run directory, got {source!r}.")
    target = destinations.resolve(path)
    if format is None:
        format = "litert" if os.fspath(path).endswith(".tflite") else "savedmodel"
    if format not in FORMATS:
        hint = suggest(str(format), FORMATS)
        raise SestetError(f"Unknown format {format!r}.{hint} Choose from {FORMATS}.")
    if isinstance(source, Agent) and best:
        raise SestetError("best=True needs a run directory; an agent has one policy.")
    origin = (
        None if isinstance(source, Agent) else RunDirectory(source).policy_path(best)
    )
    with destinations.publishing(path) as fresh:
        _require_replaceable(target, format)
        saved = fresh if format == "savedmodel" else fresh.with_name("saved")
        if origin:
            destinations.copy(origin, str(saved))
        elif isinstance(source, Agent):
            SavedPolicy(source).save(saved)
        if format == "litert":
            fresh.write_bytes(litert.convert(saved))


def _require_replaceable(target: str, format: str) -> None:
    if not tf.io.gfile.exists(target):
        return
    is_folder = tf.io.gfile.isdir(target)
    if format == "litert" and not is_folder:
        with tf.io.gfile.GFile(target, "rb") as file:
            if file.read(8)[4:] in (b"TFL3", b""):
                return
    if format == "savedmodel" and is_folder:
        names = {name.strip("/").split("/")[0] for name in tf.io.gfile.listdir(target)}
        if not names or ("saved_model.pb" in names and names <= _SAVED_MODEL_PARTS):
            return
    raise SestetError(
        f"{target} exists and is not such an export. Choose another path."
    )
