"""A loss on demonstrations, which is added to each gradient step of an optimiser."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import tensorflow as tf

from sestet import networks, utils
from sestet.blocks.optimizer import Optimizer
from sestet.blocks.schedules import LinearSchedule
from sestet.networks.trunk import State, Trunk
from sestet.utils import nests
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition


@dataclasses.dataclass(frozen=True)
class Imitation:
    """A loss on demonstrations, which an agent returns from `expect_demonstrations`.

    Attributes:
        name: The name under which the loss is logged.
        optimizer: The optimiser whose gradient steps include the loss.
        trunk: Gives the features.
        losses: Maps features, observations and demonstrated actions to losses [N].
        weight: Gives the loss's present weight.
        FADING: The schedule that is the default of agents' `imitation_weight`.
    """

    FADING: ClassVar[LinearSchedule] = LinearSchedule(1.0, 0.0, 50_000)

    name: str
    optimizer: Optimizer
    trunk: Trunk
    losses: Callable[[tf.Tensor, Nest, Nest], tf.Tensor]
    weight: Callable[[], tf.Tensor]

    @classmethod
    def cloning(
        cls,
        optimizer: Optimizer,
        trunk: Trunk,
        policy: networks.Policy,
        weight: Callable[[], tf.Tensor],
    ) -> Self:
        """The negative log-likelihood of the demonstrated actions.

        The policy runs in inference mode, as an on-policy agent's always does.
        """

        def losses(features: tf.Tensor, observation: Nest, action: Nest) -> tf.Tensor:
            return -utils.compute_log_probability(
                policy(features, observation), policy.head.to_sample(action)
            )

        return cls("cloning_loss", optimizer, trunk, losses, weight)

    @classmethod
    def margin(
        cls,
        optimizer: Optimizer,
        trunk: Trunk,
        q_values: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
        margin: float,
        weight: Callable[[], tf.Tensor],
    ) -> Self:
        """The margin loss: the demonstrated choice should lead others by `margin`.

        This is the loss of Hester et al. (2018), over the allowed choices. `q_values`
        maps features and the action's continuous part to each choice's value [N, J].
        """
        codec = trunk.codec

        def losses(features: tf.Tensor, observation: Nest, action: Nest) -> tf.Tensor:
            code = codec.encode(action)
            values = q_values(features, codec.vector(code))
            shown = tf.one_hot(codec.choice(code), codec.num_choices)
            rivals = codec.masked(values + margin * (1.0 - shown), observation)
            return tf.reduce_max(rivals, 1) - tf.reduce_sum(values * shown, 1)

        return cls("margin_loss", optimizer, trunk, losses, weight)

    def loss(self, batch: Transition, state: State) -> tuple[tf.Tensor, Metrics]:
        """The weighted loss on demonstrated windows [T, B], and metrics."""
        features, _ = self.trunk.unroll(batch, state)
        rows = nests.merge_time((features, batch.observation, batch.action))
        loss, weight = tf.reduce_mean(self.losses(*rows)), self.weight()
        return weight * loss, {self.name: loss, "imitation_weight": weight}

    def of(
        self, draw: Callable[[Seed], tuple[Transition, State]]
    ) -> contextlib.AbstractContextManager[None]:
        """A context in which each step adds the loss on what `draw(seed)` gives.

        `draw` returns demonstrated windows [T, B] and their first policy state.
        """
        return self.optimizer.adding(lambda seed: self.loss(*draw(seed)))
