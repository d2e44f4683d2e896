"""Sonnet modules: encoders, cores, heads, critics and normalisers."""

from sestet.networks.actions import ActionCodec
from sestet.networks.encoders.nest_encoders import (
    BoardEncoder,
    ConvEncoder,
    GridEncoder,
    ResidualConvEncoder,
    SetEncoder,
)
from sestet.networks.encoders.observation_encoder import Encoder
from sestet.networks.heads.critics import (
    CategoricalQHead,
    Critics,
    QHead,
    ReplicatedCritic,
    ValueHead,
)
from sestet.networks.heads.distribution_heads import DistributionHead
from sestet.networks.heads.policy import Policy
from sestet.networks.heads.policy_baseline import PolicyBaselineHead, PolicyOutputs
from sestet.networks.interop import sessions
from sestet.networks.interop.calls import call
from sestet.networks.interop.cloning import clone
from sestet.networks.layers.dropout import Dropout
from sestet.networks.layers.mlp import MLP, LayerNormMLP, ResidualMLP, linear
from sestet.networks.layers.normalizers import Normalizer
from sestet.networks.layers.renormalization import BatchRenormMLP
from sestet.networks.recurrent.attention import GTrXL
from sestet.networks.recurrent.cores import GRU, LSTM, unroll
from sestet.networks.trunk import Trunk

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "ActionCodec",
    "BatchRenormMLP",
    "BoardEncoder",
    "CategoricalQHead",
    "ConvEncoder",
    "Critics",
    "DistributionHead",
    "Dropout",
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

sessions.allow_modules_in_graphs()
