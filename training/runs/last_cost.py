"""Whether the last policy kept to its `cost_limit`, as it must to be handed out."""

import weakref
from typing import Any, NamedTuple

from sestet.agents.base import Agent
from sestet.utils import settings
from sestet.utils.errors import SestetError

# For each agent: its `steps` at its latest evaluation, and the cost that was measured.
_MEASURED: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class LastCost(NamedTuple):
    """A last policy's mean cost, None if it was not evaluated, and its limit."""

    cost: float | None
    limit: float


def note(agent: Agent, cost: float | None) -> None:
    """Records the cost of an agent's present policy; None if it is not known."""
    _MEASURED[agent] = float(agent.steps.numpy()), cost


def of_agent(agent: Agent) -> LastCost | None:
    """The cost of an agent's present policy; None if the agent has no limit."""
    if not (constraint := agent.data_request.constraint):
        return None
    steps, cost = _MEASURED.get(agent, (None, None))
    return LastCost(cost if steps == agent.steps.numpy() else None, constraint.limit)


def is_checked(best: bool, last: bool) -> bool:
    """Whether the caller has named neither policy, and so must get a safe one."""
    settings.require(settings.Flag, last=last)
    if best and last:
        raise SestetError("Ask for the best policy or for the last, not for both.")
    return not (best or last)


def require_within_limit(found: LastCost | None, owner: object) -> None:
    """Raises an error unless an evaluation has shown that the policy keeps to it."""
    if found is None or (found.cost is not None and found.cost <= found.limit):
        return
    fault = "has not been evaluated, so it may be"
    if found.cost is not None:
        fault = f"cost {found.cost:.4g} in its evaluation, which is"
    raise SestetError(
        f"The last policy of {owner} {fault} over the cost_limit of {found.limit:g}. "
        "For the run's best policy within the limit, give --best, or best=True with "
        "the run directory. To take the last policy anyway, give --last, or last=True."
    )
