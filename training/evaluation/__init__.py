"""Scoring a policy in an environment, during a run or after it."""
