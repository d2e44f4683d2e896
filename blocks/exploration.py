"""Exploring around a best action, and how likely each action then is."""

import tensorflow as tf
import tensorflow_probability as tfp

from sestet import ops
from sestet.networks.actions import MASKED, ActionCodec
from sestet.networks.heads import likelihoods
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed

tfd = tfp.distributions


def epsilon_greedy(
    codec: ActionCodec, values: tf.Tensor, epsilon: tf.Tensor | None, seed: Seed
) -> Nest:
    """The action of the highest `codec.masked` value, or by a chance any allowed."""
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


def noisy_log_prob(
    codec: ActionCodec, vector: tf.Tensor, stddev: tf.Tensor | None, action: Nest
) -> tf.Tensor:
    """The log-density [N] of a continuous action that is `vector` plus clipped noise.

    The noise is normal; or with no `stddev`, uniform from -1 to 1.
    """
    terms, means = [], tf.nest.flatten(codec.from_parts(vector, None))
    for (leaf, taken), mean in zip(codec.pair(action), means, strict=True):
        if stddev is None:
            noisy = tfd.Uniform(mean - 1, mean + 1)
        else:
            noisy = tfd.Normal(mean, tf.maximum(stddev, 1e-6))
        terms.append(likelihoods.log_prob(leaf, "normal", noisy, taken))
    return tf.add_n(terms)
