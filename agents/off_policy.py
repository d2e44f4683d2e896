"""Learning from replayed windows: burn-in, n-step targets and target networks."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import tensorflow as tf

from sestet import ops
from sestet.agents.base import DataRequest, ReplaySettings, UpdateResult
from sestet.agents.network_agent import NetworkAgent
from sestet.networks.copies import LaggingCopy
from sestet.networks.trunk import State, Trunk
from sestet.utils import nests
from sestet.utils.checks import require
from sestet.utils.errors import SestetError
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.transition import Transition

_MOST_CHOICES = 4096


class View(NamedTuple):
    """One end of the transitions to learn from, flattened to N = L * B rows.

    Attributes:
        observation: Raw, for its masks.
        features: From the trunk that learns.
        target_features: From the target trunk.
        previous_action: As in the trunk's state, if it remembers one.
    """

    observation: Nest
    features: tf.Tensor
    target_features: tf.Tensor
    previous_action: tf.Tensor | None


class Steps(NamedTuple):
    """The n-step transitions of a batch of windows, flattened to N = L * B rows.

    Attributes:
        start: Where each begins. Only its `features` carry a gradient.
        end: Where it bootstraps from.
        action: The code of the action taken at the start.
        reward: The discounted sum over its steps.
        discount: The weight of the value at the end.
        weights: The importance weight of its window.
        continues: [L, B]: whether the next row belongs to the same episode.
    """

    start: View
    end: View
    action: Nest
    reward: tf.Tensor
    discount: tf.Tensor
    weights: tf.Tensor
    continues: tf.Tensor


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class OffPolicyAgent(NetworkAgent):
    """Settings of the off-policy agents, beyond those of all agents.

    Attributes:
        replay: How experience is kept and drawn.
        n_step: How many rewards a target sums before it bootstraps.
        burn_in: Rows at a window's start that only warm up the recurrent state;
            by default 4 for a recurrent agent, and otherwise 0.
        sequence_length: Rows of a window that are learned from; by default 8 for a
            recurrent agent, and otherwise 1.
        target_rate: The fraction of the way that target networks move; 1 copies.
        target_period: They move once in so many updates.
    """

    hidden_sizes: Sequence[int] = (256, 256)
    replay: ReplaySettings | None = dataclasses.field(default_factory=ReplaySettings)
    n_step: int = 1
    burn_in: int | None = None
    sequence_length: int | None = None
    target_rate: float = 0.005
    target_period: int = 1

    _REPLAY_IS_OPTIONAL: ClassVar[bool] = False

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "n_step", "target_period")
        require(self, "whole", "burn_in", optional=True)
        require(self, "count", "sequence_length", optional=True)
        require(self, "fraction", "target_rate")
        if not (self.replay is None and self._REPLAY_IS_OPTIONAL):
            self._require_instance("replay", ReplaySettings)
        if self._codec.num_choices > _MOST_CHOICES:
            raise SestetError(
                f"{type(self).__name__} learns a value for each combination of the "
                f"discrete action entries, and {self._codec.num_choices} are more than "
                f"its limit of {_MOST_CHOICES}. PPO serves this space."
            )

    def _build_targets(self, **heads: tf.Module) -> None:
        self._target = LaggingCopy(
            {"trunk": self._trunk, **heads}, shared=[self._trunk.encoder.preprocessor]
        )
        self._updates = tf.Variable(0, trainable=False, dtype=tf.int64, name="updates")

    def _burn_in_rows(self) -> int:
        if self.replay is None:
            return 0
        return (4 if self.recurrent else 0) if self.burn_in is None else self.burn_in

    @property
    def data_request(self) -> DataRequest:
        learned = self.sequence_length or (8 if self.recurrent else 1)
        length = self._burn_in_rows() + learned + self.n_step - 1
        return DataRequest(
            rollout_length=self.rollout_length,
            window_length=length if self.replay else self.rollout_length,
            replay=self.replay,
        )

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
        discounts: tf.Tensor | None = None,
    ) -> UpdateResult:
        """As `Agent.update`; `discounts` [T, B] replaces `discount` row by row."""
        batch, weights = self._conform(batch._replace(extras=()), weights, ())
        discount = batch.bootstrap_discount(
            self.discount if discounts is None else discounts
        )

        def loss_function() -> tuple[tf.Tensor, tuple[tf.Tensor, Metrics]]:
            steps = self._steps(batch, state, discount, weights)
            losses, errors, metrics = self._loss(steps, seed)
            errors = nests.split_time(tf.abs(errors), *nests.shape_of(steps.continues))
            loss = tf.reduce_mean(losses * steps.weights)
            return loss, (tf.reduce_mean(errors, 0), metrics)

        metrics, (priorities, more) = self._minimize(loss_function)
        due = tf.equal(self._updates.assign_add(1) % self.target_period, 0)
        self._target.follow(self.target_rate * tf.cast(due, tf.float32))
        if self.replay is None:
            self._advance(batch.observation, tf.size(batch.reward))
        else:
            self._advance(
                nests.index(batch.observation, 0), self.replay.steps_per_update
            )
        return UpdateResult(metrics | more, priorities)

    @abc.abstractmethod
    def _loss(self, steps: Steps, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        """Each row's loss [N], its error [N] for the priorities, and metrics."""

    def _steps(
        self, batch: Transition, state: State, discount: tf.Tensor, weights: tf.Tensor
    ) -> Steps:
        length, first = batch.reward.shape[0], self._burn_in_rows()
        if length is None or length <= first:
            raise SestetError(
                f"batch: expected windows longer than the burn-in of {first} "
                f"(data_request.window_length is {self.data_request.window_length}), "
                f"got {length}."
            )
        rows = slice(first, max(length - self.n_step, first) + 1)
        reward, discount, last = ops.n_step_transitions(
            batch.reward, discount, self.n_step, continues_t=batch.continues
        )

        def at_start(nest: Nest) -> Nest:
            return nests.merge_time(nests.index(nest, rows))

        def at_end(nest: Nest) -> Nest:
            if self.n_step == 1:
                return at_start(nest)
            return nests.merge_time(nests.take_rows(nest, last[rows]))

        observation = at_start(batch.observation)
        next_observation = at_end(batch.next_observation)

        def see(trunk: Trunk) -> tuple[tf.Tensor, tf.Tensor, State]:
            if self.recurrent or self._remembers_action():
                features, after = trunk.unroll(batch, state)
                features = at_start(features)
            else:
                features, after = trunk.encoder(observation), trunk.taken(batch)
            after = at_end(after)
            return features, tf.stop_gradient(trunk(next_observation, after)[0]), after

        features, next_features, after = see(self._trunk)
        target_features, next_target_features, _ = see(self._target.modules["trunk"])
        previous = None
        if "previous_action" in after:
            previous = at_start(self._trunk.previous_actions(batch, state))
        return Steps(
            View(observation, features, target_features, previous),
            View(
                next_observation,
                next_features,
                next_target_features,
                after.get("previous_action"),
            ),
            self._codec.encode(at_start(batch.action)),
            at_start(reward),
            at_start(discount),
            at_start(tf.zeros_like(reward) + weights),
            batch.continues[rows],
        )
