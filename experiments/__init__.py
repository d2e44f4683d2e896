"""Estimates of a policy from logs."""

from sestet.experiments.estimates.estimation import estimate
from sestet.experiments.estimates.estimators import Estimates, Interval

__all__ = ["Estimates", "Interval", "estimate"]
