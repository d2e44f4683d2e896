"""Sonnet modules: encoders, cores, heads, critics and normalisers."""

from sestet.networks import session_support
from sestet.networks.actions import ActionCodec
from sestet.networks.attention import GTrXL
from sestet.networks.calls import call
from sestet.networks.copies import clone
from sestet.networks.cores import GRU, LSTM, unroll
from sestet.networks.critics import (
    CategoricalQHead,
    Critics,
    QHead,
    ReplicatedCritic,
    ValueHead,
)
from sestet.networks.encoders import Encoder
from sestet.networks.heads import DistributionHead
from sestet.networks.mlp import MLP, LayerNormMLP, ResidualMLP, linear
from sestet.networks.nest_encoders import (
    ConvEncoder,
    GridEncoder,
    ResidualConvEncoder,
    SetEncoder,
)
from sestet.networks.normalizers import Normalizer
from sestet.networks.policy import Policy
from sestet.networks.policy_baseline import PolicyBaselineHead, PolicyOutputs
from sestet.networks.renormalization import BatchRenormMLP
from sestet.networks.trunk import Trunk

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "ActionCodec",
    "BatchRenormMLP",
    "CategoricalQHead",
    "ConvEncoder",
    "Critics",
    "DistributionHead",
    "Encoder",
    "GTrXL",
    "GridEncoder",
    "LayerNormMLP",
    "Normalizer",
    "Policy",
    "PolicyBaselineHead",
    "PolicyOutputs",
    "QHead",
    "ReplicatedCritic",
    "ResidualConvEncoder",
    "ResidualMLP",
    "SetEncoder",
    "Trunk",
    "ValueHead",
    "call",
    "clone",
    "linear",
    "unroll",
]

session_support.allow_modules_in_graphs()
