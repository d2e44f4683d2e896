"""The settings that say how to read a table."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gin

from sestet.utils import settings
from sestet.utils.signals import checked_names

_OPTIONAL_ROLES = ("episode", "step", "terminated", "truncated", "episode_start")
_LISTS = ("observation", "ignore", "known_before", "labels", "ids", "numbers")


@gin.configurable(denylist=["source"])
@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A table with a row for each decision, and what you know of its columns.

    What you leave unset is worked out from the table, or taken from the policy that the
    table is read for. Names match in any case. Setting a role to False says that no
    column has that role, whatever the names suggest.

    Attributes:
        source: CSV, Parquet or JSON lines: a file, a folder, a glob, or a list of them.
            Or a pandas, Polars or Arrow table.
        action: The action's column, or a list of its columns.
        reward: The reward's column.
        propensity: The column of the probability that the logged action had. For a
            randomised test, one number for all rows.
        episode: The column that the rows of one episode share.
        step: The column that orders the rows of an episode: a count or a time.
        terminated: The column that flags an episode's true end.
        truncated: The column that flags where an episode was cut off.
        episode_start: The column that flags an episode's first row.
        signals: Columns of numbers for the learner, such as a cost, which the policy
            does not see. A dict gives each signal's column, if their names differ.
        episodes_span_files: Whether an episode may continue in a later file.
        observation: The columns that the policy sees. By default all that have no
            other role, except indices and times.
        ignore: Columns that the policy must not see.
        known_before: Features that you know were fixed before the decision. The check
            for leakage lets them pass.
        labels: Columns to read as labels, even if they hold numbers.
        ids: Columns to read as labels in which case matters.
        numbers: Columns to read as numbers, even if they look like labels.
        actions: All the action's labels. By default those that the table has.
        max_labels: How many of a feature's most common labels are told apart.
        grow: Whether a table that continues a run adds its new labels and actions to
            the run's schema. If not, new labels count as unseen.
        missing: Further texts that stand for a missing number, such as "-999".
        skip_missing_rewards: Whether to leave out the episodes that lack a reward.
        decimal: The decimal mark, "." or ",", for numbers such as 1,200 that fit both.
        encoding: Python's name for the encoding of text files, such as "cp1252".
    """

    source: Any
    _: dataclasses.KW_ONLY
    action: str | Sequence[str] | None = None
    reward: str | None = None
    propensity: str | float | Literal[False] | None = None
    episode: str | Literal[False] | None = None
    step: str | Literal[False] | None = None
    terminated: str | Literal[False] | None = None
    truncated: str | Literal[False] | None = None
    episode_start: str | Literal[False] | None = None
    signals: Sequence[str] | Mapping[str, str] = ()
    episodes_span_files: settings.Flag | None = None
    observation: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    known_before: Sequence[str] = ()
    labels: Sequence[str] = ()
    ids: Sequence[str] = ()
    numbers: Sequence[str] = ()
    actions: Sequence[Any] | None = None
    max_labels: settings.Count = 10_000
    grow: settings.Flag = True
    missing: Sequence[str] = ()
    skip_missing_rewards: settings.Flag = False
    decimal: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        settings.check(self)
        self._check_roles()
        for name in (*_LISTS, "missing"):
            value = getattr(self, name)
            if not (_is_words(value) or (name == "observation" and value is None)):
                settings.refuse(self, name, "a list of strings")
        if self.actions is not None and not (
            isinstance(self.actions, list | tuple | range)
            and len(set(map(type, self.actions))) == 1
            and isinstance(self.actions[0], str | int | float)
            and len(set(self.actions)) == len(self.actions)
        ):
            settings.refuse(self, "actions", "a list of distinct labels of one type")
        if self.decimal not in (None, ".", ","):
            settings.refuse(self, "decimal", '"." or ","')
        try:
            "a".encode(self.encoding)
        except (LookupError, TypeError):
            settings.refuse(self, "encoding", 'an encoding\'s name, such as "cp1252"')

    def _check_roles(self) -> None:
        if not (isinstance(self.action, str | None) or _is_words(self.action)):
            settings.refuse(self, "action", "the name of a column, or a list of names")
        if not isinstance(self.reward, str | None):
            settings.refuse(self, "reward", "the name of a column")
        for name in _OPTIONAL_ROLES:
            if not _is_a_role(getattr(self, name)):
                settings.refuse(self, name, "the name of a column, or False")
        given = self.signals
        if not _is_words([*given.values()] if isinstance(given, Mapping) else given):
            settings.refuse(self, "signals", "a list of columns, or a dict of them")
        checked_names(given)
        if not (_is_a_role(self.propensity) or 0 < self.one_propensity < math.inf):
            settings.refuse(self, "propensity", "a column's name, or a number above 0")

    @property
    def one_propensity(self) -> float:
        """The propensity of every row, if it is given as a number; otherwise NaN."""
        given = self.propensity
        is_number = isinstance(given, numbers.Real) and not isinstance(given, bool)
        return float(given) if is_number else math.nan  # type: ignore[arg-type]


def _is_words(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)


def _is_a_role(value: Any) -> bool:
    return value is False or isinstance(value, str | None)
