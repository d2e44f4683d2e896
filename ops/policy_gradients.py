"""Policy-gradient losses and importance ratios."""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check, check_actions, check_range, op
from sestet.ops.distributions import softmax
from sestet.ops.primitives import clip, constant_if, weigh
from sestet.utils import nests
from sestet.utils.distributions import compute_log_probability
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


@op
def policy_gradient_loss(
    logits_t: TensorLike,
    a_t: TensorLike,
    adv_t: TensorLike,
    w_t: TensorLike,
    use_stop_gradient: bool = True,
) -> tf.Tensor:
    """The scalar mean(-log pi(a) * adv * w), over all elements.

    Args:
        logits_t: The policy's logits, [..., A].
        a_t: The actions taken, [...].
        adv_t: Their advantages, [...].
        w_t: A weight for each step, [...].
        use_stop_gradient: Whether the advantages are constants.
    """
    logits_t, a_t, adv_t, w_t = check(
        logits_t=(logits_t, "... A"),
        a_t=(a_t, "int: ..."),
        adv_t=(adv_t, "..."),
        w_t=(w_t, "..."),
    )
    check_actions("a_t", a_t, logits_t)
    weight = constant_if(use_stop_gradient, adv_t) * w_t
    return -tf.reduce_mean(weigh(weight, softmax().logprob(a_t, logits_t)))


@op
def entropy_loss(logits_t: TensorLike, w_t: TensorLike) -> tf.Tensor:
    """The scalar -mean(H(pi) * w), for logits [..., A] and weights [...]."""
    logits_t, w_t = check(logits_t=(logits_t, "... A"), w_t=(w_t, "..."))
    return -tf.reduce_mean(softmax().entropy(logits_t) * w_t)


@op
def clipped_surrogate_pg_loss(
    prob_ratios_t: TensorLike,
    adv_t: TensorLike,
    epsilon: TensorLike,
    use_stop_gradient: bool = True,
) -> tf.Tensor:
    """PPO's scalar loss, -mean(min(ratio * adv, clip(ratio, 1 +- epsilon) * adv)).

    Args:
        prob_ratios_t: pi(a) / mu(a), [...].
        adv_t: The advantages, [...].
        epsilon: The clip range: how far from 1 a ratio may move and still gain.
        use_stop_gradient: Whether the advantages are constants.
    """
    check_range("epsilon", epsilon, 0)
    ratio, adv_t, epsilon = check(
        prob_ratios_t=(prob_ratios_t, "..."),
        adv_t=(adv_t, "..."),
        epsilon=(epsilon, "setting:"),
    )
    adv_t = constant_if(use_stop_gradient, adv_t)
    clipped = clip(ratio, 1 - epsilon, 1 + epsilon)
    return -tf.reduce_mean(tf.minimum(clipped * adv_t, ratio * adv_t))


@op
def dpg_loss(
    a_t: TensorLike,
    dqda_t: TensorLike,
    dqda_clipping: TensorLike = None,
    use_stop_gradient: bool = True,
) -> tf.Tensor:
    """(target - a)^2 / 2 for each element, where target = a + dq/da.

    Its gradient with respect to the action is -dq/da.

    Args:
        a_t: Actions, of any shape.
        dqda_t: The critic's gradient at them, of the same shape.
        dqda_clipping: If given, each element of dq/da is clipped to plus or minus
            this. (rlax clips the norm instead.)
        use_stop_gradient: Whether the target is a constant.
    """
    a_t, dqda_t = check(a_t=(a_t, "..."), dqda_t=(dqda_t, "..."))
    if dqda_clipping is not None:
        check_range("dqda_clipping", dqda_clipping, 0, above=True)
        dqda_t, limit = check(
            dqda_t=(dqda_t, "..."), dqda_clipping=(dqda_clipping, "setting:")
        )
        dqda_t = tf.clip_by_value(dqda_t, -limit, limit)
    # Grouped so that a small dq/da is not rounded away beside a large action.
    zero = constant_if(use_stop_gradient, a_t) - a_t
    return 0.5 * tf.square(constant_if(use_stop_gradient, dqda_t) + zero)


@op
def action_importance_ratio(
    action_distribution: Nest,
    collect_action_distribution: Nest,
    action: Nest,
    clipping_mode: str,
    importance_ratio_clipping: TensorLike,
    log_prob_clipping: float = 0.0,
    check_numerics: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The ratio pi(action) / mu(action), and the same ratio clipped.

    Args:
        action_distribution: The current policy pi, a nest of TFP distributions.
        collect_action_distribution: The policy mu that chose `action`; a constant.
        action: A nest like the distributions.
        clipping_mode: "double_sided" clamps to [1 - e, 1 + e], as PPO does.
            "capping" takes min(ratio, 1 + e), as V-trace does.
        importance_ratio_clipping: e, a scalar.
        log_prob_clipping: If positive, log pi is clamped to plus or minus this.
        check_numerics: Whether a log-probability or ratio that is not finite raises
            `tf.errors.InvalidArgumentError`. XLA drops such checks.
    """
    if clipping_mode not in ("double_sided", "capping"):
        raise SestetError(
            "clipping_mode: expected 'double_sided' or 'capping', "
            f"got {clipping_mode!r}."
        )
    check_range("importance_ratio_clipping", importance_ratio_clipping, 0)
    check_range("log_prob_clipping", log_prob_clipping, 0)
    nests.assert_same_structure(
        action_distribution, collect_action_distribution, "collect_action_distribution"
    )
    nests.assert_same_structure(action_distribution, action, "action")
    log_pi = compute_log_probability(action_distribution, action)
    log_mu = compute_log_probability(collect_action_distribution, action)
    log_pi, log_mu, margin = check(
        action_distribution=(log_pi, "..."),
        collect_action_distribution=(tf.stop_gradient(log_mu), "..."),
        importance_ratio_clipping=(importance_ratio_clipping, "setting:"),
    )

    def checked(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.debugging.check_numerics(x, name) if check_numerics else x

    if log_prob_clipping > 0:
        log_pi = tf.clip_by_value(log_pi, -log_prob_clipping, log_prob_clipping)
    log_pi = checked(log_pi, "action_distribution's log-probability")
    log_mu = checked(log_mu, "collect_action_distribution's log-probability")
    ratio = checked(tf.exp(log_pi - log_mu), "importance ratio")
    capped = tf.minimum(ratio, 1 + margin)
    if clipping_mode == "capping":
        return ratio, capped
    return ratio, tf.maximum(capped, 1 - margin)
