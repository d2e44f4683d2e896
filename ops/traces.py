"""The backward recursion behind the multi-step ops. Time is axis 0."""

import tensorflow as tf

from sestet.ops.arguments import TensorLike, check
from sestet.ops.primitives import keep


def links(r_t: tf.Tensor, continues_t: TensorLike) -> tf.Tensor:
    """True where a time step continues into the next: not at a cut, nor at the end."""
    if continues_t is None:
        continues_t = tf.ones_like(r_t, tf.bool)
    _, continues_t = check(r_t=(r_t, "T ..."), continues_t=(continues_t, "flag: T ..."))
    return tf.concat([continues_t[:-1], tf.zeros_like(continues_t[-1:])], 0)


def following(x: tf.Tensor) -> tf.Tensor:
    """`x` at the next time step, with zeros after the last."""
    return tf.concat([x[1:], tf.zeros_like(x[:1])], 0)


def reverse_scan(terms: tf.Tensor, weights: tf.Tensor, linked: tf.Tensor) -> tf.Tensor:
    """Solves x[t] = terms[t] + weights[t] * x[t + 1], or terms[t] where not linked."""

    def step(later: tf.Tensor, row: tuple[tf.Tensor, ...]) -> tf.Tensor:
        term, weight, link = row
        return term + weight * keep(link, later)

    rows = (terms, keep(linked, weights), linked)
    return tf.scan(step, rows, tf.zeros_like(terms[0]), reverse=True)
