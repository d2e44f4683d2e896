"""The agents, and the small values that hold their settings."""

from sestet.agents.base import (
    Agent,
    DataRequest,
    Hindsight,
    ReplaySettings,
    UpdateResult,
)
from sestet.agents.network_agent import NetworkAgent

# isort: split
# The algorithms import those names from here, as a user's would.
from sestet.agents.actor_critic_agent import ActorCriticAgent
from sestet.agents.bandit import BanditAgent, LinearBanditAgent
from sestet.agents.replay_agent import ReplayAgent

# isort: split
from sestet.agents.dqn import DQN
from sestet.agents.sac import SAC

# isort: split
from sestet.agents.a2c import A2C
from sestet.agents.alphazero import AlphaZero
from sestet.agents.bc import BC
from sestet.agents.c51 import C51
from sestet.agents.cql import CQL
from sestet.agents.crossq import CrossQ
from sestet.agents.hidio import HIDIO
from sestet.agents.impala import IMPALA
from sestet.agents.iql import IQL
from sestet.agents.linear_thompson import LinearThompson
from sestet.agents.linucb import LinUCB
from sestet.agents.mpo import MPO
from sestet.agents.neural_linear import NeuralLinear
from sestet.agents.ppo import PPO
from sestet.agents.pqn import PQN
from sestet.agents.qrdqn import QRDQN
from sestet.agents.sarsa import SARSA
from sestet.agents.td3 import TD3
from sestet.agents.tqc import TQC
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
    "BC",
    "C51",
    "CQL",
    "DQN",
    "HIDIO",
    "IMPALA",
    "IQL",
    "MPO",
    "PPO",
    "PQN",
    "QRDQN",
    "SAC",
    "SARSA",
    "TD3",
    "TQC",
    "VMPO",
    "ActorCriticAgent",
    "Agent",
    "AlphaZero",
    "BanditAgent",
    "CrossQ",
    "DataRequest",
    "EntropySettings",
    "Hindsight",
    "KLBounds",
    "LinUCB",
    "LinearBanditAgent",
    "LinearSchedule",
    "LinearThompson",
    "NetworkAgent",
    "NeuralLinear",
    "RepeatActionPrior",
    "ReplayAgent",
    "ReplaySettings",
    "UniformPrior",
    "UpdateResult",
]
