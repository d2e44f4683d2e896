"""Which of a table's columns are the action, the reward and the like."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sestet.data.logged.table import Table
from sestet.data.logged.table_files import Frame
from sestet.utils.errors import SestetError

_LOOKS_LIKE = {
    "propensity": r".*propensity.*|p_?score|(action_|log_)?prob(ability)?",
    "episode": r"(episode|trajectory).?(id|index|number)",
    "terminated": r"done|(is_)?terminals?",
    "truncated": r"timeouts?",
}


class Roles(NamedTuple):
    """The names of columns, as the table spells them; None for one that it lacks."""

    action: Sequence[str]
    reward: str | None
    propensity: str | None
    episode: str | None
    terminated: str | None
    truncated: str | None

    @property
    def names(self) -> list[str]:
        return [*self.action, *filter(None, self[1:])]


def find(
    frame: Frame, table: Table, earlier: Mapping[str, Any], needs_reward: bool = True
) -> Roles:
    """The roles that `table` names; else those of an `earlier` table, or the usual."""
    found: dict[str, Any] = {}
    for role in Roles._fields:
        options = [getattr(table, role)]
        if isinstance(options[0], int | float):
            found[role] = None
            continue
        if options[0] is None:
            numbered = [x for x in frame.names if re.fullmatch(r"(?i)action.?\d+", x)]
            options = [earlier.get(role), role, numbered * (role == "action")]
        lists = [[x] if isinstance(x, str) else x for x in options if x] or [[role]]
        present = [x for x in lists if all(frame.find(n) is not None for n in x)]
        required = role == "action" or (role == "reward" and needs_reward)
        found[role] = None
        if present or required or getattr(table, role) is not None:
            names = [frame.names[frame.place(x, role)] for x in (present or lists)[0]]
            found[role] = names if role == "action" else names[0]
    roles = Roles(**found)
    if len(set(roles.names)) < len(roles.names):
        raise SestetError(f"{frame.name}: a column has two roles, in {found}.")
    return roles


def next_column(frame: Frame, name: str) -> str | None:
    """The column that has a feature's value after the decision, if there is one."""
    place = frame.find(f"next_{name}")
    return None if place is None else frame.names[place]


def candidates(frame: Frame, table: Table, roles: Roles) -> list[str]:
    """The columns that may make up the observation."""
    for setting in ("labels", "numbers", "ignore", "known_before"):
        for name in getattr(table, setting):
            frame.place(name, setting)
    if table.observation is not None:
        names = [frame.names[frame.place(x, "observation")] for x in table.observation]
        if both := set(names) & set(roles.names):
            raise SestetError(
                f"Table.observation has {both.pop()!r}, which has another role."
            )
        return list(dict.fromkeys(names))
    later = {next_column(frame, name) for name in frame.names}
    names = [
        x
        for x in frame.names
        if x not in (*roles.names, *later, *frame.beyond_the_header())
        and frame.find(x) not in map(frame.find, table.ignore)
    ]
    for role, pattern in _LOOKS_LIKE.items():
        for name in names:
            if getattr(roles, role) is None and re.fullmatch(pattern, name, re.I):
                warnings.warn(
                    f"{frame.name}: the column {name!r} is taken for a feature. If it "
                    f"is not one, set Table.{role}, or leave it out of "
                    "Table.observation.",
                    stacklevel=2,
                )
    return names
