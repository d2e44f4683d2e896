"""Sonnet modules: encoders, cores, heads, critics and normalisers."""

from sestet.networks import session_support
from sestet.networks.cores import GRU, LSTM, unroll
from sestet.networks.critics import CategoricalQHead, QHead, ReplicatedCritic, ValueHead
from sestet.networks.encoders import Encoder
from sestet.networks.heads import DistributionHead
from sestet.networks.mlp import MLP
from sestet.networks.normalizers import Normalizer
from sestet.networks.policy_baseline import PolicyBaselineHead, PolicyOutputs

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "CategoricalQHead",
    "DistributionHead",
    "Encoder",
    "Normalizer",
    "PolicyBaselineHead",
    "PolicyOutputs",
    "QHead",
    "ReplicatedCritic",
    "ValueHead",
    "unroll",
]

session_support.allow_modules_in_graphs()
