"""The losses of MPO and V-MPO, with their Lagrange duals."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_range, op
from sestet.ops.primitives import constant_if, keep, size, weigh, widen
from sestet.utils.errors import SestetError

Projection = Callable[[tf.Tensor], tf.Tensor]

_TINY = 1e-10


class LagrangePenalty(NamedTuple):
    """A constraint and its multiplier.

    Attributes:
        alpha: The multiplier before projection, usually a variable: a scalar, or [D]
            with `per_dimension`.
        epsilon: The bound, a scalar.
        per_dimension: Whether the KL has a last axis D, with a bound for each entry.
    """

    alpha: TensorLike
    epsilon: TensorLike
    per_dimension: bool = False


class MpoOutputs(NamedTuple):
    """The parts of an MPO or V-MPO loss, before their weights are applied.

    Attributes:
        temperature_loss: The temperature's dual: [...] in MPO, a scalar in V-MPO.
        policy_loss: The weighted negative log-likelihood, [...].
        kl_loss: The sum of the KL penalties, [...].
        alpha_loss: The sum of the multipliers' duals, [...].
        normalized_weights: The weight of each sample, shaped like the samples.
        num_samples: How many samples share a total weight of 1; a float scalar.
    """

    temperature_loss: tf.Tensor
    policy_loss: tf.Tensor
    kl_loss: tf.Tensor
    alpha_loss: tf.Tensor
    normalized_weights: tf.Tensor
    num_samples: tf.Tensor


KlConstraints = Sequence[tuple[TensorLike, LagrangePenalty]]


def keep_positive(alpha: tf.Tensor) -> tf.Tensor:
    """The default projection: at least 1e-10, or float16's least normal number."""
    return tf.maximum(alpha, 2.0**-14 if alpha.dtype == tf.float16 else _TINY)


@op
def kl_constraint_loss(
    kl: TensorLike,
    penalty: LagrangePenalty,
    projection_operator: Projection = keep_positive,
    use_stop_gradient: bool = True,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The two losses that hold a KL below `penalty.epsilon`.

    Args:
        kl: [...], or [..., D] if `penalty.per_dimension`.
        penalty: The multiplier and the bound.
        projection_operator: Maps `penalty.alpha` to a positive number.
        use_stop_gradient: Whether each loss trains only its own side.

    Returns:
        `kl_loss` = alpha * kl, which trains the policy, [...]; `alpha_loss` =
        alpha * (epsilon - kl), which trains the multiplier, [...]; and the projected
        alpha.
    """
    form = "... D" if penalty.per_dimension else "..."
    alpha_forms = f"| D | {form}" if penalty.per_dimension else f"| {form}"
    kl, alpha, epsilon = check(
        kl=(kl, form),
        **{
            "penalty.alpha": (penalty.alpha, f"setting: {alpha_forms}"),
            "penalty.epsilon": (penalty.epsilon, "setting:"),
        },
    )
    alpha = projection_operator(alpha)
    kl_loss = constant_if(use_stop_gradient, alpha) * kl
    alpha_loss = alpha * (epsilon - constant_if(use_stop_gradient, kl))
    if penalty.per_dimension:
        return tf.reduce_sum(kl_loss, -1), tf.reduce_sum(alpha_loss, -1), alpha
    return kl_loss, alpha_loss, alpha


@op
def mpo_loss(
    sample_log_probs: TensorLike,
    sample_q_values: TensorLike,
    temperature_constraint: LagrangePenalty,
    kl_constraints: KlConstraints,
    projection_operator: Projection = keep_positive,
    policy_loss_weight: float = 1.0,
    temperature_loss_weight: float = 1.0,
    kl_loss_weight: float = 1.0,
    alpha_loss_weight: float = 1.0,
    sample_axis: int = 0,
    use_stop_gradient: bool = True,
) -> tuple[tf.Tensor, MpoOutputs]:
    """MPO's loss for each state, [...], and its parts.

    The policy is fitted to sampled actions, weighted by softmax(Q / temperature).

    Args:
        sample_log_probs: The policy's log-probabilities of S actions, [S, ...].
        sample_q_values: Their values, [S, ...]. The temperature's dual has a
            gradient with respect to them, so take them from a target critic.
        temperature_constraint: The temperature, and the bound on the weights' KL
            from uniform.
        kl_constraints: Pairs of a KL and a penalty, as for `kl_constraint_loss`.
        projection_operator: Maps the temperature and multipliers to positive ones.
        policy_loss_weight: The factor on `policy_loss` in the total.
        temperature_loss_weight: The factor on `temperature_loss`.
        kl_loss_weight: The factor on `kl_loss`.
        alpha_loss_weight: The factor on `alpha_loss`.
        sample_axis: The index of the axis S.
        use_stop_gradient: Whether the weights are constants, and each KL loss
            trains only its own side.
    """
    log_probs, q_values = check(
        sample_log_probs=(sample_log_probs, "S ..."),
        sample_q_values=(sample_q_values, "S ..."),
    )
    rank = log_probs.shape.rank
    if rank is not None and not -rank <= sample_axis < rank:
        raise SestetError(
            f"sample_axis: expected an axis of shape {log_probs.shape}, "
            f"got {sample_axis}."
        )
    dtype, q_values = q_values.dtype, widen(q_values)
    temperature, epsilon = _temperature(
        temperature_constraint, projection_operator, q_values
    )
    count = tf.cast(size(q_values, sample_axis), q_values.dtype)
    peak = tf.stop_gradient(tf.reduce_max(q_values, sample_axis, keepdims=True))
    scores = tf.exp((q_values - peak) / temperature)
    weights = scores / tf.reduce_sum(scores, sample_axis, keepdims=True)
    weights = constant_if(use_stop_gradient, tf.cast(weights, dtype))
    log_mean = tf.math.log(tf.reduce_mean(scores, sample_axis))
    dual = temperature * (epsilon + log_mean) + tf.squeeze(peak, sample_axis)

    policy_loss = -tf.reduce_sum(weigh(weights, log_probs), sample_axis)
    parts = MpoOutputs(
        tf.cast(dual, dtype),
        policy_loss,
        *_kl_losses(
            kl_constraints, policy_loss, projection_operator, use_stop_gradient
        ),
        weights,
        tf.cast(count, dtype),
    )
    factors = temperature_loss_weight, policy_loss_weight
    return _total(parts, *factors, kl_loss_weight, alpha_loss_weight), parts


@op
def vmpo_loss(
    sample_log_probs: TensorLike,
    advantages: TensorLike,
    temperature_constraint: LagrangePenalty,
    kl_constraints: KlConstraints,
    projection_operator: Projection = keep_positive,
    restarting_weights: TensorLike = None,
    importance_weights: TensorLike = None,
    top_k_fraction: float = 0.5,
    policy_loss_weight: float = 1.0,
    temperature_loss_weight: float = 1.0,
    kl_loss_weight: float = 1.0,
    alpha_loss_weight: float = 1.0,
    *,
    use_stop_gradient: bool = True,
) -> tuple[tf.Tensor, MpoOutputs]:
    """V-MPO's loss for each step, [...], and its parts. Minimise its mean.

    The policy is fitted to the batch's best actions, weighted by the softmax of
    advantage / temperature over them all.

    Args:
        sample_log_probs: The policy's log-probabilities of the actions taken, [...].
        advantages: Their advantages, [...]. The temperature's dual has a gradient
            with respect to them, so pass constants.
        temperature_constraint: As for `mpo_loss`.
        kl_constraints: As for `mpo_loss`.
        projection_operator: As for `mpo_loss`.
        restarting_weights: 0 for steps to leave out of the softmax, else 1; [...].
        importance_weights: Factors on the weights before they are normalised, [...].
        top_k_fraction: The share of the batch to keep. Ties at the edge are kept.
        policy_loss_weight: The factor on `policy_loss` in the total.
        temperature_loss_weight: The factor on `temperature_loss`.
        kl_loss_weight: The factor on `kl_loss`.
        alpha_loss_weight: The factor on `alpha_loss`.
        use_stop_gradient: As for `mpo_loss`.
    """
    check_range("top_k_fraction", top_k_fraction, 0, 1, above=True)
    log_probs, advantages = check(
        sample_log_probs=(sample_log_probs, "..."), advantages=(advantages, "...")
    )
    dtype, ones = advantages.dtype, tf.ones_like(advantages)
    valid = ones if restarting_weights is None else restarting_weights
    importance = ones if importance_weights is None else importance_weights
    advantages, valid, importance = check(
        advantages=(widen(advantages), "..."),
        restarting_weights=(valid, "setting: ..."),
        importance_weights=(importance, "setting: ..."),
    )
    temperature, epsilon = _temperature(
        temperature_constraint, projection_operator, advantages
    )
    advantages *= valid
    kept = keep(_is_top(keep(valid > 0, advantages, -math.inf), top_k_fraction), valid)
    peak = tf.reduce_max(keep(kept > 0, advantages, -math.inf))
    peak = tf.stop_gradient(keep(tf.math.is_finite(peak), peak))
    scores = tf.exp(keep(kept > 0, advantages - peak) / temperature)
    scores *= kept * constant_if(use_stop_gradient, importance)
    total, count = tf.reduce_sum(scores) + _TINY, tf.reduce_sum(kept) + _TINY
    weights = constant_if(use_stop_gradient, scores / total)
    dual = temperature * (epsilon + tf.math.log(total / count)) + peak

    mean_one_weights = weights * tf.cast(tf.size(weights), weights.dtype)
    policy_loss = -weigh(tf.cast(mean_one_weights, dtype), log_probs)
    parts = MpoOutputs(
        tf.cast(dual, dtype),
        policy_loss,
        *_kl_losses(
            kl_constraints, policy_loss, projection_operator, use_stop_gradient
        ),
        tf.cast(weights, dtype),
        tf.cast(count, dtype),
    )
    factors = temperature_loss_weight, policy_loss_weight
    return _total(parts, *factors, kl_loss_weight, alpha_loss_weight), parts


def _is_top(scores: tf.Tensor, fraction: float) -> tf.Tensor:
    """Where `scores` are among the greatest `fraction` of them all."""
    if fraction == 1:
        return tf.ones_like(scores, tf.bool)
    count = scores.shape.num_elements()
    if count is None:
        k = tf.maximum(
            tf.cast(fraction * tf.cast(tf.size(scores), "float64"), "int32"), 1
        )
    elif fraction * count < 1:
        raise SestetError(f"top_k_fraction: {fraction} of {count} samples keeps none.")
    else:
        k = int(fraction * count)
    flat = tf.reshape(tf.stop_gradient(scores), [-1])
    top = tf.math.top_k(tf.concat([flat, [-math.inf]], 0), k + 1).values
    # XLA may compute `scores` twice and round them differently, so put the threshold
    # halfway between the last score that is kept and the next.
    edge = top[-2] / 2 + top[-1] / 2
    return ~(scores < edge)  # Written so that a NaN is kept, and shows in the loss.


def _temperature(
    constraint: LagrangePenalty, project: Projection, like: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The projected temperature and its bound, in the dtype of `like`."""
    _, alpha, epsilon = check(
        like=(like, "..."),
        **{
            "temperature_constraint.alpha": (constraint.alpha, "setting:"),
            "temperature_constraint.epsilon": (constraint.epsilon, "setting:"),
        },
    )
    return project(alpha), epsilon


def _kl_losses(
    constraints: KlConstraints, policy_loss: tf.Tensor, project: Projection, stop: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The sums of `kl_loss` and of `alpha_loss`, shaped like `policy_loss`."""
    kl_total = alpha_total = tf.zeros_like(policy_loss)
    for i, (kl, penalty) in enumerate(constraints):
        _, kl = check(
            **{
                "the policy loss": (policy_loss, "..."),
                f"kl_constraints[{i}]": (
                    kl,
                    "... D" if penalty.per_dimension else "...",
                ),
            }
        )
        kl_loss, alpha_loss, _ = kl_constraint_loss(kl, penalty, project, stop)
        kl_total, alpha_total = kl_total + kl_loss, alpha_total + alpha_loss
    return kl_total, alpha_total


def _total(parts: MpoOutputs, *factors: float) -> tf.Tensor:
    """The weighted sum of the four losses that `parts` begins with."""
    return sum(factor * loss for factor, loss in zip(factors, parts[:4], strict=True))
