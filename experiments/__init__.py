"""Sweeps, hyperparameter tuning, comparison of runs, and off-policy evaluation."""

from sestet.experiments.comparison import Standing, compare
from sestet.experiments.intervals import Interval
from sestet.experiments.off_policy_evaluation.estimation import estimate
from sestet.experiments.off_policy_evaluation.results import (
    Check,
    ConstantLift,
    Estimates,
    Lift,
)
from sestet.experiments.recipes import Prepared, list_agents, prepare
from sestet.experiments.sweeping import Member, sweep
from sestet.experiments.tuning.search import Tuned, tune

__all__ = [
    "Check",
    "ConstantLift",
    "Estimates",
    "Interval",
    "Lift",
    "Member",
    "Prepared",
    "Standing",
    "Tuned",
    "compare",
    "estimate",
    "list_agents",
    "prepare",
    "sweep",
    "tune",
]
