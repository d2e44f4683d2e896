"""Deep Q-learning (Mnih et al., 2015), and its categorical form C51."""

import dataclasses
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from sestet import networks, ops
from sestet.agents.off_policy import OffPolicyAgent, Steps
from sestet.agents.schedules import LinearSchedule, Schedule, scheduled
from sestet.networks.actions import MASKED
from sestet.networks.mlp import Network
from sestet.networks.trunk import State
from sestet.utils import nests
from sestet.utils.checks import require
from sestet.utils.errors import SestetError
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed

_EXPLORATION = LinearSchedule(1.0, 0.05, 20_000)


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DQN(OffPolicyAgent):
    """Q-learning with epsilon-greedy exploration, for discrete actions.

    Attributes:
        epsilon: The chance of a uniformly drawn allowed action; may be a schedule.
        double: Whether the learning network, not the target, picks the next action.
        dueling: Whether Q is a state value plus centred advantages.
    """

    n_step: int = 3
    target_rate: float = 0.01
    epsilon: Schedule = _EXPLORATION
    double: bool = True
    dueling: bool = True

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "schedule" if callable(self.epsilon) else "fraction", "epsilon")
        require(self, "flag", "double", "dueling")
        if self._codec.continuous:
            leaf = self._codec.continuous[0]
            raise SestetError(
                f"{type(self).__name__} needs discrete actions, but "
                f"{nests.path_name('action', leaf.path)} is {leaf.spec}. "
                "SAC and PPO serve this space."
            )

    def _build(self, features: tf.Tensor) -> None:
        self._q = self._make_head(self.critic or networks.MLP(self.hidden_sizes))
        self._q(features)
        self._build_learner([self._q])
        self._build_targets(q=self._q)

    def _make_head(self, torso: Network) -> Any:
        return networks.QHead(self._codec.num_choices, torso, self.dueling)

    def _mean(self, outputs: tf.Tensor) -> tf.Tensor:
        """The Q-values [N, A] in the head's outputs."""
        return outputs

    def _allowed_values(self, outputs: tf.Tensor, observation: Nest) -> tf.Tensor:
        allowed = self._codec.allowed_choices(observation)
        return tf.where(allowed, self._mean(outputs), MASKED)

    def _act(
        self, observation: Nest, state: State, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, State]:
        features, state = self._trunk(observation, state)
        values = self._allowed_values(self._q(features), observation)
        if greedy:
            choice = tf.argmax(values, -1, tf.int32)
        else:
            explorer = ops.epsilon_greedy(scheduled(self.epsilon, self.steps))
            choice = explorer.sample(seed, values, mask=values > MASKED)
        action = self._codec.decode(self._codec.from_parts(None, choice))
        return action, (), self._trunk.record(state, action)

    def _value(self, observation: Nest, state: State) -> tf.Tensor:
        features, _ = self._trunk(observation, state)
        return tf.reduce_max(self._allowed_values(self._q(features), observation), -1)

    def _loss(self, steps: Steps, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        outputs = self._q(steps.start.features)
        target = self._target.modules["q"](steps.end.target_features)
        selector = self._q(steps.end.features) if self.double else target
        selector = self._allowed_values(
            tf.stop_gradient(selector), steps.end.observation
        )
        losses, errors = self._td_loss(outputs, target, selector, steps)
        return (
            losses,
            errors,
            {
                "q": tf.reduce_mean(self._mean(outputs)),
                "epsilon": scheduled(self.epsilon, self.steps),
            },
        )

    def _td_loss(
        self, outputs: tf.Tensor, target: tf.Tensor, selector: tf.Tensor, steps: Steps
    ) -> tuple[tf.Tensor, tf.Tensor]:
        choice = self._codec.choice(steps.action)
        errors = ops.double_q_learning(
            outputs, choice, steps.reward, steps.discount, target, selector
        )
        return ops.huber_loss(errors), errors


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class C51(DQN):
    """DQN on a distribution of returns over fixed atoms (Bellemare et al., 2017).

    Attributes:
        num_atoms: How many atoms there are.
        min_value: The lowest atom. Discounted returns below it count as it.
        max_value: The highest atom, likewise.
    """

    num_atoms: int = 51
    min_value: float = -100.0
    max_value: float = 100.0

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "num_atoms")
        require(self, "number", "min_value", "max_value")
        if self.num_atoms < 2:
            self._refuse("num_atoms", "at least 2")
        if self.max_value <= self.min_value:
            self._refuse("max_value", f"above min_value, {self.min_value}")

    def _make_head(self, torso: Network) -> Any:
        return networks.CategoricalQHead(
            self._codec.num_choices, self.num_atoms, torso, self.dueling
        )

    def _atoms(self) -> tf.Tensor:
        return tf.constant(
            np.linspace(self.min_value, self.max_value, self.num_atoms), tf.float32
        )

    def _mean(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self._atoms(), -1)

    def _td_loss(
        self, outputs: tf.Tensor, target: tf.Tensor, selector: tf.Tensor, steps: Steps
    ) -> tuple[tf.Tensor, tf.Tensor]:
        atoms, choice = self._atoms(), self._codec.choice(steps.action)
        losses = ops.categorical_double_q_learning(
            atoms,
            outputs,
            choice,
            steps.reward,
            steps.discount,
            atoms,
            target,
            selector,
        )
        return losses, losses
