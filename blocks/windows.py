"""From replayed windows to n-step transitions, seen with a warmed-up state."""

import dataclasses
from typing import Any

import tensorflow as tf

from sestet import ops
from sestet.networks.interop import calls
from sestet.networks.trunk import State, Trunk
from sestet.utils import nests, settings, signals
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition


@dataclasses.dataclass(frozen=True)
class Windows:
    """The layout of a window: a run of consecutive transitions that is replayed.

    Attributes:
        n_step: How many rewards a target sums before it bootstraps.
        burn_in: Time steps at the start that only warm up the recurrent state; by
            default 4 if `recurrent`, and otherwise 0.
        length: Time steps that are learned from; by default 8 if `recurrent`, else 1.
        recurrent: Whether the agent has a recurrent core.
    """

    n_step: settings.Size = 1
    burn_in: settings.Whole | None = None
    length: settings.Size | None = None
    recurrent: Any = False

    def __post_init__(self) -> None:
        settings.check(self)

    @property
    def _first(self) -> int:
        return (4 if self.recurrent else 0) if self.burn_in is None else self.burn_in

    @property
    def rows(self) -> int:
        """The total number of time steps in a window."""
        length = self.length or (8 if self.recurrent else 1)
        return self._first + length + self.n_step - 1

    def steps(
        self, batch: Transition, state: State, discount: Any, weights: tf.Tensor
    ) -> "Steps":
        """The transitions to learn from.

        Args:
            batch: Windows [T, B].
            state: The policy state at their first time step.
            discount: The discount factor, gamma: a number, or [T, B].
            weights: The importance weight [B] of each window.
        """
        length = batch.reward.shape[0]
        if length is None or length <= self._first:
            raise SestetError(
                f"batch: expected windows longer than the burn-in of {self._first} "
                f"(data_request.window_length is {self.rows}), got {length}."
            )
        rows = slice(self._first, max(length - self.n_step, self._first) + 1)
        return Steps(batch, state, discount, weights, self.n_step, rows)


class Steps:
    """The n-step transitions of a batch of windows, flattened to a batch N = L * B.

    Attributes:
        observation: The raw observation [N] at which each transition begins.
        action: The action [N] taken there.
        extras: The extras [N] that `act` returned with it.
        reward: The discounted sum [N] of its rewards.
        discount: The weight [N] of the value at its end; 0 after a termination.
        next_observation: The raw observation [N] that it bootstraps from.
        weights: The importance weight [N] of its window.
        continues: [L, B]: whether the next time step belongs to the same episode.
    """

    def __init__(
        self,
        batch: Transition,
        state: State,
        discount: Any,
        weights: tf.Tensor,
        n_step: int,
        rows: slice,
    ) -> None:
        self._batch, self._state, self._rows = batch, state, rows
        self._discounts, self._n_step = batch.bootstrap_discount(discount), n_step
        reward, discount, last = self._summed(batch.reward)
        self._last = last[rows] if n_step > 1 else None
        self.observation, self.action = self._at_start(batch[:2])
        self.extras = self._at_start(batch.extras)
        self.reward, self.discount = self._at_start((reward, discount))
        self.weights = self._at_start(tf.zeros_like(reward) + weights)
        self.next_observation = self._at_end(batch.next_observation)
        self.continues = batch.continues[rows]
        self._after: dict[int, State] = {}

    def _summed(self, amounts: tf.Tensor) -> Any:
        return ops.n_step_transitions(
            amounts, self._discounts, self._n_step, continues_t=self._batch.continues
        )

    def signal(self, name: str) -> tf.Tensor:
        """The discounted sum [N] of a signal, over the same time steps as `reward`."""
        found = signals.selected(self._batch.signals, [name], "batch")
        return self._at_start(self._summed(found[name])[0])

    def _at_start(self, nest: Nest) -> Nest:
        return nests.merge_time(nests.index(nest, self._rows))

    def _at_end(self, nest: Nest) -> Nest:
        if self._last is None:
            return self._at_start(nest)
        return nests.merge_time(nests.take_rows(nest, self._last))

    def features(self, trunk: Trunk, training: bool = False) -> tf.Tensor:
        """A trunk's features [N, F] of `observation`."""
        if not trunk.remembers:
            return trunk(self.observation, {}, training)[0]
        features, after = trunk.unroll(self._batch, self._state, training)
        if not (training and calls.traits_of(trunk).has_modes):
            self._after[id(trunk)] = after
        return self._at_start(features)

    def next_features(self, trunk: Trunk) -> tf.Tensor:
        """A trunk's features of `next_observation`: inference mode, no gradients."""
        if trunk.remembers and id(trunk) not in self._after:
            self.features(trunk)
        state = self._at_end(self._after.get(id(trunk), {}))
        return tf.stop_gradient(trunk(self.next_observation, state)[0])

    def both_next_features(
        self, trunk: Trunk, value_trunk: Trunk
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The `next_features` of both trunks, computed once if they are the same."""
        own = self.next_features(trunk)
        return own, own if value_trunk is trunk else self.next_features(value_trunk)

    def previous_actions(self, trunk: Trunk) -> tuple[Any, Any]:
        """The state's "previous_action" at the starts and at the ends, or Nones."""
        if not trunk.remembers:
            return None, None
        before, after = trunk.previous_actions(self._batch, self._state)
        return self._at_start(before), self._at_end(after)

    def mean(self, losses: tf.Tensor) -> tf.Tensor:
        """The mean of losses [N], each with the importance weight of its window."""
        return tf.reduce_mean(losses * self.weights)

    def priorities(self, errors: tf.Tensor) -> tf.Tensor:
        """The mean absolute value [B] of each window's errors [N]."""
        errors = nests.split_time(tf.abs(errors), *nests.shape_of(self.continues))
        return tf.reduce_mean(errors, 0)
