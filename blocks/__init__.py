"""The parts that agents are made of."""

from sestet.blocks.actor_critic import ActorCritic, Outputs, Rollout
from sestet.blocks.bandits.arms import Arms
from sestet.blocks.bandits.choosing import greedy_probs
from sestet.blocks.bandits.posterior import LinearPosterior
from sestet.blocks.bandits.trunk import LinearTrunk
from sestet.blocks.constraints.cost_critics import CostCritic, CostValue
from sestet.blocks.constraints.cost_limit import CostLimit
from sestet.blocks.exploration import (
    EpsilonGreedy,
    epsilon_greedy,
    epsilon_greedy_log_prob,
    noisy_log_prob,
)
from sestet.blocks.history import Memory
from sestet.blocks.imitation import Imitation
from sestet.blocks.minibatches import run_epochs
from sestet.blocks.mixer import Mixer, TeamBatch
from sestet.blocks.optimizer import Multiplier, Optimizer
from sestet.blocks.priors import RepeatActionPrior, UniformPrior
from sestet.blocks.rewards import RewardScale
from sestet.blocks.schedules import LinearSchedule, scheduled
from sestet.blocks.target import Target
from sestet.blocks.temperature import EntropySettings, SoftDraw, Temperature
from sestet.blocks.trust_region import KLBounds, TrustRegion
from sestet.blocks.windows import Steps, Windows

__all__ = [
    "ActorCritic",
    "Arms",
    "CostCritic",
    "CostLimit",
    "CostValue",
    "EntropySettings",
    "EpsilonGreedy",
    "Imitation",
    "KLBounds",
    "LinearPosterior",
    "LinearSchedule",
    "LinearTrunk",
    "Memory",
    "Mixer",
    "Multiplier",
    "Optimizer",
    "Outputs",
    "RepeatActionPrior",
    "RewardScale",
    "Rollout",
    "SoftDraw",
    "Steps",
    "Target",
    "TeamBatch",
    "Temperature",
    "TrustRegion",
    "UniformPrior",
    "Windows",
    "epsilon_greedy",
    "epsilon_greedy_log_prob",
    "greedy_probs",
    "noisy_log_prob",
    "run_epochs",
    "scheduled",
]
