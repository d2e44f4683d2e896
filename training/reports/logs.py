"""A run's metrics, in `metrics.jsonl` and for TensorBoard."""

import json
import math
import pathlib
import time
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError

_v1 = tf.compat.v1


class Logs:
    """Appends to both logs, after dropping entries later than the resumed `step`.

    Events are written as raw records, because `tf.summary` cannot mark a restart, and
    its `scalar` takes 70 times as long: over a second in a run of 100 log entries.
    """

    def __init__(self, run: RunDirectory, step: int) -> None:
        self._folder, self._path = run.path, run.metrics_path
        with files.writing(self._folder):
            self._path.touch()
            _drop_lines_after(self._path, step)
            events = self._folder / "tensorboard"
            events.mkdir(exist_ok=True)
            name = f"events.out.tfevents.{time.time_ns()}"
            self._events = tf.io.TFRecordWriter(str(events / name))
            self._event(file_version="brain.Event:2")
            # TensorBoard discards earlier files' events from this step on.
            restart = _v1.SessionLog(status=_v1.SessionLog.START)
            self._event(step=step + 1, session_log=restart)

    def _event(self, **fields: Any) -> None:
        self._events.write(
            _v1.Event(wall_time=time.time(), **fields).SerializeToString()
        )
        self._events.flush()

    def write(self, line: dict[str, float], histograms: dict[str, np.ndarray]) -> None:
        summary = _scalars(line)
        for name, values in histograms.items():
            counts, edges = np.histogram(values[np.isfinite(values)], 30)
            histogram = _v1.HistogramProto(
                min=edges[0],
                max=edges[-1],
                num=counts.sum(),
                bucket_limit=edges[1:],
                bucket=counts,
            )
            summary.value.add(tag=name, histo=histogram)
        with files.writing(self._folder):
            with self._path.open("ab") as file:
                self._last = file.tell(), set(line)
                file.write(_as_json(line))
            self._event(step=int(line["step"]), summary=summary)

    def extend(self, line: dict[str, float]) -> None:
        """Adds to the last log entry any keys that `line` has gained since."""
        place, known = self._last
        if added := {name: x for name, x in line.items() if name not in known}:
            with files.writing(self._folder):
                with self._path.open("r+b") as file:
                    file.seek(place)
                    file.write(_as_json(line))
                self._event(step=int(line["step"]), summary=_scalars(added))

    def sync(self) -> None:
        """Flushes the log to disk, before the checkpoint that follows it."""
        with files.writing(self._folder):
            files.sync(self._path)

    def close(self) -> None:
        with files.writing(self._folder):
            self._events.close()


def _scalars(line: dict[str, float]) -> Any:
    summary = _v1.Summary()
    for name, value in line.items():
        if name != "step":
            summary.value.add(tag=name, simple_value=value)
    return summary


def _as_json(line: dict[str, float]) -> bytes:
    finite = {k: v if math.isfinite(v) else None for k, v in line.items()}
    return json.dumps(finite).encode() + b"\n"


def _lines(path: pathlib.Path) -> list[tuple[bytes, dict[str, Any]]]:
    """Each line of the file and its parsed contents; {} if it is not a JSON object.

    A half-written last line is left out.
    """
    lines = []
    for text in path.read_bytes().splitlines(keepends=True):
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if not text.endswith((b"\n", b"\r")):
            if not isinstance(line, dict):
                break
            text += b"\n"
        lines.append((text, line if isinstance(line, dict) else {}))
    return lines


def has_numbers(line: dict[str, Any], *names: str) -> bool:
    """Whether a log entry has a number for each name; an edited one may not."""
    return all(isinstance(line.get(name), int | float) for name in names)


def _drop_lines_after(path: pathlib.Path, step: int) -> None:
    kept = b"".join(
        text
        for text, line in _lines(path)
        if not (has_numbers(line, "step") and line["step"] > step)
    )
    if kept != path.read_bytes():
        files.replace_file(path, kept)


def read_metrics(run_dir: files.PathLike) -> list[dict[str, Any]]:
    """The log entries in a run's `metrics.jsonl`; safe to call during the run."""
    run = RunDirectory(run_dir)
    run.read()
    if not run.metrics_path.is_file():
        raise SestetError(f"{run.path} has no metrics yet. Train it first.")
    return [line for _, line in _lines(run.metrics_path) if line]
