"""Checks of the logs and of the importance weights, each with a message."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from sestet.data.logged import leakage as leaks
from sestet.experiments.off_policy_evaluation import estimators
from sestet.experiments.off_policy_evaluation.estimators import Terms
from sestet.experiments.off_policy_evaluation.results import Check
from sestet.experiments.off_policy_evaluation.scoring import Scored, Scorer
from sestet.experiments.off_policy_evaluation.wording import number

FEWEST_SAMPLES = 100

_STANDARD_ERRORS = 4  # A difference of this many standard errors is not chance.
_TOLERATED_SHARE = 0.05


def was_skipped(check: Check) -> bool:
    """Whether a check passed only because the logs gave it nothing to test."""
    return check.message.startswith("Not checked")


def _standard_error(values: np.ndarray) -> float:
    return float(values.std()) / math.sqrt(len(values))


def leakage(found: Sequence[leaks.Leak], known_before: Collection[str]) -> Check:
    """`Table.known_before` clears a column, unless the propensities contradict it."""
    if failed := [x for x in found if x.column not in known_before]:
        return Check(
            "leakage",
            False,
            f"{leaks.describe(failed)} The policy could not know that when it acts. "
            f"Train it again with Table.ignore={[x.column for x in failed]}. "
            f"{leaks.if_known_before(failed)}",
        )
    if failed := [x for x in found if x.contradicts_propensities]:
        return Check(
            "leakage",
            False,
            f"Table.known_before lists {failed[0].column!r}, but {failed[0].reason}. "
            "Either it was measured after the decision, or the propensities are wrong.",
        )
    message = "No column seems to have been measured after the decision."
    if found:
        names = ", ".join(repr(x.column) for x in found)
        message = (
            f"Only {names} looks like an outcome, and Table.known_before lists it."
        )
    return Check("leakage", True, message)


def unseen_rows(reused: str | None, has_history: bool) -> Check:
    if reused:
        return Check(
            "unseen_rows",
            False,
            f"{reused.rstrip('.')}. A policy looks too good on the rows that it was "
            "trained on. Evaluate it on other logs, such as later ones.",
        )
    message = "No sign that the policy, or any run before it, learned from these rows."
    if not has_history:
        message = "Not checked: this policy has no record of rows that it learned from."
    return Check("unseen_rows", True, message)


def propensities(scored: Scored, scorer: Scorer, too_small: bool) -> Check:
    """With correct propensities, the importance weights have a mean of at most 1."""
    if scorer.estimates_propensities:
        return Check(
            "propensities",
            True,
            "Not checked: the logs have no propensities, so they were estimated from "
            "the columns. Hidden causes are not covered: the results are biased if "
            "anything else influenced both the action and the reward. For a randomised "
            "test, set Table.propensity to the chance of each action.",
        )
    weight = scored.decisions.weight
    excess = max(_TOLERATED_SHARE, _STANDARD_ERRORS * _standard_error(weight))
    if too_small or weight.mean() > 1 + excess:
        return Check(
            "propensities",
            False,
            "Some actions were logged more often than their propensities allow: the "
            f"weights have a mean of {weight.mean():.2f}, which should be 1. Unless a "
            "column leaks, the propensities are wrong. A propensity is the chance of "
            "the action that was taken.",
        )
    message = "No action was logged more often than its propensities allow."
    return Check("propensities", True, message)


def overlap(scored: Scored, scorer: Scorer) -> Check:
    """Fails if too many of the policy's actions had almost no chance in the logs.

    The threshold is lower for a policy that seldom differs from the logs, since its
    lift comes only from the rows where it differs.
    """
    weight, noise = scored.decisions.weight, 0.0
    if scorer.estimates_propensities:
        uncovered, cause = scored.uncovered.mean(), ""
    else:
        # The expected weight is 1, minus the policy's probability of actions that had
        # no chance.
        uncovered, noise = 1 - weight.mean(), _STANDARD_ERRORS * _standard_error(weight)
        cause = (
            f" (or the propensities are too high: the weights have a mean of "
            f"{weight.mean():.2f}, not 1)"
        )
    differs = 1.0 if scorer.is_continuous else 1 - np.mean(weight * scored.propensity)
    advice = "The logs cannot show what it would earn. Log with some exploration."
    if uncovered > max(noise, np.clip(differs / 2, 0.005, _TOLERATED_SHARE)):
        return Check(
            "overlap",
            False,
            f"In {uncovered:.0%} of decisions, the policy picks an action that had "
            f"almost no chance in the logs{cause}. {advice}",
        )
    is_rule = not scorer.is_continuous and np.mean(scored.propensity > 0.99) > 0.9
    if scorer.estimates_propensities and is_rule and differs > 0:
        message = "A fixed rule seems to have chosen the logged actions"
        return Check("overlap", False, f"{message}, and the policy differs. {advice}")
    return Check("overlap", True, "The logs gave the policy's actions a fair chance.")


def effective_sample(terms: Terms, unit: str) -> Check:
    size = estimators.effective_size(terms.weight)
    message = (
        f"For this policy, the {len(terms.weight):,} logged {unit}s are worth an "
        f"effective sample of {size:,.0f}."
    )
    if size >= FEWEST_SAMPLES:
        return Check("effective_sample", True, message)
    message += (
        f" The intervals need at least {FEWEST_SAMPLES}. Log more, or log with a "
        "policy that is closer to this one."
    )
    if unit == "episode":
        message += (
            " Weights multiply over the steps, so long episodes leave only the direct "
            "method (dm), whose errors are unknown."
        )
    return Check("effective_sample", False, message)


def agreement(terms: Terms, scorer: Scorer, one_step: bool) -> Check:
    """With correct propensities, IPS and doubly robust estimate the same number."""
    if np.isnan(terms.dm).any():
        return Check(
            "agreement", True, "Not checked: there is no model of the rewards."
        )
    if estimators.effective_size(terms.weight) < FEWEST_SAMPLES:
        return Check("agreement", True, "Not checked: the effective sample is small.")
    centre = terms.logged.mean()
    # Measured from the mean reward, so that an offset in the rewards adds no noise.
    ips = terms.ips - one_step * centre * (terms.weight - 1)
    gaps, taken = ips - terms.dr, terms.logged - terms.error
    spread = math.sqrt(np.mean((terms.dm - centre) ** 2 + (taken - centre) ** 2) / 2)
    # The kernel window for continuous actions and estimated propensities each bias IPS
    # a little.
    share = 0.05 + 0.25 * scorer.is_continuous + 0.1 * scorer.estimates_propensities
    limit = max(share * spread, _STANDARD_ERRORS * _standard_error(gaps))
    gap = (
        "Reweighting the logs and the doubly robust estimate differ by "
        f"{number(abs(gaps.mean()), 2)}"
    )
    if abs(gaps.mean()) <= limit + 1e-9 * abs(centre):
        return Check("agreement", True, f"{gap}, which is within their errors.")
    return Check(
        "agreement",
        False,
        f"{gap}, far more than their errors allow. Either the propensities are wrong, "
        "or a column was measured after the decision.",
    )
