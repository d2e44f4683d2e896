"""Where blocks find an agent's reducer, which a trainer may replace later."""

import dataclasses
from typing import Any

from sestet.utils.distribute.reduction import Reducer


@dataclasses.dataclass(eq=False)
class ReducerSlot:
    """Holds the reducer that an agent and all its blocks share."""

    reducer: Reducer


def slot_of(agent: Any) -> ReducerSlot:
    """An `Agent`'s slot, or a new slot for any other object with a `reducer`."""
    return getattr(agent, "reducer_slot", None) or ReducerSlot(agent.reducer)
