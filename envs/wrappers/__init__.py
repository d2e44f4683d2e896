"""Wrappers that keep a task in the graph. `load` knows these by their bare names."""

from sestet.envs.wrappers.noise import ActionNoise, ObservationNoise
from sestet.envs.wrappers.randomize import Randomize
from sestet.envs.wrappers.timing import ActionDelay, ObservationHistory

__all__ = [
    "ActionDelay",
    "ActionNoise",
    "ObservationHistory",
    "ObservationNoise",
    "Randomize",
]
