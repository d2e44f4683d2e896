"""Reinforcement-learning maths as pure tensor functions."""

from sestet.ops.distributional import (
    categorical_double_q_learning,
    categorical_l2_project,
    categorical_q_learning,
    categorical_td_learning,
    quantile_q_learning,
    quantile_regression_loss,
    truncated_quantiles,
)
from sestet.ops.distributions import epsilon_greedy, greedy, softmax
from sestet.ops.exploration import add_gaussian_noise, add_ornstein_uhlenbeck_noise
from sestet.ops.gradients import clip_gradient
from sestet.ops.mpo import (
    LagrangePenalty,
    MpoOutputs,
    kl_constraint_loss,
    mpo_loss,
    vmpo_loss,
)
from sestet.ops.off_policy import (
    VTraceOutput,
    retrace,
    vtrace,
    vtrace_td_error_and_advantage,
)
from sestet.ops.policy_gradients import (
    action_importance_ratio,
    clipped_surrogate_pg_loss,
    dpg_loss,
    entropy_loss,
    policy_gradient_loss,
)
from sestet.ops.returns import (
    discounted_returns,
    generalized_advantage_estimation,
    lambda_returns,
    n_step_bootstrapped_returns,
    n_step_transitions,
)
from sestet.ops.search import SearchOutput, gumbel_search
from sestet.ops.target_updates import incremental_update, periodic_update
from sestet.ops.transforms import (
    signed_hyperbolic,
    signed_parabolic,
    transform_from_2hot,
    transform_to_2hot,
)
from sestet.ops.value_learning import (
    double_q_learning,
    expected_sarsa,
    expectile_loss,
    huber_loss,
    q_learning,
    sarsa,
    td_learning,
)

__all__ = [
    "LagrangePenalty",
    "MpoOutputs",
    "SearchOutput",
    "VTraceOutput",
    "action_importance_ratio",
    "add_gaussian_noise",
    "add_ornstein_uhlenbeck_noise",
    "categorical_double_q_learning",
    "categorical_l2_project",
    "categorical_q_learning",
    "categorical_td_learning",
    "clip_gradient",
    "clipped_surrogate_pg_loss",
    "discounted_returns",
    "double_q_learning",
    "dpg_loss",
    "entropy_loss",
    "epsilon_greedy",
    "expected_sarsa",
    "expectile_loss",
    "generalized_advantage_estimation",
    "greedy",
    "gumbel_search",
    "huber_loss",
    "incremental_update",
    "kl_constraint_loss",
    "lambda_returns",
    "mpo_loss",
    "n_step_bootstrapped_returns",
    "n_step_transitions",
    "periodic_update",
    "policy_gradient_loss",
    "q_learning",
    "quantile_q_learning",
    "quantile_regression_loss",
    "retrace",
    "sarsa",
    "signed_hyperbolic",
    "signed_parabolic",
    "softmax",
    "td_learning",
    "transform_from_2hot",
    "transform_to_2hot",
    "truncated_quantiles",
    "vmpo_loss",
    "vtrace",
    "vtrace_td_error_and_advantage",
]
