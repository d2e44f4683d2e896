"""One-step temporal-difference errors, and losses on them.

Each error is target - prediction, with shape [...]. Action values are [..., A];
actions, rewards, discounts and state values are [...]. The target is a constant for
the gradient unless `stop_target_gradients` is false.
"""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_range, op
from sestet.ops.primitives import best, constant_if, pick, weigh


def _target(
    r_t: tf.Tensor, discount_t: tf.Tensor, v_t: tf.Tensor, stop: bool
) -> tf.Tensor:
    return constant_if(stop, r_t + weigh(discount_t, v_t))


@op
def td_learning(
    v_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    v_t: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """r_t + discount_t * v_t - v_tm1."""
    v_tm1, r_t, discount_t, v_t = check(
        v_tm1=(v_tm1, "..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        v_t=(v_t, "..."),
    )
    return _target(r_t, discount_t, v_t, stop_target_gradients) - v_tm1


@op
def sarsa(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    q_t: TensorLike,
    a_t: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """r_t + discount_t * q_t[a_t] - q_tm1[a_tm1]."""
    q_tm1, a_tm1, r_t, discount_t, q_t, a_t = check(
        q_tm1=(q_tm1, "... A"),
        a_tm1=(a_tm1, "int: ..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        q_t=(q_t, "... A"),
        a_t=(a_t, "int: ..."),
    )
    target = _target(r_t, discount_t, pick(q_t, a_t, "a_t"), stop_target_gradients)
    return target - pick(q_tm1, a_tm1, "a_tm1")


@op
def expected_sarsa(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    q_t: TensorLike,
    probs_a_t: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """r_t + discount_t * sum(probs_a_t * q_t) - q_tm1[a_tm1]."""
    q_tm1, a_tm1, r_t, discount_t, q_t, probs_a_t = check(
        q_tm1=(q_tm1, "... A"),
        a_tm1=(a_tm1, "int: ..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        q_t=(q_t, "... A"),
        probs_a_t=(probs_a_t, "... A"),
    )
    v_t = tf.reduce_sum(weigh(probs_a_t, q_t), -1)
    target = _target(r_t, discount_t, v_t, stop_target_gradients)
    return target - pick(q_tm1, a_tm1, "a_tm1")


@op
def q_learning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    q_t: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """r_t + discount_t * max(q_t) - q_tm1[a_tm1]."""
    q_tm1, a_tm1, r_t, discount_t, q_t = check(
        q_tm1=(q_tm1, "... A"),
        a_tm1=(a_tm1, "int: ..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        q_t=(q_t, "... A"),
    )
    target = _target(r_t, discount_t, tf.reduce_max(q_t, -1), stop_target_gradients)
    return target - pick(q_tm1, a_tm1, "a_tm1")


@op
def double_q_learning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    discount_t: TensorLike,
    q_t_value: TensorLike,
    q_t_selector: TensorLike,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    """r_t + discount_t * q_t_value[argmax(q_t_selector)] - q_tm1[a_tm1]."""
    q_tm1, a_tm1, r_t, discount_t, q_t_value, q_t_selector = check(
        q_tm1=(q_tm1, "... A"),
        a_tm1=(a_tm1, "int: ..."),
        r_t=(r_t, "..."),
        discount_t=(discount_t, "..."),
        q_t_value=(q_t_value, "... A"),
        q_t_selector=(q_t_selector, "... A"),
    )
    v_t = pick(q_t_value, best(q_t_selector))
    target = _target(r_t, discount_t, v_t, stop_target_gradients)
    return target - pick(q_tm1, a_tm1, "a_tm1")


@op
def huber_loss(x: TensorLike, delta: TensorLike = 1.0) -> tf.Tensor:
    """x^2 / 2 where |x| <= delta, and delta * (|x| - delta / 2) elsewhere."""
    check_range("delta", delta, 0)
    x, delta = check(x=(x, "..."), delta=(delta, "setting:"))
    slope = tf.minimum(tf.maximum(x, -delta), delta)
    return slope * (x - 0.5 * slope)


@op
def expectile_loss(x: TensorLike, expectile: TensorLike = 0.7) -> tf.Tensor:
    """x^2, times `expectile` where x is positive and 1 - `expectile` elsewhere."""
    check_range("expectile", expectile, 0, 1)
    x, expectile = check(x=(x, "..."), expectile=(expectile, "setting:"))
    return tf.where(x > 0, expectile, 1 - expectile) * tf.square(x)
