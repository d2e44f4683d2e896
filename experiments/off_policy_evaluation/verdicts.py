"""From scored rows to estimates, checks and a verdict."""

from collections.abc import Mapping, Sequence

from sestet.experiments.intervals import Interval
from sestet.experiments.off_policy_evaluation import checks, estimators, wording
from sestet.experiments.off_policy_evaluation.results import (
    Check,
    ConstantLift,
    Estimates,
)
from sestet.experiments.off_policy_evaluation.scoring import (
    CONSTANT,
    NAMED_CONSTANT,
    Scored,
    Scorer,
)

_ORDER = (
    "leakage",
    "unseen_rows",
    "propensities",
    "overlap",
    "effective_sample",
    "agreement",
    "drift",
)
"""From causes to symptoms, since the first check that fails is given as the reason."""


def unit_of(scored: Scored) -> str:
    return "episode" if scored.decisions.age.any() else "decision"


def judge(
    scores: Mapping[str, Scored],
    scorer: Scorer,
    of_the_logs: Sequence[Check],
    small_propensities: bool,
    discount: float,
    seed: int,
) -> dict[str, Estimates]:
    """The estimates and the verdict for each policy.

    Args:
        scores: What `scorer` gave for all the rows.
        scorer: The `Scorer` that computed them.
        of_the_logs: The checks that do not depend on the policy.
        small_propensities: Whether the logs contradict their own propensities.
        discount: The discount factor.
        seed: The seed of the bootstrap.
    """
    first = next(iter(scores.values()))
    bootstrap = estimators.Bootstrap(first.decisions.age, discount, seed)
    unit, results = unit_of(first), {}
    constants = {
        x: estimators.terms_of(scores[x].decisions, discount)
        for x in (CONSTANT, NAMED_CONSTANT)
        if x in scores
    }
    for name in [x for x in scores if x not in constants]:
        scored = scores[name]
        found = bootstrap.estimates(scored.decisions)
        terms = estimators.terms_of(scored.decisions, discount)
        if lifts := [bootstrap.lift(terms, x) for x in constants.values()]:
            lift = ConstantLift(*_over_constant(lifts[0], lifts[-1]), scorer.constant)
            found = found._replace(lift=found.lift._replace(best_constant=lift))
        done = [
            *of_the_logs,
            checks.propensities(scored, scorer, small_propensities),
            checks.overlap(scored, scorer),
            checks.effective_sample(terms, unit),
            checks.agreement(terms, scorer, unit == "decision"),
        ]
        found = found._replace(checks=sorted(done, key=lambda x: _ORDER.index(x.name)))
        verdict, reason = _verdict(found, unit, scorer.estimates_propensities)
        results[name] = found._replace(verdict=verdict, reason=reason)
    return results


def _over_constant(cross_fitted: Interval, named: Interval) -> Interval:
    """The cross-fitted lift, with an interval that also holds for the named action.

    When folds disagree, each is scored on an action that did badly in that fold. Alone,
    that could make a policy seem to beat the very action that it always takes.
    """
    if named.low == named.high:
        return named
    low, high = min(cross_fitted.low, named.low), max(cross_fitted.high, named.high)
    return Interval(cross_fitted.value, low, high)


def _verdict(found: Estimates, unit: str, is_estimated: bool) -> tuple[str, str]:
    failed = [x for x in found.checks if not x.passed]
    # Drift may make the policy worse, but the estimates are still valid for these logs.
    if failed and failed[0].name != "drift":
        return "unsupported", failed[0].message
    lift, constant = found.lift
    verdict = "better" if lift.low > 0 else "worse" if lift.high < 0 else "unclear"
    interval = f"95% interval {wording.span(lift, True)}"
    if verdict == "unclear":
        reason = (
            "The logs cannot tell this policy from the one that wrote them: the lift "
            f"is {wording.difference(lift.value)} per {unit} ({interval})."
        )
    else:
        reason = (
            f"The policy earns {wording.number(abs(lift.value), 3)} "
            f"{'more' if verdict == 'better' else 'less'} per {unit} than the logs did "
            f"({interval})."
        )
    sentences = [reason, _against_constant(constant)]
    if is_estimated:
        sentences.append("This assumes that no hidden cause chose the logged actions.")
    if failed:
        sentences.append("These logs have drifted from those that it was trained on.")
    return verdict, " ".join(filter(None, sentences))


def _against_constant(lift: ConstantLift | None) -> str:
    if lift is None:
        return ""
    always = f"always choosing {wording.action(lift.action)}"
    if lift.low > 0:
        return f"It beats {always}, the best constant action."
    if lift.high < 0:
        return f"It earns less than {always}."
    if lift.low == lift.high:
        return f"It is the same as {always}."
    return f"It is not shown to beat {always}."
