"""Batched environments, in-graph or in Python, behind one interface."""

from sestet.envs.base import Environment, TimeStep
from sestet.envs.checks.report import check
from sestet.envs.game import Game
from sestet.envs.graph import GraphEnvironment
from sestet.envs.graph_players import MultiPlayerEnvironment, TurnBasedEnvironment
from sestet.envs.gymnasium_view import to_gymnasium
from sestet.envs.loading.loader import load
from sestet.envs.wrappers import (
    ActionDelay,
    ActionNoise,
    ObservationHistory,
    ObservationNoise,
    Randomize,
)
from sestet.envs.wrappers.base import GraphWrapper

__all__ = [
    "ActionDelay",
    "ActionNoise",
    "Environment",
    "Game",
    "GraphEnvironment",
    "GraphWrapper",
    "MultiPlayerEnvironment",
    "ObservationHistory",
    "ObservationNoise",
    "Randomize",
    "TimeStep",
    "TurnBasedEnvironment",
    "check",
    "load",
    "to_gymnasium",
]
