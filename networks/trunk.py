"""The trunk: the encoder and the optional recurrent core, below an agent's heads."""

from typing import Any, ClassVar

import sonnet as snt
import tensorflow as tf

from sestet.networks import action_features
from sestet.networks.actions import ActionCodec
from sestet.networks.encoders import observation_encoder, preprocessing
from sestet.networks.encoders.nest_encoders import NestEncoder
from sestet.networks.interop import calls
from sestet.networks.recurrent import cores
from sestet.utils import masks, nests, privileged, specs
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.spaces import as_specs
from sestet.utils.transition import Transition
from sestet.utils.variables import modules

State = dict[str, Nest]

DEFAULT_VERSION = 2


class Trunk(modules.HasReferences, snt.Module):
    """An encoder and an optional recurrent core, which all heads share.

    Its state is a dict. "core" holds the core's tensors. "previous_action" holds the
    last action's features followed by a 1, or zeros at an episode's start; the core
    reads it, or the heads do if there is no core. Other keys pass through.

    By default it ignores an observation's `privileged`, which may then be left out.

    Args:
        observation_spec: A nest of `Spec`s, or a Gymnasium space.
        codec: The actions' codec.
        encoder: From the preprocessed observation to [N, F], as for `Encoder`.
        core: A Sonnet core or a Keras RNN cell.
        normalize: Whether to standardise vector leaves by running statistics.
        remember_action: Whether the features hold the last action even with no core.
        version: As for `Encoder`. Version 2 also knows `action_features`.
        fixed: For a linear model: the features never change, and the observation's
            features include neither the action mask nor a summary of the actions.
        hide_privileged: With False, `privileged` is treated as an ordinary key.
        for_critics: Whether the trunk sees `privileged` too, through a second encoder.
            Its core's tensors are then under that key of the state, in place of "core".

    Attributes:
        codec: The actions' codec.
        version: The encoder's version.
        size: The width F of the features.
        remembers: Whether the features depend on earlier steps.
        action_layout: Where the features describe each action, or None.
        privileged_encoder: In a trunk for critics, the second `Encoder`; else None.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_actions": "action_features"}

    def __init__(
        self,
        observation_spec: Nest,
        codec: ActionCodec,
        encoder: Any = None,
        core: Any = None,
        *,
        normalize: bool = True,
        remember_action: bool = False,
        version: int = DEFAULT_VERSION,
        fixed: bool = False,
        hide_privileged: bool = True,
        for_critics: bool = False,
    ) -> None:
        super().__init__()
        if fixed and (normalize or core is not None):
            raise SestetError(
                "A linear model needs features that never change, so it takes neither "
                "normalize_observations nor recurrent. NeuralLinear can normalise."
            )
        self._fixed = fixed
        whole = as_specs(observation_spec, "observation_spec")
        self._hides = hide_privileged and privileged.is_in(whole)
        if for_critics and not self._hides:
            raise SestetError(
                f"A trunk for critics needs a hidden key {privileged.KEY!r} in the "
                f"observation; got {whole}."
            )
        self._core_key = privileged.KEY if for_critics else "core"
        self.privileged_encoder: Any = None
        if for_critics:
            self.privileged_encoder = observation_encoder.Encoder(
                whole[privileged.KEY], None, normalize, version=version
            )
        spec = self._visible(whole)
        masks.check_mask_spec(spec, codec.spec)
        self._observation_spec, self.codec, self.version = spec, codec, version
        self._actions = self.action_layout = None
        self._core = cores.KerasCore(core) if modules.keras_of(core) else core
        self.remembers = remember_action or core is not None
        example = specs.zeros(spec, 1)
        # A user's encoder gets all keys. Built-in encoders skip the action features and
        # the mask, which depend on the actions' order.
        self._whole = not (encoder is None or isinstance(encoder, NestEncoder))
        if version > 1 and action_features.describes(spec, codec):
            described = spec[action_features.KEY]
            self._actions = action_features.ActionFeatures(
                described, codec, normalize, not fixed
            )
            width = self._actions(example)[1].shape[1] // codec.num_choices
            self.action_layout = action_features.ActionLayout(codec.num_choices, width)
        self.encoder: Any = None
        rest = self._for_encoder(spec)
        if tf.nest.flatten(rest):
            self.encoder = observation_encoder.Encoder(
                rest, encoder, normalize, version=version
            )
        self.size = self(specs.zeros(whole, 1), self.initial_state(1))[0].shape[1]

    def initial_state(self, batch_size: Any) -> State:
        state: State = {}
        if self._core is not None:
            first = self._core.initial_state(batch_size)
            state[self._core_key] = tuple(tf.nest.flatten(first))
        if self.remembers:
            size = self.codec.feature_size + 1
            state["previous_action"] = tf.zeros([batch_size, size])
        return state

    def _core_state(self, core: snt.RNNCore, state: State) -> Nest:
        tensors = list(state[self._core_key])
        return tf.nest.pack_sequence_as(core.initial_state(1), tensors)

    def _visible(self, observation: Nest) -> Nest:
        return privileged.without(observation) if self._hides else observation

    def _for_encoder(self, observation: Nest) -> Nest:
        if self._actions is not None and not self._whole:
            return action_features.without(observation)
        unmasked = self._fixed and not self._whole
        return masks.without_mask(observation) if unmasked else observation

    def _encode(self, observation: Nest, training: bool) -> tuple[tf.Tensor, list]:
        """The observation's features [N, F], and a list of any action features."""
        features, own = self._encode_visible(self._visible(observation), training)
        if self.privileged_encoder is None:
            return features, own
        more = self.privileged_encoder(observation[privileged.KEY], training)
        return tf.concat([features, more], 1), own

    def _encode_visible(
        self, observation: Nest, training: bool
    ) -> tuple[tf.Tensor, list]:
        if self._actions is None and not self._fixed:
            return self.encoder(observation, training), []
        own: list[tf.Tensor]
        parts, own = [], []
        observation = specs.conform(
            observation, self._observation_spec, 1, "observation"
        )
        if self.encoder is not None:
            parts.append(self.encoder(self._for_encoder(observation), training))
        if self._actions is not None:
            summary, *own = self._actions(observation)
            parts += [] if summary is None else [summary]
        size = nests.shape_of(tf.nest.flatten(observation)[0])[0]
        return tf.concat(parts or [tf.zeros([size, 0])], 1), own

    def __call__(
        self, observation: Nest, state: State, training: bool = False
    ) -> tuple[tf.Tensor, State]:
        """The features [N, F] of one step, and the state after that step."""
        features, own = self._encode(observation, training)
        parts = [features, state["previous_action"]] if self.remembers else [features]
        if self._core is not None:
            before = self._core_state(self._core, state)
            inputs = tf.concat(parts, -1)
            output, after = calls.call(self._core, inputs, before, training=training)
            state = {**state, self._core_key: tuple(tf.nest.flatten(after))}
            parts = [output, features]
        return tf.concat(parts + own, -1), state

    def split(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The features [N, C] of the observation, and any [N, A, F] of each action."""
        if self.action_layout is None:
            return features, None
        shared = self.action_layout.shared(features)
        return shared, tf.reshape(
            features[:, shared.shape[1] :], [-1, *self.action_layout]
        )

    def record(self, state: State, action: Nest) -> State:
        """The state after taking `action` [N, ...]."""
        if not self.remembers:
            return state
        return with_action(self.codec, state, action)

    def _taken(self, batch: Transition) -> State:
        """What `record` adds to the state after each time step of `batch`."""
        recorded = self.record({}, nests.merge_time(batch.action))
        return nests.split_time(recorded, *nests.shape_of(batch.reward))

    def previous_actions(self, batch: Transition, state: State) -> tuple[Any, Any]:
        """The state's "previous_action" [T, B, A + 1] before and after each step."""
        taken = self._taken(batch)["previous_action"]
        kept = taken * tf.cast(batch.continues, tf.float32)[..., None]
        return tf.concat([state["previous_action"][None], kept[:-1]], 0), taken

    @property
    def has_images(self) -> bool:
        """Whether any leaf of the observation is an image."""
        parts = modules.parts(self)
        found = (x for x in parts if isinstance(x, preprocessing.Preprocessor))
        return any("image" in preprocessor.kinds for preprocessor in found)

    def unroll(
        self, batch: Transition, state: State, training: bool = False
    ) -> tuple[tf.Tensor, State]:
        """The features [T, B, F] of a batch, and the state after each time step.

        Those states are from before any reset, so they go with `next_observation`.
        """
        encoded = self._encode(nests.merge_time(batch.observation), training)
        features, own = nests.split_time(encoded, *nests.shape_of(batch.reward))
        parts, after = [features], self._taken(batch)
        if self.remembers:
            parts.append(self.previous_actions(batch, state)[0])
        if self._core is not None:
            start = self._core_state(self._core, state)
            outputs, states = cores.unroll(
                self._core, tf.concat(parts, -1), start, batch.done, training
            )
            parts = [outputs, features]
            after[self._core_key] = tuple(tf.nest.flatten(states))
        return tf.concat(parts + own, -1), after

    def update(self, observation: Nest, reducer: Reducer | None = None) -> None:
        """Adds observations [N] or [T, B] to the running statistics."""
        if self.privileged_encoder is not None:
            self.privileged_encoder.update(observation[privileged.KEY], reducer)
        observation = self._visible(observation)
        if self._actions is not None:
            spec = self._observation_spec
            if specs.get_outer_rank(observation, spec, "observation") == 2:
                observation = nests.merge_time(observation)
            self._actions.update(observation, reducer)
        if self.encoder is not None:
            self.encoder.update(self._for_encoder(observation), reducer)


def with_action(codec: ActionCodec, state: State, action: Nest) -> State:
    """`state`, with `action` [N] recorded as its "previous_action"."""
    features = codec.features(codec.encode(action))
    taken = tf.concat([features, tf.ones([nests.shape_of(features)[0], 1])], 1)
    return {**state, "previous_action": taken}


def versions_differ(observation_spec: Nest) -> bool:
    """Whether the encoder's two versions make different features of an observation."""
    return action_features.is_in(
        observation_spec
    ) or observation_encoder.versions_differ(observation_spec)


def convolves(root: Any) -> bool:
    """Whether a default network in `root` has convolutions."""
    return any(isinstance(part, snt.Conv2D) for part in modules.parts(root))
