"""What PPO and IMPALA report about their importance ratios."""

import tensorflow as tf

from sestet import utils
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest


def ratio_metrics(ratio: tf.Tensor, clipping: float | tf.Tensor) -> Metrics:
    """The mean ratio, and the fraction further than `clipping` from 1."""
    outside = tf.cast(tf.abs(ratio - 1.0) > clipping, tf.float32)
    return {"ratio": tf.reduce_mean(ratio), "clip_fraction": tf.reduce_mean(outside)}


def ratio_histograms(
    policy: Nest, behaviour: Nest, sample: Nest, ratio: tf.Tensor, clipped: tf.Tensor
) -> Metrics:
    """Both log-probabilities and both ratios, row by row."""
    return {
        "log_probabilities": utils.compute_log_probability(policy, sample),
        "collect_log_probabilities": utils.compute_log_probability(behaviour, sample),
        "ratios": ratio,
        "clipped_ratios": clipped,
    }
