"""Exploring around a best action, and how likely each action then is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from sestet import ops
from sestet.blocks.schedules import Schedule, scheduled
from sestet.networks.actions import MASKED, ActionCodec
from sestet.networks.heads import likelihoods
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed

tfd = tfp.distributions


def epsilon_greedy(
    codec: ActionCodec, values: tf.Tensor, epsilon: tf.Tensor | None, seed: Seed
) -> Nest:
    """The best action by `codec.masked` values; with chance `epsilon`, a random one."""
    if epsilon is None:
        choice = tf.argmax(values, -1, tf.int32)
    else:
        choice = ops.epsilon_greedy(epsilon).sample(seed, values, mask=values > MASKED)
    return codec.decode(codec.from_parts(None, choice))


def epsilon_greedy_log_prob(
    codec: ActionCodec, values: tf.Tensor, epsilon: tf.Tensor, action: Nest
) -> tf.Tensor:
    """The log-probability [N] that `epsilon_greedy` gives `action`."""
    probs = ops.epsilon_greedy(epsilon).probs(values, mask=values > MASKED)
    choice = codec.choice(codec.encode(action))
    return tf.math.log(tf.reduce_sum(probs * tf.one_hot(choice, codec.num_choices), 1))


class EpsilonGreedy(NamedTuple):
    """The policy of an agent that acts on values, for `NetworkAgent.policy_head`.

    Attributes:
        codec: The actions' codec.
        values: Maps features [N, F] to each choice's value [N, J].
        epsilon: The probability of a uniformly drawn allowed action, or its schedule.
        steps: The step counter that a schedule is evaluated at.
    """

    codec: ActionCodec
    values: Callable[[tf.Tensor], tf.Tensor]
    epsilon: Schedule
    steps: Any

    def act(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> Nest:
        """An action for the environment."""
        values = self.codec.masked(self.values(features), observation)
        epsilon = None if greedy else scheduled(self.epsilon, self.steps)
        return epsilon_greedy(self.codec, values, epsilon, seed)

    def over_actions(self, features: tf.Tensor, observation: Nest) -> Any:
        """The categorical distribution [N] over the choices."""
        values = self.codec.masked(self.values(features), observation)
        policy = ops.epsilon_greedy(scheduled(self.epsilon, self.steps))
        return tfd.Categorical(tf.math.log(policy.probs(values, mask=values > MASKED)))

    def log_prob(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        """The log-probability [N] that `act` draws `action`."""
        values = self.codec.masked(self.values(features), observation)
        epsilon = scheduled(self.epsilon, self.steps)
        return epsilon_greedy_log_prob(self.codec, values, epsilon, action)


def noisy_log_prob(
    codec: ActionCodec, vector: tf.Tensor, stddev: tf.Tensor | None, action: Nest
) -> tf.Tensor:
    """The log-density [N] of a continuous action that is `vector` plus clipped noise.

    The noise is normal or, with no `stddev`, uniform from -1 to 1.
    """
    terms, means = [], tf.nest.flatten(codec.from_parts(vector, None))
    for (leaf, taken), mean in zip(codec.pair(action), means, strict=True):
        if stddev is None:
            noisy = tfd.Uniform(mean - 1, mean + 1)
        else:
            noisy = tfd.Normal(mean, tf.maximum(stddev, 1e-6))
        terms.append(likelihoods.log_prob(leaf, "normal", noisy, taken))
    return tf.add_n(terms)
