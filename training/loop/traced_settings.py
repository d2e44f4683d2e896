"""Noticing a setting that was assigned to an agent after its loop was traced."""

import dataclasses

from sestet.agents.base import Agent
from sestet.utils.errors import SestetError
from sestet.utils.variables import modules


class TracedSettings:
    """The settings of an agent, or of each team's agent, when the loop was traced."""

    def __init__(self, agent: Agent) -> None:
        self._traced = [
            (part, getattr(part, "trunk", None), field.name, getattr(part, field.name))
            for part in modules.parts(agent)
            if isinstance(part, Agent) and dataclasses.is_dataclass(part)
            for field in dataclasses.fields(part)
            if field.name not in getattr(part, "_HELD_IN_VARIABLES", ())
        ]

    def complaint(self) -> SestetError | None:
        """The error to raise, if the loop would ignore a change."""
        for agent, trunk, name, traced in self._traced:
            # Filling in such a setting matters only if it rebuilds the networks.
            settled = getattr(agent, "_SETTLED_BY_A_RUN", ())
            is_open = traced is None and name in settled
            if is_open and trunk is not None and getattr(agent, "trunk", None) is trunk:
                continue
            now = getattr(agent, name)
            is_plain = all(isinstance(x, int | float | str) for x in (now, traced))
            if now is not traced and not (is_plain and now == traced):
                return SestetError(
                    f"{type(agent).__name__}.{name} was assigned after the trainer "
                    "was built, and its compiled loop would keep the old value. If "
                    "the setting takes a schedule, give it `lambda _: variable` and "
                    "assign to that tf.Variable. Otherwise, make a new trainer."
                )
        return None
