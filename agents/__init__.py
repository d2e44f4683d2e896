"""The agents, and the small values that hold their settings."""

from sestet.agents.base import Agent, DataRequest, ReplaySettings, UpdateResult
from sestet.agents.network_agent import NetworkAgent

# isort: split
# The algorithms import those names from here, as a user's would.
from sestet.agents.sac import SAC

# isort: split
from sestet.agents.a2c import A2C
from sestet.agents.c51 import C51
from sestet.agents.dqn import DQN
from sestet.agents.hidio import HIDIO
from sestet.agents.impala import IMPALA
from sestet.agents.mpo import MPO
from sestet.agents.ppo import PPO
from sestet.agents.sarsa import SARSA
from sestet.agents.td3 import TD3
from sestet.agents.vmpo import VMPO
from sestet.blocks import (
    EntropySettings,
    KLBounds,
    LinearSchedule,
    RepeatActionPrior,
    UniformPrior,
)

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
    "TD3",
    "VMPO",
    "Agent",
    "DataRequest",
    "EntropySettings",
    "KLBounds",
    "LinearSchedule",
    "NetworkAgent",
    "RepeatActionPrior",
    "ReplaySettings",
    "UniformPrior",
    "UpdateResult",
]

DQN.register(C51)  # It was released as a subclass, and still counts as one.
