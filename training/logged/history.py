"""The data that an agent has learned from, including in runs that it started from."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

from sestet.agents.base import Agent
from sestet.data.logged.logged_data import Contents, LoggedData
from sestet.data.logged.schema import Growth, schema_of
from sestet.training.runs import data_record, files
from sestet.training.runs.data_record import Entry
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError

_TRAINED: weakref.WeakKeyDictionary[Any, list[Entry]] = weakref.WeakKeyDictionary()


def entry_for(contents: Contents, agent: Any) -> Entry:
    """A JSON entry that records an agent's training on some data."""
    return {
        "name": contents.name,
        "agent": type(agent).__name__,
        "marks": list(contents.marks),
        "fingerprint": contents.fingerprint and contents.fingerprint.record(),
    }


def learned_from(policy: Any) -> list[Entry]:
    """An entry for each dataset that a run or an agent learned from, oldest first."""
    if isinstance(policy, str | os.PathLike):
        return data_record.entries(RunDirectory(policy))
    if not isinstance(policy, Agent):
        return []
    return [*data_record.INHERITED.get(policy, ()), *_TRAINED.get(policy, ())]


def growth_of(run_dir: files.PathLike, rescale: bool) -> Growth:
    """How a run's schema is extended for a new table."""
    entries = learned_from(run_dir)
    digests = [x["fingerprint"]["digest"] for x in entries if x.get("fingerprint")]
    return Growth(rescale, digests, _marks_alone(entries)[1:])


def _marks_alone(entries: Sequence[Entry]) -> Sequence[str]:
    """The checksums of a run's own data, if the run recorded no fingerprint of it."""
    return entries[-1]["marks"] if entries and "fingerprint" not in entries[-1] else []


def identity(contents: Contents, run_dir: files.PathLike | None) -> str:
    """The checksum that identifies a run's data, so that it resumes only on that.

    It is a checksum of the rows as they were read. A run that stored no fingerprint may
    have split its table into episodes differently, so for that run matching files
    suffice.
    """
    own, *of_files = contents.marks
    if contents.table and of_files and run_dir and RunDirectory(run_dir).exists():
        saved = _marks_alone(learned_from(run_dir))
        if set(of_files) <= set(saved) and saved[0].split()[0] == own.split()[0]:
            return saved[0]
    return own


def reused(entries: Sequence[Entry], contents: Contents) -> str | None:
    """A message about the first entry that shares rows with `contents`, or None."""
    for entry in entries:
        marks, what = set(entry["marks"]), ""
        if entry.get("fingerprint") and contents.fingerprint:
            # The first mark is a checksum of the encoded rows, which tables with
            # different labels can share.
            marks.discard(entry["marks"][0])
            if count := contents.fingerprint.shared_rows(entry["fingerprint"]):
                what = f"about {count:,} rows"
        if what or marks.intersection(contents.marks):
            return (
                f"{contents.name} has {what or 'rows'} of {entry['name']}, which the "
                "policy has learned from."
            )
    return None


class History:
    """Records a trainer's data, and rejects rows that would be learned from twice.

    Args:
        agent: The trainer's agent.
        source: What it trains on.
        run: Its run directory, if any.
        allow_repeats: Whether the agent may learn from the same rows again.
    """

    def __init__(
        self, agent: Agent, source: Any, run: RunDirectory | None, allow_repeats: bool
    ) -> None:
        self._agent, self._run, self._is_open = agent, run, False
        self._contents = source.contents if isinstance(source, LoggedData) else None
        if run and run.exists() and run.checkpoints.steps():
            if (schema := schema_of(agent.action_spec)) and (
                data_record.schema_of_run(run) not in (None, schema)
            ):
                raise SestetError(
                    f"{run.path} was trained with other labels or scales. To resume "
                    "it, read its table with load_data(like=run_dir)."
                )
        elif self._contents and not allow_repeats:
            self._refuse_repeats(self._contents)

    def _refuse_repeats(self, contents: Contents) -> None:
        """Raises an error if the agent has learned from some of these rows before.

        An agent with a replay buffer sees each row many times in any case. For such an
        agent, only the earlier runs of its own algorithm count.
        """
        agent = self._agent
        if agent.data_request.one_pass:
            earlier = (
                learned_from(agent) if contents.table or contents.marks[1:] else []
            )
        else:
            inherited = data_record.INHERITED.get(agent, ()) if contents.table else ()
            earlier = [x for x in inherited if x["agent"] == type(agent).__name__]
        if complaint := reused(earlier, contents):
            raise SestetError(
                f"{complaint} Give only new rows, or set "
                "Trainer.allow_repeated_rows=True to count them again."
            )

    def open(self, is_resumed: bool, is_chief: bool) -> None:
        """Records the data, once training is about to start."""
        if self._is_open:
            return
        self._is_open, agent = True, self._agent
        # A worker on a separate disk has no record to read.
        if is_resumed and self._run and self._run.exists():
            data_record.INHERITED.pop(agent, None)
            _TRAINED[agent] = data_record.entries(self._run)
            return
        if self._contents:
            _TRAINED.setdefault(agent, []).append(entry_for(self._contents, agent))
        if self._run and is_chief and (learned := learned_from(agent)):
            data_record.write(self._run, schema_of(agent.action_spec), learned)
