"""The base class of the built-in algorithms: common settings, and a trunk."""

import abc
import dataclasses
import functools
import math
import warnings
from typing import Any, ClassVar

import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import checks
from sestet.agents.base import Agent, DataRequest, constructor_settings
from sestet.blocks import optimizer_adapters, placement, target
from sestet.networks import trunk as trunks
from sestet.networks.heads import gsde, likelihoods
from sestet.networks.interop import calls, unbuilt
from sestet.networks.layers import initializers
from sestet.utils import masks, nests, observation_checks, privileged, settings, specs
from sestet.utils.distribute import devices, replicas
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.signals import COST
from sestet.utils.transition import Transition
from sestet.utils.variables import checkpoint_names, modules


@dataclasses.dataclass(eq=False, repr=False)
class NetworkAgent(Agent):
    """The base class of agents whose heads share a trunk. It checks all its inputs.

    A subclass is a dataclass of its extra settings, and writes `build`, `data_request`,
    `update`, and `policy_head` or `choose`. To expose its values, it adds
    `state_values` or `q_values`. See `has_log_prob` for action probabilities.

    Attributes:
        observation_spec: A nest of `utils.Spec`s, or a Gymnasium space.
        action_spec: A nest of `utils.Spec`s, or a Gymnasium space.
        learning_rate: A number, or a function of the environment steps.
        discount: The discount factor, gamma.
        rollout_length: The steps of each environment between two rounds of learning.
        hidden_sizes: The widths of the hidden layers of the default actor and critic.
        recurrent: True for an LSTM, or a Sonnet core or Keras cell, before the heads.
        encoder: Maps the preprocessed observation nest to features [N, F].
        critic: Hidden layers for the critic; the agent adds the output layer.
        optimizer: A Sonnet or Keras optimiser, or its class; by default Adam.
        max_gradient_norm: Gradients are clipped to this global norm; None for no limit.
        normalize_observations: Whether to standardise continuous non-image leaves.
        seed: The seed of the default networks' initial weights.
        encoder_version: As for `networks.Trunk`. None means `NEWEST_ENCODER`, unless
            the agent loads a run that used another version.
        hide_privileged: With False, the policy sees the observation's `privileged` too.
            None means True, unless the agent resumes or restores a run with False.
        device: Such as "CPU" or "GPU:1". By default, the caller's `tf.device` or the
            device of weights that you give; else a GPU only for large images or layers.
        codec: The `networks.ActionCodec`; not a setting.
        trunk: The `networks.Trunk`; not a setting.
    """

    NEWEST_ENCODER: ClassVar[int] = trunks.DEFAULT_VERSION
    # The settings that a compiled loop follows when they are assigned.
    _HELD_IN_VARIABLES: ClassVar[tuple[str, ...]] = ("cost_limit",)
    # The settings whose None is filled in when the agent loads a run.
    _SETTLED_BY_A_RUN: ClassVar[tuple[str, ...]] = ("encoder_version",)
    __slots__ = ("_noisy_head", "_optimizers")
    # The acting methods whose probabilities `likelihood` and `log_prob` describe.
    _described: ClassVar[tuple[Any, ...]] = ()

    observation_spec: Nest
    action_spec: Nest
    _: dataclasses.KW_ONLY
    learning_rate: settings.Schedule = 3e-4
    discount: settings.Fraction = 0.99
    rollout_length: settings.Rows = 1
    hidden_sizes: settings.Sizes = (64, 64)
    recurrent: Any = False
    encoder: settings.Network | None = None
    critic: settings.Network | None = None
    optimizer: Any = None
    max_gradient_norm: settings.Positive | None = 10.0
    normalize_observations: settings.Flag = True
    seed: settings.Whole = 0
    encoder_version: settings.Count | None = None
    hide_privileged: settings.Flag | None = None
    device: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if {"policy_head", "likelihood", "log_prob"} & vars(cls).keys():
            cls._described = cls.choose, cls.act, cls.serve

    def __post_init__(self) -> None:
        replicas.require_served_scope()
        Agent.__init__(self, self.observation_spec, self.action_spec)
        checks.require_valid_settings(self)
        given = {x.name: getattr(self, x.name) for x in dataclasses.fields(self)}
        self.device = placement.choose_device(given, self.steps)
        with devices.scope(self.device):
            self.steps = tf.Variable(0.0, False, dtype=tf.float64, name="steps")
            self.codec = networks.ActionCodec(self.action_spec)
            unused = networks.clone(self.optimizer)
            self._another_optimizer = functools.partial(networks.clone, unused)
            self._remember_unbuilt()
            self._build_networks()

    def _remember_unbuilt(self) -> None:
        """Keeps unbuilt copies of the networks and optimiser that a rebuild needs."""
        unsettled = self.hide_privileged is None and self.has_privileged
        rebuilt = [self.optimizer]
        if unsettled or self._encoder_may_change:
            rebuilt = [getattr(self, x.name) for x in dataclasses.fields(self)]
        self._unbuilt = unbuilt.Unbuilt(rebuilt)

    @property
    def _encoder_may_change(self) -> bool:
        return self.encoder_version is None and (
            self.NEWEST_ENCODER > trunks.DEFAULT_VERSION
            or trunks.versions_differ(self.observation_spec)
        )

    def settle_encoder_version(self, version: int) -> None:
        """Sets `encoder_version` if it is None; rebuilds if the features change."""
        if self.encoder_version is not None or version >= self.NEWEST_ENCODER:
            return
        changes, self.encoder_version = self._encoder_may_change, version
        if changes:
            self.build_anew()

    def build_anew(self, keep_weights: bool = False) -> None:
        """Rebuilds all networks and optimisers, after one of their settings changed.

        With `keep_weights`, each old weight goes to the new weight of the same name.
        """
        weights = checkpoint_names.weights(self) if keep_weights else {}
        kept = {name: x.numpy() for name, x in weights.items()}
        self._unbuilt.put_back()
        self._remember_unbuilt()
        self.__dict__.pop("_state_spec", None)
        for name in self._built - {"_state_spec"}:
            delattr(self, name)
        with replicas.scope_of(self.steps), devices.scope(self.device):
            self._build_networks()
        if keep_weights:
            weights = checkpoint_names.weights(self)
            for name, value in kept.items():
                weights[name].assign(value)
            target.catch_up(self)

    def _build_networks(self) -> None:
        self._noisy_head: gsde.HeldNoiseHead | None = None
        before = set(vars(self))
        with initializers.seeded(self.seed), tf.GradientTape() as tape:
            # This comes first, to copy a user's networks before they have weights.
            self._value_trunk = self.make_value_trunk() if self.has_privileged else None
            self.trunk = self.make_trunk()
            if self._value_trunk:
                checks.require_apart(self, *self._trunks)
            observation = specs.zeros(self.observation_spec, 1)
            features = [x(observation, x.initial_state(1))[0] for x in self._trunks]
            in_trunk = set(map(id, tape.watched_variables()))
            self.build()
        self._built = frozenset(vars(self).keys() - before)
        checks.require_held(self, tape, features, in_trunk)
        self._optimizers = tuple(
            x for x in modules.parts(self) if isinstance(x, blocks.Optimizer)
        )
        self._noisy_head = gsde.head_in(self)
        self._convolves = trunks.convolves(self) or calls.traits_of(self).convolves

    def __setattr__(self, name: str, value: Any) -> None:
        """Forwards a changed hyperparameter to the blocks that hold a copy of it."""
        for optimizer in getattr(self, "_optimizers", ()):
            if name == "learning_rate" and optimizer.rate is self.learning_rate:
                optimizer.rate = value
        for part in vars(self).values():
            if isinstance(part, blocks.ActorCritic):
                part.take_setting(name, value)
        if name == "cost_limit" and hasattr(self, "_built"):
            blocks.CostLimit.change(self.data_request.constraint, value)
        super().__setattr__(name, value)

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        """Builds the trunk; `changes` override the arguments of `Trunk`."""
        core = self.recurrent or None
        if core is True:
            core = networks.LSTM(self.hidden_sizes[0] if self.hidden_sizes else 256)
        encoder = self.encoder
        if changes.get("for_critics"):
            encoder, core = networks.clone((encoder, core))
        arguments: dict[str, Any] = {
            "encoder": encoder,
            "core": core,
            "normalize": self.normalize_observations,
            "version": self.encoder_version or self.NEWEST_ENCODER,
            "hide_privileged": self.has_privileged,
        }
        return networks.Trunk(self.observation_spec, self.codec, **arguments | changes)

    def make_value_trunk(self) -> networks.Trunk | None:
        """With `privileged`, the critics' own trunk; None if they need none."""
        return self.make_trunk(for_critics=True)

    @property
    def value_trunk(self) -> networks.Trunk:
        """The trunk that feeds the critics. Without `privileged`, it is `trunk`."""
        return self._value_trunk or self.trunk

    @property
    def _trunks(self) -> list[networks.Trunk]:
        return [self.trunk, self._value_trunk] if self._value_trunk else [self.trunk]

    @abc.abstractmethod
    def build(self) -> None:
        """Creates heads, optimisers and targets. `codec` and `trunk` exist already."""

    def make_optimizer(self, *trained: Any, momentum: float = 0.9) -> blocks.Optimizer:
        """An optimiser with this agent's settings; by default, for all its modules."""
        if callable(self.learning_rate) and optimizer_adapters.is_instance(
            self.optimizer
        ):
            warnings.warn(
                f"{type(self).__name__}.learning_rate is a schedule, but an optimiser "
                "instance keeps its own learning rate. Give the optimiser's class "
                "instead.",
                stacklevel=2,
            )
        # An optimiser instance can train only one set of weights, so each further set
        # gets a copy.
        first = not any(isinstance(x, blocks.Optimizer) for x in modules.parts(self))
        optimizer = self.optimizer if first else self._another_optimizer()
        return blocks.Optimizer(
            self,
            trained or [self],
            self.learning_rate,
            self.max_gradient_norm,
            optimizer,
            momentum,
        )

    def request(self, **fields: Any) -> DataRequest:
        """A `DataRequest` with these fields, and those that the networks imply."""
        fixed = constructor_settings(self)
        fixed.pop("device")  # A run may be resumed on another device.
        fixed["encoder_version"] = self.encoder_version or self.NEWEST_ENCODER
        if self.hide_privileged is None:
            fixed["hide_privileged"] = True
        defaults: dict[str, Any] = {
            "rollout_length": self.rollout_length,
            "window_length": self.rollout_length,
            "settings": fixed,
            "optimizers": self._optimizers,
            "convolves": self._convolves,
        }
        if fields.get("constraint"):
            defaults["signals"] = (COST,)
        return DataRequest(**defaults | fields)

    def initial_state(self, batch_size: Any) -> Nest:
        state = self.trunk.initial_state(batch_size)
        if self._value_trunk:
            state |= self._value_trunk.initial_state(batch_size)
        if self._noisy_head:
            state |= self._noisy_head.initial_state(batch_size)
        return state

    def state_after(self, batch: Transition, state: Nest) -> Nest:
        after: dict[str, Nest] = {}
        seeing = self._trunks if privileged.is_in(batch.observation) else [self.trunk]
        for trunk in (x for x in seeing if x.remembers):
            after |= nests.index(trunk.unroll(batch, state)[1], -1)
        return self.reset_state({**state, **nests.stop_gradient(after)}, batch.done[-1])

    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        observation, state = self.check_step(observation, state)
        features, state = self.trunk(observation, state)
        if self._noisy_head and not greedy:
            seed, state = self._noisy_head.hold(seed, state)
        action, extras = self.choose(features, observation, seed, greedy)
        return action, extras, self.trunk.record(state, action)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        """The action and the extras, given the trunk's features of an observation."""
        policy = self.policy_head()
        if policy is None:
            raise SestetError(
                f"{type(self).__name__} must define `policy_head`, `choose` or `act`."
            )
        return policy.act(features, observation, seed, greedy), ()

    def log_prob(self, observation: Nest, state: Nest, action: Nest) -> tf.Tensor:
        """The log-probability [B], or log-density, of `serve` sampling `action`."""
        observation, state = self.check_step(observation, state)
        action = specs.conform(action, self.action_spec, 1, "action")
        return self.likelihood(self.trunk(observation, state)[0], observation, action)

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        """`log_prob`, given the trunk's features of an observation."""
        policy = self.policy_head()
        if policy is None:
            raise SestetError(f"{type(self).__name__} does not define `likelihood`.")
        return policy.log_prob(features, observation, action)

    def policy_head(self) -> networks.Policy | blocks.EpsilonGreedy | None:
        """The policy that `choose` draws from, if there is one."""
        return None

    def warm_start_parts(self) -> dict[str, Any]:
        """The trunk and the `networks.Policy`; with no policy, the first critic."""
        own = [self.policy_head(), *vars(self).values()]
        for policy in (x for x in own if isinstance(x, networks.Policy)):
            return {"trunk": self.trunk, "policy": policy}
        for critics in (x for x in own if isinstance(x, networks.Critics)):
            return {"trunk": self.trunk, "critic": critics.first}
        return {}

    @property
    def has_log_prob(self) -> bool:
        """Whether `log_prob` gives the probabilities of the actions that `serve` draws.

        A class declares this by defining `policy_head`, `likelihood` or `log_prob`. A
        subclass that then overrides `choose`, `act` or `serve` must declare it again,
        or set `has_log_prob = True`.
        """
        own = type(self)
        return self._described == (own.choose, own.act, own.serve)

    def extra_policy_functions(self) -> dict[str, tuple[Any, Nest]]:
        known = self.has_log_prob
        return {"log_prob": (self.log_prob, self.action_spec)} if known else {}

    def action_distribution(self, observation: Nest, state: Nest) -> Nest:
        """The TFP distributions [B] that `serve` draws from, masks included.

        With a `networks.Policy`, they are nested like the action: see `over_actions`.
        Otherwise there is one categorical over the choices.
        """
        has_own_likelihood = type(self).likelihood is not NetworkAgent.likelihood
        policy = None if has_own_likelihood else self.policy_head()
        if not self.has_log_prob or (policy is None and self.codec.continuous):
            raise SestetError(f"{type(self).__name__} has no action distribution.")
        observation, state = self.check_step(observation, state)
        features = self.trunk(observation, state)[0]
        if policy is not None:
            return policy.over_actions(features, observation)
        likelihood = functools.partial(self.likelihood, features, observation)
        return likelihoods.over_choices(self.codec, likelihood, features)

    def value(self, observation: Nest, state: Nest) -> tf.Tensor:
        """The critic's estimate [B] of the discounted return, in the reward's units."""
        observation, state = self.check_step(observation, state, acting=False)
        features = self.value_trunk(observation, state)[0]
        if self._value_trunk and type(self).state_values is NetworkAgent.state_values:
            return self._value_of(self._greedy(features, observation, state), features)
        return self.state_values(features, observation)

    def state_values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        """`value` from `value_trunk`'s features; by default, the greedy Q-value."""
        if type(self).q_values is NetworkAgent.q_values:
            raise SestetError(f"{type(self).__name__} learns no value.")
        action = self.choose(features, observation, 0, greedy=True)[0]
        return self._value_of(action, features)

    def _greedy(self, features: tf.Tensor, observation: Nest, state: Nest) -> Nest:
        """The greedy action, given `value_trunk`'s features."""
        if self._value_trunk:
            observation = privileged.without(observation)
            features = self.trunk(observation, state)[0]
        return self.choose(features, observation, 0, greedy=True)[0]

    def action_values(
        self, observation: Nest, state: Nest, action: Nest = None
    ) -> tf.Tensor:
        """The Q-value [B, J] of each choice; -inf for a masked choice.

        A choice is one combination of the discrete entries, with any continuous part of
        the greedy action. Given an `action`, returns only its Q-value [B].
        """
        observation, state = self.check_step(observation, state, acting=False)
        features = self.value_trunk(observation, state)[0]
        if action is not None:
            action = specs.conform(action, self.action_spec, 1, "action")
            return self._value_of(action, features)
        action = self._greedy(features, observation, state)
        values = self.q_values(features, self.codec.vector(self.codec.encode(action)))
        return tf.where(self.codec.allowed_choices(observation), values, -math.inf)

    def _value_of(self, action: Nest, features: tf.Tensor) -> tf.Tensor:
        code = self.codec.encode(action)
        values = self.q_values(features, self.codec.vector(code))
        return tf.gather(values, self.codec.choice(code), batch_dims=1)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        """Each choice's Q-value [N, J] in reward units, given a continuous part."""
        raise SestetError(f"{type(self).__name__} learns no values of actions.")

    @functools.cached_property
    def _state_spec(self) -> Nest:
        with tf.init_scope():
            return specs.specs_of(self.initial_state(1))

    def check_step(
        self, observation: Nest, state: Nest, acting: bool = True
    ) -> tuple[Nest, Nest]:
        """Converts both to their specs' dtypes, and checks what tracing allows.

        An agent without memory accepts any state. Unless `acting`, a mask may allow
        nothing. When `acting`, the key `privileged` is optional: it updates the
        critics' memory in the state, and is then removed from the observation.
        """
        spec, state_spec = self.observation_spec, self._state_spec
        hides = self.has_privileged and (acting or self._value_trunk is None)
        if hides and not privileged.is_in(observation):
            spec = self.policy_observation_spec
        if (acting or hides) and not privileged.has_memory(state):
            state_spec = privileged.without_memory(state_spec)
        observation = specs.conform(observation, spec, 1, "observation")
        if state_spec:
            size = tf.nest.flatten(observation)[0].shape[0]
            state = specs.conform(
                state, specs.tensor_specs(state_spec, size), 0, "state"
            )
        if hides and privileged.is_in(observation):
            if self._value_trunk and privileged.is_in(state_spec):
                state = self.remember_privileged(observation, state)
            observation, spec = map(privileged.without, (observation, spec))
        if tf.executing_eagerly():
            raise_first(observation_checks.value_faults(observation, spec))
            if acting:
                raise_first(masks.empty_masks(observation, self.action_spec))
        return observation, state

    def remember_privileged(self, observation: Nest, state: Nest) -> Nest:
        """`state`, with the critics' memory (its key `privileged`) updated."""
        return self.value_trunk(observation, state)[1]

    def check_batch(
        self, batch: Transition, weights: tf.Tensor | None
    ) -> tuple[Transition, tf.Tensor]:
        """The batch in its specs' dtypes, and the weights [B], 1 by default."""
        batch = checks.checked_batch(self, batch)
        return batch, checks.checked_weights(weights, batch)

    def advance(self, batch: Transition) -> None:
        """Ends an update: updates the observation statistics and `steps`.

        They change last, so that learning normalises observations as acting did.
        """
        request = self.data_request
        if request.constraint:
            request.constraint.require_applied()
        observation, steps = batch.observation, tf.size(batch.reward)
        workers, replay = self.reducer.workers, request.replay
        if replay:
            observation, steps = nests.index(observation, 0), replay.steps_per_update
            workers //= replicas.place().total  # Local devices share one buffer.
        for trunk in self._trunks:
            trunk.update(observation, self.reducer)
        self.steps.assign_add(tf.cast(steps, tf.float64) * workers)
