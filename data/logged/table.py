"""The settings that say what a table's columns are."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gin

from sestet.utils import settings


@gin.configurable(denylist=["source"])
@dataclasses.dataclass(frozen=True)
class Table:
    """A table with a row for each decision, and which of its columns are what.

    Names match in any case. A role that is not set is the column of that name, or the
    one that had it when the policy that the table is read for was trained.

    Attributes:
        source: CSV, Parquet or JSON lines: a file, a folder, a glob, or a list of them.
        action: Its column; or a list of those of a continuous action.
        reward: Its column.
        propensity: The column of the chance that the logged action had, or one
            number for all rows.
        episode: The column that rows of one episode share. Without it each row is one.
        terminated: The column that flags an episode's true end.
        truncated: The column that flags where one was cut off.
        observation: The columns that the policy sees; by default all others, but for
            indices and times.
        ignore: Columns to leave out.
        known_before: Columns that you know were fixed before the decision.
        labels: Columns to take as labels, though they hold numbers.
        numbers: Columns to take as numbers, though they look like labels.
        actions: All the action's labels; by default those that the table has.
        max_labels: Only so many of a column's most common values are told apart.
        decimal: "." or ",".
    """

    source: Any
    _: dataclasses.KW_ONLY
    action: str | Sequence[str] | None = None
    reward: str | None = None
    propensity: str | float | None = None
    episode: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    observation: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    known_before: Sequence[str] = ()
    labels: Sequence[str] = ()
    numbers: Sequence[str] = ()
    actions: Sequence[Any] | None = None
    max_labels: settings.Count = 10_000
    decimal: str | None = None

    def __post_init__(self) -> None:
        settings.check(self)
        for name in ("reward", "episode", "terminated", "truncated"):
            if not isinstance(getattr(self, name), str | None):
                settings.refuse(self, name, "the name of a column")
        for name in (
            "action",
            "observation",
            "ignore",
            "known_before",
            "labels",
            "numbers",
        ):
            value = getattr(self, name)
            if value is None or (name == "action" and isinstance(value, str)):
                continue
            if not isinstance(value, list | tuple) or not all(
                isinstance(x, str) for x in value
            ):
                settings.refuse(self, name, "a list of names of columns")
        if self.actions is not None and not (
            isinstance(self.actions, list | tuple | range)
            and len(set(map(type, self.actions))) == 1
            and isinstance(self.actions[0], str | int | float)
            and len(set(self.actions)) == len(self.actions)
        ):
            settings.refuse(self, "actions", "a list of distinct labels of one type")
        if self.decimal not in (None, ".", ","):
            settings.refuse(self, "decimal", '"." or ","')
