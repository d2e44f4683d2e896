"""What the built-in agents share: settings, a trunk, acting and the gradient step."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet import networks
from sestet.agents.base import Agent
from sestet.agents.optimization import Learner, Multiplier
from sestet.agents.schedules import Schedule, scheduled
from sestet.networks import initializers
from sestet.networks.actions import ActionCodec
from sestet.networks.copies import variables_of
from sestet.networks.mlp import Network
from sestet.networks.trunk import State, Trunk
from sestet.utils import masks, specs
from sestet.utils.checks import require
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.transition import Transition, transition_spec


@dataclasses.dataclass(eq=False, repr=False)
class NetworkAgent(Agent):
    """An agent whose heads stand on one trunk and learn from one loss.

    Agents are dataclasses, so that each setting is declared once, in the class that
    reads it.

    Attributes:
        observation_spec: A nest of `utils.Spec`s, or a Gymnasium space.
        action_spec: Likewise.
        learning_rate: A number, or a function of the environment steps.
        discount: Gamma.
        rollout_length: Steps of each environment between two rounds of learning.
        hidden_sizes: The layers of the default actor and critic.
        recurrent: True for an LSTM, or a Sonnet core, between encoder and heads.
        encoder: Maps the preprocessed observation nest to features [N, F].
        critic: Hidden layers for the critic; the agent adds the output layer.
        optimizer: A Sonnet or Keras optimiser, or its class; by default Adam.
        max_gradient_norm: The limit on the gradient's norm, or None.
        normalize_observations: Whether to standardise continuous non-image leaves.
        seed: Decides the default networks' initial weights.
    """

    observation_spec: Nest
    action_spec: Nest
    _: dataclasses.KW_ONLY
    learning_rate: Schedule = 3e-4
    discount: float = 0.99
    rollout_length: int = 1
    hidden_sizes: Sequence[int] = (64, 64)
    recurrent: bool | snt.RNNCore = False
    encoder: Network | None = None
    critic: Network | None = None
    optimizer: Any = None
    max_gradient_norm: float | None = 10.0
    normalize_observations: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        Agent.__init__(self, self.observation_spec, self.action_spec)
        masks.check_mask_spec(self.observation_spec, self.action_spec)
        self._codec = ActionCodec(self.action_spec)
        self._check_settings()
        core = self._make_core()
        encoder = networks.Encoder(
            self.observation_spec, self.encoder, self.normalize_observations
        )
        self._trunk = Trunk(encoder, self._codec, core, self._remembers_action())
        observation = specs.zeros(self.observation_spec, 1)
        with initializers.seeded(self.seed), tf.GradientTape() as tape:
            features, _ = self._trunk(observation, self._trunk.initial_state(1))
            in_trunk = tape.watched_variables()
            self._build(features)
        used = tape.watched_variables()
        # A pretrained encoder behind a `tf.stop_gradient` is meant to stay as it is.
        slopes = tape.gradient(features, in_trunk)
        frozen = [v for v, slope in zip(in_trunk, slopes, strict=True) if slope is None]
        self._require_held(used, [*self.variables, *frozen])

    @functools.cached_property
    def _state_spec(self) -> Nest:
        with tf.init_scope():
            return specs.specs_of(self.initial_state(1))

    @staticmethod
    def _require_held(used: Sequence[tf.Variable], held: Sequence[tf.Variable]) -> None:
        known = set(map(id, held))
        for variable in used:
            if id(variable) not in known:
                raise SestetError(
                    f"A network uses the weight {variable.name!r}, which no Sonnet "
                    "module holds, so it would not be trained. Use Sonnet modules, or "
                    "freeze that part of an encoder with tf.stop_gradient."
                )

    def _check_settings(self) -> None:
        require(self, "schedule", "learning_rate")
        require(self, "fraction", "discount")
        require(self, "count", "rollout_length")
        require(self, "whole", "seed")
        require(self, "sizes", "hidden_sizes")
        require(self, "positive", "max_gradient_norm", optional=True)
        require(self, "flag", "normalize_observations")
        if not isinstance(self.recurrent, bool | snt.RNNCore):
            self._refuse("recurrent", "True, False or a Sonnet core")
        self._require_modules("encoder", "critic")

    def _require_modules(self, *settings: str) -> None:
        for setting in settings:
            if not isinstance(getattr(self, setting), tf.Module | None):
                self._refuse(setting, "an instance of a Sonnet module")

    def _refuse(self, setting: str, wanted: str) -> None:
        raise SestetError(
            f"{type(self).__name__}.{setting} must be {wanted}; "
            f"got {getattr(self, setting)!r}."
        )

    def _require_instance(self, setting: str, kind: type) -> None:
        if not isinstance(getattr(self, setting), kind):
            self._refuse(setting, f"an instance of {kind.__name__}")

    def _make_core(self) -> snt.RNNCore | None:
        if self.recurrent is True:
            return networks.LSTM(self.hidden_sizes[0] if self.hidden_sizes else 256)
        return self.recurrent or None

    def _remembers_action(self) -> bool:
        return False

    @abc.abstractmethod
    def _build(self, features: tf.Tensor) -> None:
        """Makes the heads and their variables, given the trunk's output for one row."""

    def _build_learner(
        self,
        heads: Sequence[tf.Module],
        multipliers: Sequence[Multiplier] = (),
        multiplier_learning_rate: float = 0.0,
    ) -> None:
        variables = {
            id(variable): variable
            for module in (self._trunk, *heads)
            for variable in variables_of(module)
            if variable.trainable
        }
        with tf.init_scope():  # The optimiser's reads are not a network's.
            self._learner = Learner(
                list(variables.values()),
                self.optimizer,
                self.max_gradient_norm,
                multipliers,
                multiplier_learning_rate,
            )
        if callable(self.learning_rate) and not self._learner.follows_rate:
            warnings.warn(
                f"{type(self).__name__}.learning_rate is a schedule, but an optimiser "
                "instance keeps its own rate. Give the optimiser's class instead.",
                stacklevel=2,
            )

    def initial_state(self, batch_size: Any) -> State:
        return self._trunk.initial_state(batch_size)

    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        return self._act(*self._live(observation, state), seed, greedy)

    def _conform_step(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        """Both in their specs' dtypes. Without memory, any state will do."""
        spec = self.observation_spec
        observation = specs.conform(observation, spec, 1, "observation")
        if self._state_spec:
            size = tf.nest.flatten(observation)[0].shape[0]
            spec = specs.tensor_specs(self._state_spec, size)
            state = specs.conform(state, spec, 0, "state")
        return observation, state

    def _live(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        """What to act on, checked as far as the mode of execution allows."""
        observation, state = self._conform_step(observation, state)
        if tf.executing_eagerly():
            raise_first(masks.empty_masks(observation, self.action_spec))
        return observation, state

    @abc.abstractmethod
    def _act(
        self, observation: Nest, state: State, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, State]:
        """`act`, for an observation that is known to fit its spec."""

    def value(self, observation: Nest, state: Nest) -> tf.Tensor:
        """The critic's estimate [B] of the discounted return, in the reward's units."""
        return self._value(*self._conform_step(observation, state))

    @abc.abstractmethod
    def _value(self, observation: Nest, state: State) -> tf.Tensor:
        """`value`, for an observation that is known to fit its spec."""

    def _conform(
        self, batch: Transition, weights: tf.Tensor | None, extras_spec: Nest
    ) -> tuple[Transition, tf.Tensor]:
        """The batch in its specs' dtypes, and the weights [B], 1 by default."""
        spec = transition_spec(self.observation_spec, self.action_spec, extras_spec)
        batch = specs.conform(batch, spec, 2, "batch")
        if tf.executing_eagerly():
            faults = specs.out_of_bounds(self.action_spec, batch.action, "action", True)
            raise_first(faults, "batch/")
        ones = tf.ones_like(batch.reward[0])
        if weights is None:
            return batch, ones
        weights = tf.cast(weights, tf.float32)
        if not weights.shape.is_compatible_with(ones.shape):
            raise SestetError(
                f"weights: expected shape {ones.shape}, got {weights.shape}."
            )
        return batch, weights

    def _minimize(
        self, loss_function: Callable[[], tuple[tf.Tensor, Any]]
    ) -> tuple[Metrics, Any]:
        rate = scheduled(self.learning_rate, self.steps)
        metrics, other = self._learner.minimize(loss_function, rate, self.reducer)
        if callable(self.learning_rate) and self._learner.follows_rate:
            metrics["learning_rate"] = rate
        return metrics, other

    def _advance(self, observation: Nest, steps: Any) -> None:
        """Ends an update. Statistics move last, so it saw what acting had seen."""
        self._trunk.encoder.update(observation, self.reducer)
        self.steps.assign_add(tf.cast(steps, tf.float64) * self.reducer.workers)
