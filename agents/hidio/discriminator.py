"""HIDIO's discriminator: its inputs, and the loss of its prediction of the skill."""

from collections.abc import Callable
from typing import Any

import sonnet as snt
import tensorflow as tf
import tensorflow_probability as tfp

from sestet import networks, utils
from sestet.networks import ActionCodec
from sestet.utils import Metrics, Nest, SestetError, Spec, Transition, nests

Network = Callable[..., tf.Tensor]

SKILL_TYPES = (
    "state",
    "state_difference",
    "state_action",
    "action",
    "action_difference",
    "state_concatenation",
    "action_concatenation",
)


def discriminator_input(
    skill_type: str,
    skill_length: int,
    batch: Transition,
    rows: tf.Tensor,
    encoder: Network,
    codec: ActionCodec,
) -> tf.Tensor:
    """The discriminator's input [L * B, F] for the chosen time steps.

    Args:
        skill_type: One of `SKILL_TYPES`.
        skill_length: The environment steps between two choices of a skill.
        batch: Windows [T, B] that reach back to the start of each step's skill.
        rows: The time indices [L, B] of the chosen steps.
        encoder: From observations to features.
        codec: The actions' codec.
    """

    def features(network: Network, nest: Nest, at: tf.Tensor) -> tf.Tensor:
        flat = network(nests.merge_time(nests.take_rows(nest, at)))
        return nests.split_time(flat, *nests.shape_of(at))

    def reached(at: tf.Tensor) -> tf.Tensor:
        return features(encoder, batch.next_observation, at)

    def left(at: tf.Tensor) -> tf.Tensor:
        return features(encoder, batch.observation, at)

    def action(at: tf.Tensor) -> tf.Tensor:
        return features(lambda x: codec.features(codec.encode(x)), batch.action, at)

    first = rows - nests.take_rows(batch.extras["step"], rows)

    def so_far(part: Network) -> list[tf.Tensor]:
        return [
            tf.where((at <= rows)[..., None], part(tf.minimum(at, rows)), 0.0)
            for at in (first + step for step in range(skill_length))
        ]

    def action_before() -> tf.Tensor:
        before = tf.maximum(rows - 1, 0)
        exists = (rows > 0) & nests.take_rows(batch.continues, before)
        return tf.where(exists[..., None], action(before), 0.0)

    parts = {
        "state": lambda: [reached(rows)],
        "state_difference": lambda: [reached(rows) - left(rows)],
        "state_action": lambda: [reached(rows), action(rows)],
        "action": lambda: [left(first), action(rows)],
        "action_difference": lambda: [left(first), action(rows) - action_before()],
        "state_concatenation": lambda: so_far(reached),
        "action_concatenation": lambda: [left(first), *so_far(action)],
    }[skill_type]()
    return nests.merge_time(tf.concat(parts, -1))


class Discriminator(snt.Module):
    """Predicts the skill with a network, and scores the prediction.

    Attributes:
        network: The part that learns; the skill encoder does not.
    """

    def __init__(
        self,
        skill_spec: Spec,
        skill_length: int,
        hidden_sizes: Any,
        network: Network | None,
        skill_encoder: Any,
    ) -> None:
        super().__init__()
        self._codec, self._length = ActionCodec(skill_spec), skill_length
        size = self._codec.feature_size
        if skill_encoder is True:
            # This gain makes the targets vary about as much as the skills do.
            skill_encoder = snt.Sequential(
                [networks.MLP([64]), networks.linear(size, gain=4.0)]
            )
        self._skill_encoder: Any = skill_encoder or None
        self._labels = skill_spec.categorical and self._skill_encoder is None
        if self._skill_encoder is not None:
            example = tf.zeros([1, size + skill_length])
            size = networks.call(self._skill_encoder, example).shape[-1]
        if network is None:
            head = (
                networks.DistributionHead(skill_spec)
                if self._labels
                else networks.linear(size, gain=0.1)
            )
            network = snt.Sequential([networks.MLP(hidden_sizes), head])
        self.network = network

    def __call__(
        self, inputs: tf.Tensor, skill: tf.Tensor, step: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss [N] of the prediction from each input [N, F], and metrics."""
        target = self._codec.features(skill)
        if self._skill_encoder is not None:
            left = tf.one_hot(self._length - 1 - step, self._length)
            inputs = tf.concat([inputs, left], 1)
            target = tf.stop_gradient(
                networks.call(self._skill_encoder, tf.concat([target, left], 1))
            )
        output, size = (
            networks.call(self.network, inputs, training=training),
            target.shape[1],
        )

        if not isinstance(output, tfp.distributions.Distribution):
            if not tf.is_tensor(output) or output.shape[1:] != [size]:
                raise _misfit(size, output)
            losses = tf.reduce_sum(tf.square(output - target), 1)
            guess = tf.argmax(output, 1, tf.int32)
        elif self._labels and output.event_shape == [] and output.dtype.is_integer:
            losses = -utils.compute_log_probability(output, skill)
            guess = tf.cast(output.mode(), tf.int32)
        elif output.event_shape == [size]:
            losses = -utils.compute_log_probability(output, target)
            guess = tf.argmax(output.mode(), 1, tf.int32) if self._labels else None
        else:
            raise _misfit(size, output)
        if not self._labels:
            return losses, {}
        right = tf.cast(tf.equal(guess, skill), tf.float32)
        return losses, {"accuracy": tf.reduce_mean(right)}


def _misfit(size: int, output: Any) -> SestetError:
    got = f"shape {output.shape}" if tf.is_tensor(output) else output
    return SestetError(
        f"HIDIO.discriminator must return a tensor [N, {size}], a distribution with "
        f"the event shape [{size}], or for discrete skills with no skill encoder a "
        f"categorical; got {got}."
    )
