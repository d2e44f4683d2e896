"""What a run, and every earlier run of its chain, has learned from."""

import os
from collections.abc import Sequence
from typing import Any

from sestet.data.logged.logged_data import Contents
from sestet.training.runs.run_directory import RunDirectory

Entry = dict[str, Any]


def entry_for(contents: Contents, agent: Any) -> Entry:
    """The record, in JSON's types, of an agent's training on some data."""
    return {
        "name": contents.name,
        "agent": type(agent).__name__,
        "marks": list(contents.marks),
    }


def learned_from(policy: Any) -> list[Entry]:
    """An entry for each source of a run directory or an agent, the oldest first."""
    if not isinstance(policy, str | os.PathLike):
        return []
    marks = RunDirectory(policy).read().get("data_marks")
    return [{"name": f"the data of {policy}", "marks": marks}] if marks else []


def reused(entries: Sequence[Entry], contents: Contents) -> str | None:
    """A sentence about the first entry whose rows are also in `contents`."""
    for entry in entries:
        if set(entry["marks"]) & set(contents.marks):
            return f"{contents.name} has rows of {entry['name']}."
    return None
