"""Specs, nests, nested distributions, seeds and the `Transition` type."""

from sestet.utils import nests, privileged, settings
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.distribution_specs import (
    DistributionSpec,
    distribution_parameters,
    nested_distributions_from_specs,
)
from sestet.utils.distributions import (
    compute_log_probability,
    nested_entropy,
    nested_kl_divergence,
    nested_mode,
    nested_sample,
)
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.schema_change import SchemaChange
from sestet.utils.seeds import (
    Seed,
    fold_seed,
    random_integers,
    random_normal,
    random_uniform,
    split_seed,
)
from sestet.utils.simulator import Simulator
from sestet.utils.spaces import space_from_spec, spec_from_space
from sestet.utils.specs import Spec, conform, get_outer_rank, zeros
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition

__all__ = [
    "DistributionSpec",
    "Metrics",
    "Nest",
    "Reducer",
    "SchemaChange",
    "Seed",
    "SestetError",
    "Simulator",
    "Spec",
    "Transition",
    "compute_log_probability",
    "conform",
    "distribution_parameters",
    "fold_seed",
    "get_outer_rank",
    "nested_distributions_from_specs",
    "nested_entropy",
    "nested_kl_divergence",
    "nested_mode",
    "nested_sample",
    "nests",
    "privileged",
    "random_integers",
    "random_normal",
    "random_uniform",
    "settings",
    "space_from_spec",
    "spec_from_space",
    "split_seed",
    "zeros",
]
