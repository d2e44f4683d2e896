"""An actor and replicated Q-critics: what SAC, SARSA and MPO have in common."""

import copy
import dataclasses
from typing import ClassVar

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import networks, ops
from sestet.agents.off_policy import OffPolicyAgent, Steps
from sestet.networks.actions import ContinuousLeaf
from sestet.networks.mlp import Network
from sestet.networks.trunk import State
from sestet.utils.checks import require
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


class Actor(snt.Module):
    """The policy, on features that it cannot change: the trunk is the critics'."""

    def __init__(self, torso: Network, head: networks.DistributionHead) -> None:
        super().__init__()
        self._torso, self._head = torso, head

    def __call__(self, features: tf.Tensor, observation: Nest) -> Nest:
        return self._head(self._torso(tf.stop_gradient(features)), observation)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class QActorCritic(OffPolicyAgent):
    """Settings of SAC, SARSA and MPO, beyond those of the off-policy agents.

    Each critic takes the continuous part of the action, and gives a value for each
    combination of the discrete entries.

    Attributes:
        actor: Hidden layers for the actor; the agent adds the distribution head.
        num_critics: How many critics there are; the lowest value counts. A given
            `critic` is the first, and the others are copies of it.
    """

    max_gradient_norm: float | None = None
    actor: Network | None = None
    num_critics: int = 2

    _DISTRIBUTION: ClassVar[str] = "squashed_normal"
    _DUELING: ClassVar[bool] = False

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "num_critics")
        self._require_modules("actor")

    def _build(self, features: tf.Tensor) -> None:
        self._head = networks.DistributionHead(
            self.action_spec, self._DISTRIBUTION, state_dependent_scale=True
        )
        self._actor = Actor(self.actor or networks.MLP(self.hidden_sizes), self._head)
        torso = self.critic or networks.MLP(self.hidden_sizes)
        torsos = [torso, *(copy.deepcopy(torso) for _ in range(self.num_critics - 1))]
        dueling = self._DUELING and bool(self._codec.discrete)
        self._critics = networks.ReplicatedCritic(
            [
                networks.QHead(self._codec.num_choices, torso, dueling)
                for torso in torsos
            ]
        )
        self._actor(features, None)
        self._critics(features, tf.zeros([1, self._codec.continuous_size]))

    def _draw(
        self, policy: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, tf.Tensor]:
        """A sample, and its continuous part as the critics take it."""
        sample = self._head.sample(policy, seed, greedy)
        return sample, self._codec.vector(self._head.to_code(sample))

    def _act(
        self, observation: Nest, state: State, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, State]:
        features, state = self._trunk(observation, state)
        sample = self._head.sample(self._actor(features, observation), seed, greedy)
        action = self._head.to_action(sample)
        return action, (), self._trunk.record(state, action)

    def _value(self, observation: Nest, state: State) -> tf.Tensor:
        features, _ = self._trunk(observation, state)
        sample, vector = self._draw(self._actor(features, observation), 0, greedy=True)
        return self._chosen(tf.reduce_min(self._critics(features, vector), 0), sample)

    def _chosen(self, values: tf.Tensor, code: Nest) -> tf.Tensor:
        """Of `values` [..., N, J], those of the discrete part of `code`."""
        if not self._codec.discrete:
            return values[..., 0]
        hot = tf.one_hot(self._codec.choice(code), self._codec.num_choices)
        return tf.reduce_sum(values * hot, -1)

    def _target_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        """The lowest of the target critics, [N, J]."""
        return tf.reduce_min(self._target.modules["critics"](features, vector), 0)

    def _critic_loss(
        self, steps: Steps, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        """Each row's loss toward constant `targets`, its mean error, and metrics."""
        values = self._critics(steps.start.features, self._codec.vector(steps.action))
        values = self._chosen(values, steps.action)
        errors = tf.stop_gradient(targets) - values
        losses = 0.5 * tf.reduce_sum(tf.square(errors), 0)
        metrics = {"critic_loss": tf.reduce_mean(losses), "q": tf.reduce_mean(values)}
        return losses, tf.reduce_mean(tf.abs(errors), 0), metrics

    def _follow_critics(
        self,
        features: tf.Tensor,
        vector: tf.Tensor,
        probabilities: tf.Tensor | float = 1.0,
        dqda_clipping: float | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A loss [N] that moves `vector` up the lowest critic, and that critic [N, J].

        Neither sends a gradient to the critics or the trunk. The discrete choices
        count by their `probabilities`.
        """
        features, action = tf.stop_gradient(features), tf.stop_gradient(vector)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(action)
            values = tf.reduce_min(self._critics(features, action), 0)
            total = tf.reduce_sum(values * tf.stop_gradient(probabilities))
        values = tf.stop_gradient(values)
        if not self._codec.continuous:
            return tf.zeros_like(values[:, 0]), values
        dqda = tape.gradient(
            total, action, unconnected_gradients=tf.UnconnectedGradients.ZERO
        )
        return tf.reduce_sum(ops.dpg_loss(vector, dqda, dqda_clipping), -1), values

    def _overshoot(self, policy: Nest, limit: float = np.inf) -> tf.Tensor | float:
        """[N]: the squared distance of the means beyond where they change the action.

        That is +-`limit` for a dimension with two bounds, and its bound for one with
        one. Out there all samples give the same action, so no critic can call a mean
        back.
        """
        total: tf.Tensor | float = 0.0
        for leaf, distribution in self._codec.pair(policy, ContinuousLeaf):
            if leaf.bounded.all() and limit == np.inf:
                continue
            low = np.where(leaf.bounded, np.float32(-limit), leaf.lowest_code)
            high = np.where(leaf.bounded, np.float32(limit), leaf.highest_code)
            mean = distribution.mean()
            excess = mean - tf.stop_gradient(tf.minimum(tf.maximum(mean, low), high))
            total += tf.reduce_sum(tf.reshape(tf.square(excess), [-1, leaf.size]), 1)
        return total
