"""Multi-step errors with off-policy corrections: V-trace and Retrace.

Shapes, `continues_t` and `stop_target_gradients` are as in `returns`.
"""

from typing import NamedTuple

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_range, op
from sestet.ops.primitives import constant_if, keep, minimum, pick, weigh, widen
from sestet.ops.traces import following, links, reverse_scan


class VTraceOutput(NamedTuple):
    """What `vtrace_td_error_and_advantage` returns; each is [T, ...].

    Attributes:
        errors: The V-trace target minus `v_tm1`.
        pg_advantage: The clipped ratio times (`q_estimate` - `v_tm1`).
        q_estimate: The reward plus the discounted next V-trace target.
    """

    errors: tf.Tensor
    pg_advantage: tf.Tensor
    q_estimate: tf.Tensor


@op
def vtrace(
    v_tm1: TensorLike,
    v_t: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    rho_tm1: TensorLike,
    lambda_: TensorLike = 1.0,
    clip_rho_threshold: TensorLike = 1.0,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> tf.Tensor:
    """The V-trace target minus `v_tm1`, [T, ...].

    e[t] = min(rho, clip_rho_threshold) * delta[t]
           + discount[t] * lambda * min(rho, 1) * e[t + 1],

    where delta is the TD error and `rho_tm1` is pi(a) / mu(a) for each step's action.
    """
    check_range("lambda_", lambda_, 0, 1)
    check_range("clip_rho_threshold", clip_rho_threshold, 0)
    v_tm1, v_t, r_t, discount_t, rho_tm1, lambda_, threshold = check(
        v_tm1=(v_tm1, "T ..."),
        v_t=(v_t, "T ..."),
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        rho_tm1=(rho_tm1, "T ..."),
        lambda_=(lambda_, "setting: | T ..."),
        clip_rho_threshold=(clip_rho_threshold, "setting:"),
    )
    errors = reverse_scan(
        minimum(rho_tm1, threshold) * (r_t + discount_t * v_t - v_tm1),
        discount_t * lambda_ * minimum(rho_tm1, 1.0),
        links(r_t, continues_t),
    )
    if not stop_target_gradients:
        return errors
    # The gradient of (constant target - v_tm1), without that subtraction's rounding.
    return tf.stop_gradient(errors) + (tf.stop_gradient(v_tm1) - v_tm1)


@op
def vtrace_td_error_and_advantage(
    v_tm1: TensorLike,
    v_t: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    rho_tm1: TensorLike,
    lambda_: TensorLike = 1.0,
    clip_rho_threshold: TensorLike = 1.0,
    clip_pg_rho_threshold: TensorLike = 1.0,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> VTraceOutput:
    """The errors of `vtrace`, with the advantages for IMPALA's policy gradient.

    As in rlax, only the V-trace target is a constant. `policy_gradient_loss` stops
    the advantage's gradient; a loss of your own must do so too.
    """
    check_range("lambda_", lambda_, 0, 1)
    check_range("clip_pg_rho_threshold", clip_pg_rho_threshold, 0)
    v_tm1, v_t, r_t, discount_t, rho_tm1, lambda_, threshold = check(
        v_tm1=(v_tm1, "T ..."),
        v_t=(v_t, "T ..."),
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        rho_tm1=(rho_tm1, "T ..."),
        lambda_=(lambda_, "setting: | T ..."),
        clip_pg_rho_threshold=(clip_pg_rho_threshold, "setting:"),
    )
    errors = vtrace(
        v_tm1,
        v_t,
        r_t,
        discount_t,
        rho_tm1,
        lambda_,
        clip_rho_threshold,
        stop_target_gradients,
        continues_t=continues_t,
    )
    linked = links(r_t, continues_t)
    improved = following(v_tm1) + lambda_ * keep(linked, following(errors))
    q_estimate = r_t + discount_t * tf.where(linked, improved, v_t)
    pg_advantage = minimum(rho_tm1, threshold) * (q_estimate - v_tm1)
    return VTraceOutput(errors, pg_advantage, q_estimate)


@op
def retrace(
    q_tm1: TensorLike,
    q_t: TensorLike,
    a_tm1: TensorLike,
    a_t: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    pi_t: TensorLike,
    mu_t: TensorLike,
    lambda_: TensorLike,
    eps: float = 1e-8,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> tf.Tensor:
    """The Retrace target G minus q_tm1[a_tm1], [T, ...].

    G[t] = r[t] + discount[t] * (sum(pi_t * q_t) + c[t] * (G[t + 1] - q_t[a_t])),

    where c = lambda * min(1, pi_t[a_t] / mu_t).

    Args:
        q_tm1: Action values where each step began, [T, ..., A].
        q_t: Action values where it ended, [T, ..., A].
        a_tm1: The step's action, [T, ...].
        a_t: The action after it, [T, ...]; any valid one at a cut.
        r_t: The rewards, [T, ...].
        discount_t: The discounts, [T, ...].
        pi_t: The target policy's probabilities where the step ended, [T, ..., A].
        mu_t: The behaviour policy's probability of `a_t`, [T, ...].
        lambda_: A scalar or [T, ...].
        eps: Added to `mu_t` before dividing.
        stop_target_gradients: Whether G is a constant.
        continues_t: False where the trace is cut after a time step, [T, ...].
    """
    check_range("lambda_", lambda_, 0, 1)
    q_tm1, q_t, a_tm1, a_t, r_t, discount_t, pi_t, mu_t, lambda_ = check(
        q_tm1=(q_tm1, "T ... A"),
        q_t=(q_t, "T ... A"),
        a_tm1=(a_tm1, "int: T ..."),
        a_t=(a_t, "int: T ..."),
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        pi_t=(pi_t, "T ... A"),
        mu_t=(mu_t, "T ..."),
        lambda_=(lambda_, "setting: | T ..."),
    )
    linked = links(r_t, continues_t)
    ratio = widen(pick(pi_t, a_t, "a_t")) / (widen(mu_t) + eps)
    c_t = keep(linked, lambda_ * tf.cast(minimum(ratio, 1.0), r_t.dtype))
    v_t = tf.reduce_sum(weigh(pi_t, q_t), -1)
    terms = r_t + discount_t * (v_t - weigh(c_t, pick(q_t, a_t, "a_t")))
    target = reverse_scan(terms, discount_t * c_t, linked)
    return constant_if(stop_target_gradients, target) - pick(q_tm1, a_tm1, "a_tm1")
