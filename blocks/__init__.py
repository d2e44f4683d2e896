"""The parts that agents are made of."""

from sestet.blocks.actor_critic import ActorCritic, Outputs, Rollout
from sestet.blocks.exploration import epsilon_greedy
from sestet.blocks.minibatches import run_epochs
from sestet.blocks.optimizer import Optimizer
from sestet.blocks.priors import RepeatActionPrior, UniformPrior
from sestet.blocks.rewards import RewardScale
from sestet.blocks.schedules import LinearSchedule, scheduled
from sestet.blocks.target import Target
from sestet.blocks.temperature import EntropySettings, SoftDraw, Temperature
from sestet.blocks.trust_region import KLBounds, TrustRegion
from sestet.blocks.windows import Steps, Windows

__all__ = [
    "ActorCritic",
    "EntropySettings",
    "KLBounds",
    "LinearSchedule",
    "Optimizer",
    "Outputs",
    "RepeatActionPrior",
    "RewardScale",
    "Rollout",
    "SoftDraw",
    "Steps",
    "Target",
    "Temperature",
    "TrustRegion",
    "UniformPrior",
    "Windows",
    "epsilon_greedy",
    "run_epochs",
    "scheduled",
]
