"""What off-policy evaluation returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sestet.experiments.intervals import Interval


class ConstantLift(NamedTuple):
    """A policy's lift over always taking `action`, with its 95% interval."""

    value: float
    low: float
    high: float
    action: Any


class Lift(NamedTuple):
    """How much more a policy earns in an episode than two simple alternatives.

    Attributes:
        logged: The lift over the policy that wrote the logs.
        best_constant: The lift over the best single action for everyone. None if the
            logs cannot evaluate any such action.
    """

    logged: Interval
    best_constant: ConstantLift | None


class Check(NamedTuple):
    """A check of the logs or of the estimates, and what it found, in plain words."""

    name: str
    passed: bool
    message: str


class Estimates(NamedTuple):
    """A policy's return in an episode, and whether it can be trusted.

    Attributes:
        ips: The estimate by inverse propensity scoring.
        snips: Self-normalised IPS, whose weights are scaled to a mean of 1. None if the
            logs never took the policy's actions.
        dm: The direct method: a model of the reward, or fitted Q evaluation. None if
            that would need a value for too many actions.
        dr: Doubly robust: the direct method, corrected by its weighted errors.
        logged: The mean return in the logs themselves.
        effective_samples: The effective sample size of the weights, in episodes.
        lift: Paired differences of doubly robust estimates.
        checks: What was checked.
        verdict: Against the logs: "better", "worse" or "unclear"; or "unsupported" if
            a failed check leaves the numbers without meaning.
        reason: The reason for the verdict, in a sentence or two.
        sampling: The same results for the policy that the export's `sample` serves.
    """

    ips: Interval | None
    snips: Interval | None
    dm: Interval | None
    dr: Interval | None
    logged: float
    effective_samples: float
    lift: Lift
    checks: Sequence[Check] = ()
    verdict: str = "unsupported"
    reason: str = "Nothing was checked."
    sampling: "Estimates | None" = None
