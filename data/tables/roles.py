"""Which of a table's columns are the action, the reward and the like."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sestet.data.logged.table import Table
from sestet.data.tables.frame import Frame, key_of
from sestet.utils.errors import SestetError

_NUMBERED_ACTION = re.compile(r"action.?(\d+)", re.I)
_OTHER_NAMES = {
    "reward": "",
    "propensity": r"p.?score|propensit(y.?score|ies)|(action|logging).?prob(ability)?",
    "episode": r"(episode|trajectory|traj).?(id|idx|index|num|number|no)|trajectory",
    "step": r"(time|episode).?step|step.?(id|idx|index|num|number|no)|t",
    "terminated": r"is.?terminated|(is.?)?terminals?|terminations?",
    "truncated": r"is.?truncated|timeouts?|truncations?|is.?last",
    "episode_start": r"is.?first|episode.?starts?",
}
"""Each role that one column has, and a pattern for that column's other usual names.

A role is a field of `Roles` and a setting of `Table`, under the same name.
"""
_DONE = re.compile(r"(is.?)?dones?", re.I)
_EVERYDAY_FLAG = re.compile(r"(is.?)?(dones?|first|last)|terminal|timeouts?", re.I)
_MAYBE_PROPENSITY = re.compile(r".*propensity.*|(log.?)?prob(ability)?", re.I)


class Roles(NamedTuple):
    """The names of columns, as the table spells them; None for one that it lacks."""

    action: Sequence[str]
    reward: str | None
    propensity: str | None
    episode: str | None
    step: str | None
    terminated: str | None
    truncated: str | None
    episode_start: str | None
    signals: Mapping[str, str]

    @property
    def named(self) -> dict[str, str]:
        """The column of each role, other than the action and the signals."""
        return {role: x for role in _OTHER_NAMES if (x := getattr(self, role))}

    @property
    def flags(self) -> list[str]:
        """The columns that flag where episodes start or end."""
        return [x for x in (self.terminated, self.truncated, self.episode_start) if x]

    @property
    def hidden(self) -> list[str]:
        """The columns that the policy must not see. It may see the step."""
        others = (x for role, x in self.named.items() if role != "step")
        return [*self.action, *others, *self.signals.values()]

    @property
    def ends_are_done(self) -> bool:
        """Whether `terminated` is a `done` column, which flags truncation too."""
        return bool(_DONE.fullmatch(self.terminated or ""))


def action_test(table: Table, earlier: Mapping[str, Any]) -> Callable[[str], bool]:
    """Whether a name in a header may be that of an action's column."""
    given = [table.action] if isinstance(table.action, str) else table.action
    keys = set(map(key_of, given or [*earlier.get("action", ()), "action"]))
    return lambda x: key_of(x) in keys or bool(_NUMBERED_ACTION.fullmatch(x))


def find(
    frame: Frame,
    table: Table,
    earlier: Mapping[str, Any],
    features: Sequence[str] | None,
) -> Roles:
    """The roles that `table` gives, else those of an `earlier` table, else by name.

    Args:
        frame: The table's columns.
        table: Its settings.
        earlier: The roles in the schema that the table is read by, if any.
        features: The columns that the policy sees, if they are settled.
    """
    for setting in ("labels", "ids", "numbers", "known_before"):
        for name in getattr(table, setting):
            frame.require(name, setting)
    for name in () if earlier else table.ignore:  # Later logs need not have them.
        frame.require(name, "ignore")
    found: dict[str, Any] = {"action": _action(frame, table, earlier)}
    found["signals"] = _signals(frame, table, earlier)
    given = [*(getattr(table, x) for x in _OTHER_NAMES), *found["signals"].values()]
    given = [x for x in given if isinstance(x, str)]
    taken = set(map(key_of, [*found["action"], *given, *table.ignore]))
    seen = set(map(key_of, features or ()))
    free = [x for x in frame.names if key_of(x) not in taken]
    for role in _OTHER_NAMES:
        setting, before = getattr(table, role), earlier.get(role)
        if isinstance(setting, str):
            found[role] = frame.require(setting, role)
        elif setting is not None or before is False:
            found[role] = None
        else:
            names = [x for x in free if role == "step" or key_of(x) not in seen]
            found[role] = _by_name(frame, role, before, names)
    roles = _with_done(frame, Roles(**found), table, earlier, set(free), seen)
    _require_sure_flags(frame, roles, table, earlier)
    if twice := {x for x in roles.hidden if roles.hidden.count(x) > 1}:
        raise SestetError(f"{frame.name}: the column {min(twice)!r} has two roles.")
    if features is None and table.propensity is None and not roles.propensity:
        for name in filter(_MAYBE_PROPENSITY.fullmatch, free):
            raise frame[name].error(
                "it may be the propensity of the logged action, or a feature. Set "
                f"Table.propensity={name!r}, or Table.propensity=False."
            )
    return roles


def _action(frame: Frame, table: Table, earlier: Mapping[str, Any]) -> list[str]:
    given = [table.action] if isinstance(table.action, str) else table.action
    numbered = {x: m for x in frame.names if (m := _NUMBERED_ACTION.fullmatch(x))}
    usual = ["action"], sorted(numbered, key=lambda x: int(numbered[x][1]))
    options = [given] if given else [x for x in (earlier.get("action"), *usual) if x]
    present = [x for x in options if all(map(frame.find, x))]
    return [frame.require(x, "action") for x in (present or options)[0]]


def _signals(frame: Frame, table: Table, earlier: Mapping[str, Any]) -> dict[str, str]:
    """The column of each signal: those that are given, and earlier ones still there."""
    given = table.signals
    given = given if isinstance(given, Mapping) else {x: x for x in given}
    before = {k: frame.find(x) for k, x in (earlier.get("signals") or {}).items()}
    found = {name: frame.require(x, "signals") for name, x in given.items()}
    return {k: x for k, x in before.items() if x and x not in found.values()} | found


def _by_name(
    frame: Frame, role: str, before: str | None, names: Sequence[str]
) -> str | None:
    for name in filter(None, (before, role)):
        if frame.find(name) in names:
            return frame.find(name)
    found = [x for x in names if re.fullmatch(_OTHER_NAMES[role], x, re.I)]
    if role in ("terminated", "truncated", "episode_start"):
        found = [x for x in found if _holds_flags(frame, x)]
    if found[1:]:
        raise SestetError(
            f"{frame.name}: both {found[0]!r} and {found[1]!r} could be the {role}. "
            f"Choose one with Table.{role}, or set that to False."
        )
    return found[0] if found else None


def _holds_flags(frame: Frame, name: str) -> bool:
    values = frame[name].numerals.values
    return bool(((values == 0) | (values == 1)).all())


def _with_done(
    frame: Frame,
    roles: Roles,
    table: Table,
    earlier: Mapping[str, Any],
    free: set[str],
    seen: set[str],
) -> Roles:
    """Gives a column named `done` a role, unless it is a feature or holds no flags."""
    names = [x for x in frame.names if _DONE.fullmatch(x) and x in free]
    names = [x for x in names if key_of(x) not in seen and x not in roles.hidden]
    if not names or not _holds_flags(frame, names[0]):
        return roles
    if roles.terminated:  # `done` then means terminated or truncated.
        is_free = table.truncated is None and not roles.truncated
        return roles._replace(truncated=names[0]) if is_free else roles
    if table.terminated is False or earlier.get("terminated") is False:
        return roles
    return roles._replace(terminated=names[0])


def _require_sure_flags(
    frame: Frame, roles: Roles, table: Table, earlier: Mapping[str, Any]
) -> None:
    """Raises an error if episodes rest only on a flag with an ambiguous name."""
    has_next = any(next_column(frame, x) for x in frame.names)
    if len(roles.flags) != 1 or roles.episode or roles.step or has_next:
        return
    role, name = next(x for x in roles.named.items() if x[1] in roles.flags)
    if _EVERYDAY_FLAG.fullmatch(name) and not (
        getattr(table, role) or earlier.get(role)
    ):
        raise frame[name].error(
            f"it may mark episodes, or not. Set Table.{role}={name!r}, or "
            f"Table.{role}=False."
        )


def next_column(frame: Frame, name: str) -> str | None:
    """The column whose name says that it holds a feature's value after the decision."""
    forms = (x.format(name) for x in ("next_{}", "next {}", "next.{}", "{}_next"))
    return next(filter(None, map(frame.find, forms)), None)


def candidates(frame: Frame, table: Table, roles: Roles) -> list[str]:
    """The columns that may make up the observation."""
    ignored = set(map(frame.find, table.ignore))
    if table.observation is None:
        is_done = _DONE.fullmatch if roles.terminated else lambda _: False
        hidden = {*roles.hidden, *ignored}
        return [x for x in frame.names if x not in hidden and not is_done(x)]
    names = [frame.require(x, "observation") for x in table.observation]
    if both := set(names) & set(roles.hidden):
        raise SestetError(
            f"Table.observation has {min(both)!r}, which has another role."
        )
    return [x for x in dict.fromkeys(names) if x not in ignored]
