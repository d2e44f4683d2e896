"""Multi-step returns and advantages.

Tensors are [T, ...], with time first. Index t holds the reward and discount of one
step, and `v_t` is the value of the state that this step reached. `continues_t` is false
where the trace is cut after a step; such a step bootstraps from its own `v_t`, as the
last step does. A lambda is a scalar or [T, ...]. Results are constants for the gradient
unless `stop_target_gradients` is false.
"""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_count, check_range, op
from sestet.ops.primitives import constant_if, keep, size
from sestet.ops.traces import following, links, reverse_scan


@op
def discounted_returns(
    r_t: TensorLike,
    discount_t: TensorLike,
    v_t: TensorLike,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> tf.Tensor:
    """G[t] = r[t] + discount[t] * G[t + 1], with v_t in place of G after a cut.

    `v_t` is [T, ...] or a scalar. Without `continues_t` only the last step's value is
    used, and it may be given alone, as [...].
    """
    r_t, discount_t, v_t = check(
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        v_t=(v_t, "T ... | ... |" if continues_t is None else "T ... |"),
    )
    v_t += tf.zeros_like(r_t)
    return lambda_returns(
        r_t, discount_t, v_t, 1.0, stop_target_gradients, continues_t=continues_t
    )


@op
def lambda_returns(
    r_t: TensorLike,
    discount_t: TensorLike,
    v_t: TensorLike,
    lambda_: TensorLike = 1.0,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> tf.Tensor:
    """G[t] = r[t] + discount[t] * ((1 - lambda) * v[t] + lambda * G[t + 1])."""
    check_range("lambda_", lambda_, 0, 1)
    r_t, discount_t, v_t, lambda_ = check(
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        v_t=(v_t, "T ..."),
        lambda_=(lambda_, "setting: | T ..."),
    )
    linked = links(r_t, continues_t)
    lambda_ = keep(linked, lambda_)
    terms = r_t + discount_t * (1 - lambda_) * v_t
    returns = reverse_scan(terms, discount_t * lambda_, linked)
    return constant_if(stop_target_gradients, returns)


@op
def n_step_bootstrapped_returns(
    r_t: TensorLike,
    discount_t: TensorLike,
    v_t: TensorLike,
    n: int,
    lambda_t: TensorLike = 1.0,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> tf.Tensor:
    """Lambda returns that look at most `n` steps ahead, and then bootstrap."""
    n = check_count("n", n)
    check_range("lambda_t", lambda_t, 0, 1)
    r_t, discount_t, v_t, lambda_t = check(
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        v_t=(v_t, "T ..."),
        lambda_t=(lambda_t, "setting: | T ..."),
    )
    linked = links(r_t, continues_t)
    one_step = r_t + discount_t * v_t
    returns = one_step
    for _ in range(_reach(r_t, n) - 1):
        gain = keep(linked, following(returns) - v_t)
        returns = one_step + discount_t * lambda_t * gain
    return constant_if(stop_target_gradients, returns)


@op
def n_step_transitions(
    r_t: TensorLike, discount_t: TensorLike, n: int, *, continues_t: TensorLike = None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Folds up to `n` steps from each start into one transition, for a one-step loss.

    Returns:
        Three tensors, [T, ...]: the discounted sum of the rewards; the product of the
        discounts; and the int32 index of the last step used, whose next state is the
        one to bootstrap from.
    """
    n = check_count("n", n)
    r_t, discount_t = check(r_t=(r_t, "T ..."), discount_t=(discount_t, "T ..."))
    linked = links(r_t, continues_t)
    row = tf.cumsum(tf.ones_like(r_t, tf.int32), exclusive=True)
    reward, discount, last_index = r_t, discount_t, row
    for _ in range(_reach(r_t, n) - 1):
        reward = r_t + discount_t * keep(linked, following(reward))
        discount = discount_t * keep(linked, following(discount), 1.0)
        last_index = tf.where(linked, following(last_index), row)
    return reward, discount, last_index


def _reach(r_t: tf.Tensor, n: int) -> int:
    length = size(r_t, 0)
    return min(n, length) if isinstance(length, int) else n


@op
def generalized_advantage_estimation(
    r_t: TensorLike,
    discount_t: TensorLike,
    lambda_: TensorLike,
    v_tm1: TensorLike,
    v_t: TensorLike,
    stop_target_gradients: bool = True,
    *,
    continues_t: TensorLike = None,
) -> tf.Tensor:
    """A[t] = delta[t] + discount[t] * lambda * A[t + 1], with delta the TD error.

    `v_tm1` is the value of the state in which each step began.
    """
    check_range("lambda_", lambda_, 0, 1)
    r_t, discount_t, lambda_, v_tm1, v_t = check(
        r_t=(r_t, "T ..."),
        discount_t=(discount_t, "T ..."),
        lambda_=(lambda_, "setting: | T ..."),
        v_tm1=(v_tm1, "T ..."),
        v_t=(v_t, "T ..."),
    )
    errors = r_t + discount_t * v_t - v_tm1
    advantages = reverse_scan(errors, discount_t * lambda_, links(r_t, continues_t))
    return constant_if(stop_target_gradients, advantages)
