"""Distributions over discrete actions, from logits or action values."""

import abc
import math

import tensorflow as tf
import tensorflow_probability as tfp

from sestet.ops.arguments import TensorLike, check, check_range, op
from sestet.ops.primitives import keep, pick
from sestet.utils import seeds


class DiscreteDistribution(abc.ABC):
    """A rule that turns logits [..., A] into a distribution over A actions.

    An action is masked where its logit is -inf, or where `mask`, which has the logits'
    shape, is zero. If all actions are masked, the distribution is uniform.
    """

    def __init__(self, name: str, setting: TensorLike) -> None:
        self._name = name
        self._setting = setting

    @op
    def probs(self, logits: TensorLike, *, mask: TensorLike = None) -> tf.Tensor:
        """The probability of each action, [..., A]."""
        return self._probs(*self._prepare("logits", logits, mask))

    @op
    def logprob(
        self, sample: TensorLike, logits: TensorLike, *, mask: TensorLike = None
    ) -> tf.Tensor:
        """The log-probability of the integer actions `sample`, [...]."""
        logits, sample = check(logits=(logits, "... A"), sample=(sample, "int: ..."))
        log_probs = self._log_probs(*self._prepare("logits", logits, mask))
        return pick(log_probs, sample, "sample")

    @op
    def entropy(self, logits: TensorLike, *, mask: TensorLike = None) -> tf.Tensor:
        """The entropy in nats, [...]."""
        log_probs = self._log_probs(*self._prepare("logits", logits, mask))
        return tfp.distributions.Categorical(log_probs).entropy()

    @op
    def kl(
        self, p_logits: TensorLike, q_logits: TensorLike, *, mask: TensorLike = None
    ) -> tf.Tensor:
        """KL(p || q), [...]; infinite where q rules out an action that p allows."""
        p_logits, q_logits = check(
            p_logits=(p_logits, "... A"), q_logits=(q_logits, "... A")
        )
        log_p = self._log_probs(*self._prepare("p_logits", p_logits, mask))
        log_q = self._log_probs(*self._prepare("q_logits", q_logits, mask))
        # TFP's KL has a NaN gradient wherever an action is masked.
        in_p, in_q = tf.not_equal(log_p, -math.inf), tf.not_equal(log_q, -math.inf)
        terms = tf.exp(log_p) * keep(in_p & in_q, log_p - log_q)
        return tf.reduce_sum(keep(in_q | ~in_p, terms, math.inf), -1)

    @op
    def sample(
        self, seed: seeds.Seed, logits: TensorLike, *, mask: TensorLike = None
    ) -> tf.Tensor:
        """Samples int32 actions [...], the same eagerly and compiled."""
        log_probs = self._log_probs(*self._prepare("logits", logits, mask))
        return seeds.random_categorical(seed, log_probs)

    def _prepare(
        self, name: str, logits: TensorLike, mask: TensorLike
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Logits with 0 where masked, the allowed actions, and the setting."""
        logits, setting, *given = check(
            **{name: (logits, "... A"), self._name: (self._setting, "setting: | ...")},
            **({} if mask is None else {"mask": (mask, "flag: ... A")}),
        )
        allowed = tf.not_equal(logits, -math.inf)
        if given:
            allowed &= given[0]
        empty = ~tf.reduce_any(allowed, -1, keepdims=True)
        return keep(allowed, logits), allowed | empty, tf.expand_dims(setting, -1)

    @abc.abstractmethod
    def _probs(
        self, logits: tf.Tensor, allowed: tf.Tensor, setting: tf.Tensor
    ) -> tf.Tensor: ...

    @abc.abstractmethod
    def _log_probs(
        self, logits: tf.Tensor, allowed: tf.Tensor, setting: tf.Tensor
    ) -> tf.Tensor: ...


class _Softmax(DiscreteDistribution):
    def _probs(
        self, logits: tf.Tensor, allowed: tf.Tensor, temperature: tf.Tensor
    ) -> tf.Tensor:
        return tf.nn.softmax(keep(allowed, logits / temperature, -math.inf))

    def _log_probs(
        self, logits: tf.Tensor, allowed: tf.Tensor, temperature: tf.Tensor
    ) -> tf.Tensor:
        return tf.nn.log_softmax(keep(allowed, logits / temperature, -math.inf))


class _EpsilonGreedy(DiscreteDistribution):
    def _probs(
        self, logits: tf.Tensor, allowed: tf.Tensor, epsilon: tf.Tensor
    ) -> tf.Tensor:
        def uniform_over(actions: tf.Tensor) -> tf.Tensor:
            ones = tf.cast(actions, logits.dtype)
            return ones / tf.reduce_sum(ones, -1, keepdims=True)

        values = keep(allowed, logits, -math.inf)
        greatest = tf.equal(values, tf.reduce_max(values, -1, keepdims=True))
        return (1 - epsilon) * uniform_over(greatest) + epsilon * uniform_over(allowed)

    def _log_probs(
        self, logits: tf.Tensor, allowed: tf.Tensor, epsilon: tf.Tensor
    ) -> tf.Tensor:
        probs = self._probs(logits, allowed, epsilon)
        possible = tf.not_equal(probs, 0)
        return keep(possible, tf.math.log(keep(possible, probs, 1.0)), -math.inf)


@op
def softmax(temperature: TensorLike = 1.0) -> DiscreteDistribution:
    """The softmax of `logits / temperature`.

    Args:
        temperature: Positive; a scalar, or one for each sample.
    """
    check_range("temperature", temperature, 0, above=True)
    return _Softmax("temperature", temperature)


@op
def epsilon_greedy(epsilon: TensorLike) -> DiscreteDistribution:
    """Any allowed action with probability `epsilon`, and otherwise a best one.

    Args:
        epsilon: From 0 to 1; a scalar, or one for each sample.
    """
    check_range("epsilon", epsilon, 0, 1)
    return _EpsilonGreedy("epsilon", epsilon)


@op
def greedy() -> DiscreteDistribution:
    """The best allowed action; actions that tie share the probability."""
    return epsilon_greedy(0.0)
