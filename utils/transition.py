"""The one data type that learners see."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.signals import NO_SIGNALS, signal_specs


class Transition(NamedTuple):
    """Real steps of experience; every leaf is [T, B, ...].

    Attributes:
        observation: The raw observation, as the environment gave it.
        action: The action, as the environment got it.
        reward: float32.
        terminated: The episode ended, and nothing follows to bootstrap from.
        truncated: The episode was cut off, by a time limit for example.
        next_observation: The true next observation, even at an episode's last step.
        extras: The tensors that the agent's `act` returned with the action.
        signals: float32 by name: what else the step reported, such as its "cost".
    """

    observation: Nest
    action: Nest
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    next_observation: Nest
    extras: Nest = ()
    signals: dict[str, tf.Tensor] = NO_SIGNALS

    def bootstrap_discount(self, discount: float | tf.Tensor) -> tf.Tensor:
        """The weight of the next value: `discount`, or 0 where terminated."""
        return discount * tf.cast(tf.logical_not(self.terminated), tf.float32)

    @property
    def done(self) -> tf.Tensor:
        """Where an episode ends, for either reason."""
        return tf.logical_or(self.terminated, self.truncated)

    @property
    def continues(self) -> tf.Tensor:
        """Where a multi-step return continues into the next time step."""
        return tf.logical_not(self.done)


def follows_on(batch: Transition) -> tf.Tensor:
    """[T - 1, B] bool: where `next_observation` equals the next step's observation."""
    now, later = map(tf.nest.flatten, (batch.observation, batch.next_observation))
    same = [
        tf.reduce_all(tf.equal(a[1:], b[:-1]), list(range(2, a.shape.rank)))
        for a, b in zip(now, later, strict=True)
    ]
    return tf.reduce_all(same, 0)


def require_time_major(batch: Transition, window_length: int, replayed: bool) -> None:
    """Raises an error for a batch that is [B, T], as far as that can be detected.

    Windows of other lengths are allowed, so the shape alone decides only for replayed
    batches. In an eager call, if the observations are consecutive along just one axis,
    that axis is taken to be time.
    """
    length, width = batch.reward.shape
    if length is None or length == window_length or not 1 < window_length == width:
        return
    wrong = replayed and length > window_length
    if tf.executing_eagerly() and length > 1:
        swapped = tf.nest.map_structure(
            lambda x: tf.experimental.numpy.swapaxes(x, 0, 1), batch
        )
        down, across = (np.mean(follows_on(x)) > 0.5 for x in (batch, swapped))
        wrong = across if down != across else wrong
    if wrong:
        raise SestetError(
            "batch: expected the layout [time, batch], with windows of "
            f"{window_length} time steps, got [{length}, {width}]. Swap the first two "
            "axes of every leaf."
        )


def transition_spec(
    observation_spec: Nest,
    action_spec: Nest,
    extras_spec: Nest,
    signal_names: Iterable[str] = (),
) -> Transition:
    """The specs of one transition, without the time and batch axes."""
    reward, flag = tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.bool)
    outcome = reward, flag, flag, observation_spec
    return Transition(
        observation_spec, action_spec, *outcome, extras_spec, signal_specs(signal_names)
    )
