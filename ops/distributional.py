"""Losses for return distributions, categorical and quantile.

Each loss has the batch shape [...] of the rewards. Atoms and quantile levels are one
vector [N] for the whole batch, or [..., N]. The target distribution is a constant
for the gradient unless `stop_target_gradients` is false.
"""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_range, op
from sestet.ops.primitives import best, clip, constant_if, pick, size, weigh
from sestet.ops.value_learning import huber_loss


@op
def categorical_l2_project(
    z_p: TensorLike, probs: TensorLike, z_q: TensorLike
) -> tf.Tensor:
    """Projects a distribution onto new atoms, splitting each mass between neighbours.

    Args:
        z_p: The distribution's atoms, [P] or [..., P].
        probs: Their probabilities, [..., P].
        z_q: The new atoms in rising order, [Q] or [..., Q]. They need not be evenly
            spaced. Mass beyond them goes to the nearer end.

    Returns:
        The probabilities of `z_q`, [..., Q].
    """
    probs, z_p, z_q = check(
        probs=(probs, "... P"), z_p=(z_p, "P | ... P"), z_q=(z_q, "Q | ... Q")
    )
    z_p = clip(z_p, z_q[..., :1], z_q[..., -1:])
    slopes = tf.math.reciprocal_no_nan(z_q[..., 1:] - z_q[..., :-1])
    flat = tf.zeros_like(z_q[..., :1])
    slope_above = tf.concat([slopes, flat], -1)[..., None]
    slope_below = tf.concat([flat, slopes], -1)[..., None]
    offset = z_p[..., None, :] - z_q[..., None]
    distance = offset * tf.where(offset >= 0, slope_above, -slope_below)
    return tf.reduce_sum(clip(1 - distance, 0.0, 1.0) * probs[..., None, :], -1)


def _projected_cross_entropy(
    atoms_tm1: tf.Tensor,
    logits_tm1: tf.Tensor,
    r_t: tf.Tensor,
    discount_t: tf.Tensor,
    atoms_t: tf.Tensor,
    logits_t: tf.Tensor,
    stop: bool,
) -> tf.Tensor:
    returns = r_t[..., None] + discount_t[..., None] * atoms_t
    target = categorical_l2_project(returns, tf.nn.softmax(logits_t), atoms_tm1)
    terms = weigh(constant_if(stop, target), tf.nn.log_softmax(logits_tm1))
    return -tf.reduce_sum(terms, -1)


def _logits_of(logits: tf.Tensor, action: tf.Tensor, name: str = "") -> tf.Tensor:
    """Selects each action's logits [..., N] from `logits` [..., A, N]."""
    return pick(tf.linalg.matrix_transpose(logits), action[..., None], name)


@op
def categorical_td_learning(
    v_atoms_tm1: TensorLike,
    v_logits_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    v_atoms_t: TensorLike,
    v_logits_t: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """The cross-entropy from the projection of r_t + discount_t * Z_t to Z_tm1.

    The logits are [..., N].
    """
    logits_tm1, atoms_tm1, r_t, discount_t, logits_t, atoms_t = check(
        v_logits_tm1=(v_logits_tm1, "... N"),
        v_atoms_tm1=(v_atoms_tm1, "N | ... N"),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        v_logits_t=(v_logits_t, "... M"),
        v_atoms_t=(v_atoms_t, "M | ... M"),
    )
    return _projected_cross_entropy(
        atoms_tm1, logits_tm1, r_t, discount_t, atoms_t, logits_t, stop_target_gradients
    )


@op
def categorical_q_learning(
    q_atoms_tm1: TensorLike,
    q_logits_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    q_atoms_t: TensorLike,
    q_logits_t: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """C51's loss: the next action is the one whose distribution has the best mean.

    The logits are [..., A, N].
    """
    logits_t, atoms_t = check(
        q_logits_t=(q_logits_t, "... A M"), q_atoms_t=(q_atoms_t, "M | ... M")
    )
    q_t = tf.reduce_sum(tf.nn.softmax(logits_t) * atoms_t[..., None, :], -1)
    return categorical_double_q_learning(
        q_atoms_tm1,
        q_logits_tm1,
        a_tm1,
        r_t,
        discount_t,
        atoms_t,
        logits_t,
        q_t,
        stop_target_gradients,
    )


@op
def categorical_double_q_learning(
    q_atoms_tm1: TensorLike,
    q_logits_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    q_atoms_t: TensorLike,
    q_logits_t: TensorLike,
    q_t_selector: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """C51's loss, with the next action chosen by `q_t_selector`, [..., A].

    The logits are [..., A, N].
    """
    logits_tm1, atoms_tm1, a_tm1, r_t, discount_t, logits_t, atoms_t, selector = check(
        q_logits_tm1=(q_logits_tm1, "... A N"),
        q_atoms_tm1=(q_atoms_tm1, "N | ... N"),
        a_tm1=(a_tm1, "int: ..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        q_logits_t=(q_logits_t, "... A M"),
        q_atoms_t=(q_atoms_t, "M | ... M"),
        q_t_selector=(q_t_selector, "... A"),
    )
    logits_tm1 = _logits_of(logits_tm1, a_tm1, "a_tm1")
    logits_t = _logits_of(logits_t, best(selector))
    return _projected_cross_entropy(
        atoms_tm1, logits_tm1, r_t, discount_t, atoms_t, logits_t, stop_target_gradients
    )


@op
def quantile_q_learning(
    dist_q_tm1: TensorLike,
    tau_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    dist_q_t_selector: TensorLike,
    dist_q_t: TensorLike,
    huber_param: float = 0.0,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """QR-DQN's loss: summed over predicted quantiles, averaged over target ones.

    Args:
        dist_q_tm1: The predicted quantiles of each action, [..., N, A].
        tau_q_tm1: Their levels between 0 and 1, [N] or [..., N].
        a_tm1: The actions taken, [...].
        r_t: The rewards, [...].
        discount_t: The discounts, [...].
        dist_q_t_selector: Quantiles whose mean picks the next action, [..., K, A].
        dist_q_t: The quantiles to bootstrap from, [..., M, A].
        huber_param: The Huber loss's delta, or 0 for the absolute error.
        stop_target_gradients: Whether the target quantiles are constants.
    """
    check_range("huber_param", huber_param, 0)
    dist_q_tm1, tau, a_tm1, r_t, discount_t, selector, dist_q_t = check(
        dist_q_tm1=(dist_q_tm1, "... N A"),
        tau_q_tm1=(tau_q_tm1, "N | ... N"),
        a_tm1=(a_tm1, "int: ..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        dist_q_t_selector=(dist_q_t_selector, "... K A"),
        dist_q_t=(dist_q_t, "... M A"),
    )
    a_t = best(tf.reduce_mean(selector, -2))
    quantiles_t = pick(dist_q_t, a_t[..., None])
    target = r_t[..., None] + weigh(discount_t[..., None], quantiles_t)
    target = constant_if(stop_target_gradients, target)
    prediction = pick(dist_q_tm1, a_tm1[..., None], "a_tm1")
    return quantile_regression_loss(prediction, tau, target, huber_param, False)


@op
def quantile_regression_loss(
    dist_src: TensorLike,
    tau_src: TensorLike,
    dist_target: TensorLike,
    huber_param: float = 0.0,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """The quantile regression loss: summed over quantiles, averaged over targets.

    Args:
        dist_src: The predicted quantiles, [..., N].
        tau_src: Their levels between 0 and 1, [N] or [..., N].
        dist_target: Samples or quantiles of the target distribution, [..., M].
        huber_param: The Huber loss's delta, or 0 for the absolute error.
        stop_target_gradients: Whether the targets are constants.
    """
    check_range("huber_param", huber_param, 0)
    prediction, tau, target = check(
        dist_src=(dist_src, "... N"),
        tau_src=(tau_src, "N | ... N"),
        dist_target=(dist_target, "... M"),
    )
    target = constant_if(stop_target_gradients, target)
    error = target[..., None, :] - prediction[..., None]
    too_high = error < 0
    if huber_param > 0:
        cost = huber_loss(error, huber_param)
    else:
        cost = tf.where(too_high, -error, error)
    weight = tf.where(too_high, 1 - tau[..., None], tau[..., None])
    return tf.reduce_sum(tf.reduce_mean(weight * cost, -1), -1)


@op
def truncated_quantiles(quantiles: TensorLike, dropped: int) -> tf.Tensor:
    """Pools the quantiles [K, ..., N] of K critics, and drops the highest of all.

    Returns:
        The lowest K * (N - `dropped`) in rising order, as the last axis.
    """
    (quantiles,) = check(quantiles=(quantiles, "K ... N"))
    count, each = size(quantiles, 0), size(quantiles, -1)
    check_range("dropped", dropped, 0, each - 1 if isinstance(each, int) else dropped)
    pool = tf.concat(tf.unstack(quantiles), -1)
    return -tf.math.top_k(-pool, count * (each - dropped)).values
