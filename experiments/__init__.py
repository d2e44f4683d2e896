"""Many runs: sweeps, tuning and comparison. And estimates of a policy from logs."""

from sestet.experiments.comparison import Standing, compare
from sestet.experiments.intervals import Interval
from sestet.experiments.off_policy_evaluation.estimation import estimate
from sestet.experiments.off_policy_evaluation.estimators import Estimates
from sestet.experiments.recipes import Prepared, prepare
from sestet.experiments.sweeping import Member, sweep
from sestet.experiments.tuning.search import Tuned, tune

__all__ = [
    "Estimates",
    "Interval",
    "Member",
    "Prepared",
    "Standing",
    "Tuned",
    "compare",
    "estimate",
    "prepare",
    "sweep",
    "tune",
]
