"""The agents, and the small values that hold their settings."""

from sestet.agents.a2c import A2C
from sestet.agents.base import Agent, DataRequest, ReplaySettings, UpdateResult
from sestet.agents.dqn import C51, DQN
from sestet.agents.hidio import HIDIO
from sestet.agents.impala import IMPALA
from sestet.agents.mpo import MPO
from sestet.agents.ppo import PPO
from sestet.agents.priors import RepeatActionPrior, UniformPrior
from sestet.agents.sac import SAC
from sestet.agents.sarsa import SARSA
from sestet.agents.schedules import LinearSchedule
from sestet.agents.temperatures import EntropySettings
from sestet.agents.trust_region import KLBounds
from sestet.agents.vmpo import VMPO

__all__ = [
    "A2C",
    "C51",
    "DQN",
    "HIDIO",
    "IMPALA",
    "MPO",
    "PPO",
    "SAC",
    "SARSA",
    "VMPO",
    "Agent",
    "DataRequest",
    "EntropySettings",
    "KLBounds",
    "LinearSchedule",
    "RepeatActionPrior",
    "ReplaySettings",
    "UniformPrior",
    "UpdateResult",
]
