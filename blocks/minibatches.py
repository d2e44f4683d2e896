"""Several passes over one rollout, in shuffled minibatches."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.blocks.actor_critic import Rollout
from sestet.utils import nests, seeds
from sestet.utils.distribute import replicas
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics


def _divide_up(a: Any, b: Any) -> Any:
    """Ceiling division, of integers or of tensors (for dynamic shapes)."""
    return -(-a // b)


def run_epochs(
    step: Callable[[Rollout, tf.Tensor], tuple[Metrics, Any]],
    rollout: Rollout,
    epochs: int,
    minibatch_size: int | None,
    seed: seeds.Seed,
) -> Metrics:
    """Calls `metrics, stop = step(minibatch, seed)` until the epochs end or it stops.

    Transitions are shuffled singly, unless there is a policy state: then each
    environment's sequence stays whole. Minibatches have equal sizes, no larger than
    asked (but at least one sequence). If they do not divide the rollout, a few
    transitions are used twice in an epoch, and none is left out.
    """
    state, rows = rollout.state, rollout._replace(state={})
    if not tf.nest.flatten(state):
        steps = math.prod(nests.shape_of(rows.weights))
        rows = tf.nest.map_structure(
            lambda x: tf.reshape(x, [1, steps, *nests.shape_of(x)[2:]]), rows
        )
    length, columns = nests.shape_of(rows.weights)
    shares = length * replicas.place().total
    wanted = columns if minibatch_size is None else minibatch_size // shares
    wanted = max(wanted, 1) if isinstance(wanted, int) else tf.maximum(wanted, 1)
    count = _divide_up(columns, wanted)
    size = _divide_up(columns, count)

    order = None
    if not (isinstance(count, int) and count == 1):
        order = tf.argsort(
            tf.cast(seeds.random_bits(seed, [epochs, columns]), tf.int32)
        )
        order = tf.concat([order, order[:, : count * size - columns]], 1)
        order = tf.reshape(order, [epochs * count, size])

    def body(i: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        minibatch = rows._replace(state=state)
        if order is not None:
            picks = tf.gather(order, i)
            minibatch = tf.nest.map_structure(
                lambda x: tf.gather(x, picks, axis=1), rows
            )
            first = tf.nest.map_structure(lambda x: tf.gather(x, picks), state)
            minibatch = minibatch._replace(state=first)
        metrics, stop = step(minibatch, seeds.fold_seed(seed, i))
        return tf.convert_to_tensor(stop), metrics

    result = loops.accumulate(
        body, epochs * count, tf.constant(False), lambda stop: stop
    )
    return result.means() | {"gradient_steps": tf.cast(result.count, tf.float32)}
