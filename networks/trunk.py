"""The part of an agent's networks that sees and remembers."""

from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.networks import cores
from sestet.networks.actions import ActionCodec
from sestet.networks.encoders import Encoder
from sestet.utils import nests
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition

State = dict[str, Nest]


class Trunk(snt.Module):
    """An encoder and an optional recurrent core, which all heads share.

    Its state is a dict. "core" holds the core's tensors. "previous_action" holds
    the last action's features followed by a 1, or zeros at an episode's start; the
    core reads it, or without one the heads do. Other keys pass through.
    """

    def __init__(
        self,
        encoder: Encoder,
        codec: ActionCodec,
        core: snt.RNNCore | None = None,
        remember_action: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self._codec, self._core = encoder, codec, core
        self._remember_action = remember_action or core is not None

    def initial_state(self, batch_size: Any) -> State:
        state: State = {}
        if self._core is not None:
            state["core"] = tuple(tf.nest.flatten(self._core.initial_state(batch_size)))
        if self._remember_action:
            size = self._codec.feature_size + 1
            state["previous_action"] = tf.zeros([batch_size, size])
        return state

    def _core_state(self, core: snt.RNNCore, state: State) -> Nest:
        return tf.nest.pack_sequence_as(core.initial_state(1), list(state["core"]))

    def __call__(self, observation: Nest, state: State) -> tuple[tf.Tensor, State]:
        """The features [N, F] of one step, and the state that has seen it."""
        features = self.encoder(observation)
        if not self._remember_action:
            return features, state
        inputs = tf.concat([features, state["previous_action"]], -1)
        if self._core is None:
            return inputs, state
        output, core_state = self._core(inputs, self._core_state(self._core, state))
        state = {**state, "core": tuple(tf.nest.flatten(core_state))}
        return tf.concat([output, features], -1), state

    def record(self, state: State, action: Nest) -> State:
        """The state after taking `action` [N, ...]."""
        if not self._remember_action:
            return state
        features = self._codec.features(self._codec.encode(action))
        taken = tf.concat([features, tf.ones([nests.shape_of(features)[0], 1])], 1)
        return {**state, "previous_action": taken}

    def previous_actions(self, batch: Transition, state: State) -> tf.Tensor:
        """The state's "previous_action" at each row of `batch`, [T, B, A + 1]."""
        taken = self.taken(batch)["previous_action"]
        kept = taken * tf.cast(batch.continues, tf.float32)[..., None]
        return tf.concat([state["previous_action"][None], kept[:-1]], 0)

    def taken(self, batch: Transition) -> State:
        """What `record` adds to the state after each row of `batch`."""
        recorded = self.record({}, nests.merge_time(batch.action))
        return nests.split_time(recorded, *nests.shape_of(batch.reward))

    def unroll(self, batch: Transition, state: State) -> tuple[tf.Tensor, State]:
        """The features [T, B, F] of a batch, and the state after each row.

        Those states are from before any reset, so they go with `next_observation`.
        """
        features = self.encoder(nests.merge_time(batch.observation))
        features = nests.split_time(features, *nests.shape_of(batch.reward))
        after = self.taken(batch)
        if not self._remember_action:
            return features, after
        inputs = tf.concat([features, self.previous_actions(batch, state)], -1)
        if self._core is None:
            return inputs, after
        start = self._core_state(self._core, state)
        outputs, states = cores.unroll(self._core, inputs, start, batch.done)
        after["core"] = tuple(tf.nest.flatten(states))
        return tf.concat([outputs, features], -1), after
