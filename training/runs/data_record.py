"""A run's data.json: its table's schema, and the data that its weights learned from."""

import json
import weakref
from typing import Any

import tensorflow as tf

from sestet.data.logged.schema import Schema
from sestet.training.policies import policy_specs
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError

Entry = dict[str, Any]
"""One dataset that was learned from, in JSON's types."""

INHERITED: weakref.WeakKeyDictionary[Any, list[Entry]] = weakref.WeakKeyDictionary()
"""For an agent that has taken a run's weights, the entries of that run."""

_FILE = "data.json"


def entries(run: RunDirectory) -> list[Entry]:
    """What a run and those that it started from have learned from, the oldest first."""
    record, path = run.read(), run.path / _FILE
    if not path.exists():
        entry = {"name": f"the data of {run.path}", "marks": record.get("data_marks")}
        return [entry | {"agent": record["experiment"]["agent"]}] * bool(entry["marks"])
    try:
        return list(json.loads(path.read_text("utf-8"))["learned_from"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SestetError(
            f"{path} cannot be read ({error}). Restore it from a copy."
        ) from error


def write(run: RunDirectory, schema: Schema | None, learned: list[Entry]) -> None:
    """Writes data.json. Its schema is only for people: Sestet reads the policy's."""
    record = {
        "schema": schema and json.loads(schema.to_json()),
        "learned_from": learned,
    }
    with files.writing(run.path):
        files.replace_file(run.path / _FILE, json.dumps(record, indent=2) + "\n")


def schema_of_run(run: RunDirectory) -> Schema | None:
    """The schema of a run on a table, read without loading its policy."""
    if not any(name.startswith("observation/") for name in run.read()["experiment"]):
        return None
    key = f"{policy_specs.SCHEMA}/.ATTRIBUTES/VARIABLE_VALUE"
    with files.plain_path(run.policy_path() / "variables") as folder:
        reader = tf.train.load_checkpoint(str(folder / "variables"))
        return (
            Schema.from_json(reader.get_tensor(key)) if reader.has_tensor(key) else None
        )
