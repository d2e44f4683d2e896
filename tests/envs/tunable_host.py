"""The task of `tunable.py` for the host. A process imports it without TensorFlow."""

import gymnasium
import numpy as np


class Task(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, info=None):
        self.level, self.goal, self.note = 1.0, np.zeros(3, np.float32), None
        self._info = info or {}

    def raise_level(self, by=1.0):
        self.level += by
        return self.level

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), self._info

    def step(self, action):
        reward = float(self.level + np.sum(self.goal))
        return np.zeros(1, np.float32), reward, False, False, self._info


def make(**options):
    return gymnasium.wrappers.TimeLimit(Task(**options), 2)
