"""Collecting rollouts from in-graph and Python environments."""
