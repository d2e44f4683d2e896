"""Value heads and critics. Each puts a linear output on an optional torso."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from sestet.networks.mlp import Network, linear


class ValueHead(snt.Module):
    """Maps features [N, F] to one value each, [N]."""

    def __init__(self, torso: Network | None = None, name: str | None = None) -> None:
        super().__init__(name=name)
        self._torso = torso or tf.identity
        self._linear = linear(1)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(self._linear(self._torso(features)), -1)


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
        self._torso = torso or tf.identity
        self._dueling = dueling
        self._linear = linear(num_actions + dueling, gain=0.1)

    def __call__(
        self, features: tf.Tensor, action: tf.Tensor | None = None
    ) -> tf.Tensor:
        if action is not None and action.shape[-1]:
            features = tf.concat([features, action], -1)
        outputs = self._linear(self._torso(features))
        return _duel(outputs) if self._dueling else outputs


def _duel(outputs: tf.Tensor) -> tf.Tensor:
    """Adds the first entry of axis 1 to the others, centred."""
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
        self._torso = torso or tf.identity
        self._dueling = dueling
        self._shape = (num_actions + dueling, num_atoms)
        self._linear = linear((num_actions + dueling) * num_atoms, gain=0.1)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        logits = tf.reshape(self._linear(self._torso(features)), [-1, *self._shape])
        return _duel(logits) if self._dueling else logits


class ReplicatedCritic(snt.Module):
    """Calls several critics on the same inputs, and stacks their outputs first."""

    def __init__(self, critics: Sequence[Network], name: str | None = None) -> None:
        super().__init__(name=name)
        self._critics = list(critics)

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        return tf.stack([critic(*inputs) for critic in self._critics])
