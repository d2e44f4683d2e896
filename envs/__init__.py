"""Batched environments: in the graph, or on the host behind the same interface."""

from sestet.envs.base import Environment, TimeStep
from sestet.envs.graph import GraphEnvironment
from sestet.envs.loading import load

__all__ = ["Environment", "GraphEnvironment", "TimeStep", "load"]
