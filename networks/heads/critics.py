"""Value heads and critics. Each puts a linear output on an optional torso."""

from collections.abc import Sequence
from typing import Any, ClassVar

import sonnet as snt
import tensorflow as tf

from sestet import ops
from sestet.networks.actions import few_choices
from sestet.networks.interop import calls, cloning
from sestet.networks.layers.mlp import Network, linear
from sestet.networks.trunk import Trunk
from sestet.utils import settings
from sestet.utils.nests import Nest
from sestet.utils.tracing.loops import Metrics


class ValueHead(snt.Module):
    """Maps features [N, F] to one value each, [N]."""

    def __init__(self, torso: Network | None = None, name: str | None = None) -> None:
        super().__init__(name=name)
        self._torso = tf.identity if torso is None else torso
        self._linear = linear(1)

    def __call__(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.squeeze(
            self._linear(calls.call(self._torso, features, training=training)), -1
        )


class QHead(snt.Module):
    """Maps features [N, F], and any continuous action [N, C], to values [N, A].

    Args:
        num_actions: The number A of discrete actions; 1 if all are continuous.
        torso: Hidden layers, applied to the features and the action, concatenated.
        dueling: Whether to add a state value to advantages whose mean is 0.
        name: The module's name.
    """

    def __init__(
        self,
        num_actions: int = 1,
        torso: Network | None = None,
        dueling: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._torso = tf.identity if torso is None else torso
        self._dueling = dueling
        self._linear = linear(num_actions + dueling, gain=0.1)

    def __call__(
        self,
        features: tf.Tensor,
        action: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        if action is not None and action.shape[-1]:
            features = tf.concat([features, action], -1)
        outputs = self._linear(calls.call(self._torso, features, training=training))
        return _duel(outputs) if self._dueling else outputs


def _duel(outputs: tf.Tensor) -> tf.Tensor:
    """Adds the state value (index 0 of axis 1) to the centred advantages."""
    value, advantages = tf.split(outputs, [1, outputs.shape[1] - 1], 1)
    return value + advantages - tf.reduce_mean(advantages, 1, keepdims=True)


class CategoricalQHead(snt.Module):
    """Maps features [N, F] to the logits [N, A, atoms] of each action's return."""

    def __init__(
        self,
        num_actions: int,
        num_atoms: int,
        torso: Network | None = None,
        dueling: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._torso = tf.identity if torso is None else torso
        self._dueling = dueling
        self._shape = (num_actions + dueling, num_atoms)
        self._linear = linear((num_actions + dueling) * num_atoms, gain=0.1)

    def __call__(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        logits = tf.reshape(
            self._linear(calls.call(self._torso, features, training=training)),
            [-1, *self._shape],
        )
        return _duel(logits) if self._dueling else logits


class ReplicatedCritic(snt.Module):
    """Calls several critics on the same inputs, and stacks the outputs on axis 0."""

    def __init__(self, critics: Sequence[Network], name: str | None = None) -> None:
        super().__init__(name=name)
        self._critics = list(critics)

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        return tf.stack([critic(*inputs) for critic in self._critics])


class Critics(snt.Module):
    """One or more Q-functions on a trunk's features.

    Each takes the continuous part of the action, and gives a value for each of the J
    combinations of the discrete entries. With `action_features`, one network scores
    each action in turn.

    Args:
        trunk: The trunk whose features the critics take.
        torso: Hidden layers, for the first critic; the others get copies of it.
        count: How many critics there are. They start from different weights.
        dueling: Whether Q is a state value plus centred advantages. It has no effect
            without discrete actions, or with `action_features`.
        atoms: If given, the number of outputs in place of each value, on a last axis.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_heads": ""}

    def __init__(
        self,
        trunk: Trunk,
        torso: Any = None,
        count: int = 1,
        dueling: bool = False,
        atoms: int | None = None,
    ) -> None:
        super().__init__()
        settings.require(settings.Size, count=count)
        codec = self._codec = trunk.codec
        self._layout, self._atoms = trunk.action_layout, atoms
        choices = 1 if self._layout else few_choices(codec)
        dueling = dueling and bool(codec.discrete) and not self._layout
        torsos = [torso, *(cloning.clone(torso) for _ in range(count - 1))]
        self._heads = [
            CategoricalQHead(choices, atoms, x, dueling)
            if atoms
            else QHead(choices, x, dueling)
            for x in torsos
        ]
        self(tf.zeros([1, trunk.size]), tf.zeros([1, codec.continuous_size]))
        for replica in torsos[1:]:
            cloning.set_apart(replica, torso)

    @property
    def first(self) -> snt.Module:
        """The first critic's network."""
        return self._heads[0]

    def __call__(
        self,
        features: tf.Tensor,
        vector: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """The values [count, N, J], given the action's continuous part [N, C]."""
        if self._layout:
            rows = self._layout.expand(features)
            return tf.stack(
                [self._layout.collect(x(rows, training=training)) for x in self._heads]
            )
        if self._codec.continuous:
            features = tf.concat([features, vector], -1)
        return tf.stack([head(features, training=training) for head in self._heads])

    def lowest(self, features: tf.Tensor, vector: tf.Tensor | None = None) -> tf.Tensor:
        """The lowest of the critics' values, [N, J]."""
        values = self(features, vector)
        return values[0] if len(self._heads) == 1 else tf.reduce_min(values, 0)

    def values(self, features: tf.Tensor, vector: tf.Tensor | None = None) -> tf.Tensor:
        """What an actor maximises, [N, J]: `lowest`, or the mean of all quantiles."""
        if self._atoms:
            return tf.reduce_mean(self(features, vector), [0, -1])
        return self.lowest(features, vector)

    def chosen(self, values: tf.Tensor, code: Nest) -> tf.Tensor:
        """Picks `code`'s choice from values [..., N, J] or [count, N, J, atoms]."""
        has_atoms = values.shape.rank == 4
        if not self._codec.discrete:
            return values[:, :, 0] if has_atoms else values[..., 0]
        hot = tf.one_hot(self._codec.choice(code), self._codec.num_choices)
        if has_atoms:
            return tf.reduce_sum(values * hot[..., None], 2)
        return tf.reduce_sum(values * hot, -1)

    def td_loss(
        self, features: tf.Tensor, action: Nest, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        """The `squared_loss` of the values of `action`, in training mode."""
        return self.squared_loss(self._taken(features, action), targets)

    def _taken(self, features: tf.Tensor, action: Nest) -> tf.Tensor:
        code = self._codec.encode(action)
        values = self(features, self._codec.vector(code), training=True)
        return self.chosen(values, code)

    @staticmethod
    def squared_loss(
        values: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        """Each sample's loss toward constant `targets`, its mean error, and metrics."""
        errors = tf.stop_gradient(targets) - values
        losses = 0.5 * tf.reduce_sum(tf.square(errors), 0)
        metrics = {"critic_loss": tf.reduce_mean(losses), "q": tf.reduce_mean(values)}
        return losses, tf.reduce_mean(tf.abs(errors), 0), metrics

    def quantile_loss(
        self, features: tf.Tensor, action: Nest, targets: tf.Tensor, huber_param: float
    ) -> tuple[tf.Tensor, Metrics]:
        """The loss [N] that makes the atoms quantiles of `targets` [N, M], and metrics.

        With K atoms, the quantile levels are (i + 0.5) / K.
        """
        quantiles, atoms = self._taken(features, action), self._atoms or 1
        levels = (tf.range(atoms, dtype=tf.float32) + 0.5) / atoms
        losses = tf.add_n(
            [
                ops.quantile_regression_loss(own, levels, targets, huber_param) / atoms
                for own in tf.unstack(quantiles)
            ]
        )
        loss, q = map(tf.reduce_mean, (losses, quantiles))
        return losses, {"critic_loss": loss, "q": q}

    def ascent_loss(
        self,
        features: tf.Tensor,
        vector: tf.Tensor,
        probabilities: tf.Tensor | float = 1.0,
        dqda_clipping: float | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """An actor's loss [N] that maximises `values`, and those values [N, J].

        Neither sends a gradient to the critics or the trunk. Discrete choices are
        weighted by their `probabilities`.
        """
        features, action = tf.stop_gradient(features), tf.stop_gradient(vector)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(action)
            values = self.values(features, action)
            total = tf.reduce_sum(values * tf.stop_gradient(probabilities))
        values = tf.stop_gradient(values)
        if not self._codec.continuous:
            return tf.zeros_like(values[:, 0]), values
        dqda = tape.gradient(
            total, action, unconnected_gradients=tf.UnconnectedGradients.ZERO
        )
        return tf.reduce_sum(ops.dpg_loss(vector, dqda, dqda_clipping), -1), values
