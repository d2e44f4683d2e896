"""The interface between an agent and whatever trains, evaluates or exports it."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import gin
import tensorflow as tf

from sestet.blocks import CostLimit, Imitation, Optimizer
from sestet.blocks.reducer_slot import ReducerSlot
from sestet.utils import masks, nests, privileged, settings, specs
from sestet.utils.distribute import mirroring, replicas
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.simulator import Simulator
from sestet.utils.spaces import as_specs
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition
from sestet.utils.variables import modules


@gin.configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class Hindsight:
    """Hindsight experience replay (HER): relabels goals with later achieved goals.

    Attributes:
        probability: The fraction of the sampled windows whose goal is relabelled.
        compute_reward: Replaces the environment's method. It takes achieved and desired
            goals [N] and an empty `info`, and is written in TensorFlow ops.
        compute_terminated: The same for termination, if reaching a goal ends episodes.
    """

    probability: settings.Fraction = 0.8
    compute_reward: Callable[..., tf.Tensor] | None = None
    compute_terminated: Callable[..., tf.Tensor] | None = None

    def __post_init__(self) -> None:
        settings.check(self)
        for name in ("compute_reward", "compute_terminated"):
            if not isinstance(getattr(self, name), Callable | None):  # type: ignore[arg-type]
                settings.refuse(self, name, "a function or None")
        if self.compute_terminated is not None and self.compute_reward is None:
            settings.refuse(self, "compute_reward", "given with compute_terminated")


@gin.configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """The settings of an off-policy agent's replay buffer, on each worker.

    Attributes:
        capacity: The number of transitions that the replay buffer keeps.
        batch_size: The number of windows (short runs of transitions) in each update.
        warmup_steps: How many environment steps come before the first update.
        steps_per_update: Environment steps for each update; may be a fraction.
        priority_exponent: The alpha of prioritised replay; 0 samples uniformly.
        importance_exponent: The beta of prioritised replay; 1 fully corrects its bias.
        hindsight: A `Hindsight` to relabel goals, or None.
        observations_once: Whether large observations and stacked frames are stored
            once. With very short episodes, fewer than `capacity` transitions then fit.
    """

    capacity: settings.Count = 200_000
    batch_size: settings.Rows = 128
    warmup_steps: settings.Whole = 1_000
    steps_per_update: settings.Positive = 1.0
    priority_exponent: settings.Fraction = 0.0
    importance_exponent: settings.Schedule = 0.6
    hindsight: Hindsight | None = None
    observations_once: settings.Flag = True

    def __post_init__(self) -> None:
        settings.check(self)
        if self.steps_per_update < 1e-4:
            settings.refuse(self, "steps_per_update", "at least 0.0001")


def _about_the_agent(default: Any) -> Any:
    return dataclasses.field(default=default, compare=False, repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataRequest:
    """The data that an agent needs, and all else that a trainer must know about it.

    Attributes:
        rollout_length: The steps of each environment between two rounds of learning.
        window_length: The number of time steps T in a batch given to `update`.
        extras_spec: `tf.TensorSpec`s of the extras of `act`, without the batch axis.
        signals: The names of the signals that `update` needs, such as "cost". A trainer
            makes the environment report them.
        replay: The `ReplaySettings`, or None to learn once from each fresh rollout.
        optimizers: The agent's `blocks.Optimizer`s, whose skipped steps are logged and
            end a run if they persist. With none, the weights are checked to be finite.
        convolves: Whether the agent has convolutions, which XLA's loops run slowly on a
            CPU. With None, the trainer looks for them in the traced graph of `act`.
        histograms: Whether some metrics are not scalars. A compiled loop drops those.
        halves: `update` split into two functions, or None. The first takes no
            arguments; the second may run in a thread while `act` collects.
        settings: The hyperparameters that must stay the same for a resume. With None,
            the constructor's arguments that gin binds or that are kept as attributes.
        why_not_logged: The reason why the agent cannot learn from transitions that come
            without their policy states, or None if it can.
        one_pass: Whether the agent learns from each logged transition once, in order,
            as batches [1, B], with no replay buffer. Padding has the weight 0.
        team_update: Replaces `update`, to learn from a team of M players at once. Its
            observations have "players" [T, B, M], "present" [T, B, M] and any "state"
            [T, B]. Actions, extras and the policy state have the axis M too.
        needs_rewards: False if the agent can learn from logs without rewards.
        needs_simulator: Whether the agent collects with `plan` in place of `act`. The
            extras are then those of `plan`.
        constraint: The agent's `blocks.CostLimit`, if any. The best policy is then the
            best among those that keep to the limit.
        alarms: Maps a metric's name to its highest acceptable value and a warning,
            which a run gives once if the metric exceeds that value.
    """

    rollout_length: int
    window_length: int
    extras_spec: Nest = ()
    signals: tuple[str, ...] = ()
    replay: ReplaySettings | None = None
    optimizers: Sequence[Optimizer] = _about_the_agent(())
    convolves: bool | None = _about_the_agent(None)
    histograms: bool = _about_the_agent(False)
    halves: tuple[Callable[[], None], Callable[..., "UpdateResult"]] | None = (
        _about_the_agent(None)
    )
    settings: Mapping[str, Any] | None = _about_the_agent(None)
    why_not_logged: str | None = _about_the_agent(None)
    one_pass: bool = _about_the_agent(False)
    team_update: Callable[..., "UpdateResult"] | None = dataclasses.field(
        default=None, compare=False, repr=False
    )
    needs_rewards: bool = _about_the_agent(True)
    needs_simulator: bool = _about_the_agent(False)
    constraint: CostLimit | None = _about_the_agent(None)  # noqa: RUF009
    alarms: Mapping[str, tuple[float, str]] | None = _about_the_agent(None)


class UpdateResult(NamedTuple):
    """Metrics by name and, with a replay buffer, each window's new priority [B]."""

    metrics: Metrics
    priorities: tf.Tensor | None = None


class Agent(modules.HasReferences, tf.Module, abc.ABC):
    """Acts and learns, knowing nothing of environments, replay buffers or logs.

    A subclass makes all its variables in its constructor, and keeps Python control
    flow off tensors, since the trainer traces it without AutoGraph.

    Attributes:
        observation_spec: A nest of `utils.Spec`s.
        action_spec: A nest of `utils.Spec`s.
        global_state_spec: The spec of the global state, if the environment has players
            and offers a global state; otherwise None.
        seed: The seed of the initial weights, and a trainer's default seed.
        steps: The environment steps, over all workers, that updates have accounted
            for. Schedules read it.
        simulator: The rules that a planning agent's export searches. A trainer sets it.
        hide_privileged: With False, the policy sees the observation key `privileged`.
        takes_privileged: True for a class whose actions ignore `privileged`, and whose
            `serve` works without it. Other classes refuse observations with that key.
    """

    seed: int = 0
    simulator: Simulator | None = None
    hide_privileged: bool | None = None
    takes_privileged = False

    def __init__(self, observation_spec: Nest, action_spec: Nest) -> None:
        super().__init__()
        self.observation_spec = as_specs(observation_spec, "observation_spec")
        self.action_spec = as_specs(action_spec, "action_spec")
        self._consider_offered_state()
        self._require_privileged_fit()
        self.steps = tf.Variable(0.0, trainable=False, dtype=tf.float64, name="steps")
        self.reducer_slot = ReducerSlot(Reducer())
        strategy = tf.distribute.get_strategy()
        if replicas.is_mirrored(strategy):
            self.reducer = mirroring.ReplicaReducer(strategy)
            self.__dict__["update"] = mirroring.mirrored(self.update, strategy)
        elif not (tf.executing_eagerly() or tf.inside_function()):
            self.__dict__["update"] = _as_one_op(self.update)

    def _consider_offered_state(self) -> None:
        """Adds any global state to the spec as `privileged`, if the agent hides it."""
        self.global_state_spec = state = specs.offered_state(self.observation_spec)
        if state is None:
            return
        own = self.observation_spec = specs.offering(self.observation_spec, None)
        hides = self.takes_privileged and self.hide_privileged is not False
        if hides and not privileged.is_in(own):
            self.observation_spec = privileged.joined(own, state)

    def _require_privileged_fit(self) -> None:
        if not self.has_privileged:
            return
        if not self.takes_privileged:
            self.refuse_privileged(
                "it has no critic that is separate from its policy, or its class does "
                "not declare such a critic with `takes_privileged = True`"
            )
        if not tf.nest.flatten(masks.without_mask(self.policy_observation_spec)):
            self.refuse_privileged("its policy would have nothing else to see")

    def refuse_privileged(self, reason: str) -> NoReturn:
        """Raises the error of an agent that cannot hide `privileged` from acting."""
        name = type(self).__name__
        raise SestetError(
            f"The observation has the key {privileged.KEY!r}, which is for critics "
            f"alone. {name} cannot take it, since {reason}. Leave the key out, or use "
            "an agent such as PPO or SAC. To let the policy see it, as runs from "
            f"before release 0.3.0 did, set {name}.hide_privileged=False."
        )

    @property
    def has_privileged(self) -> bool:
        """Whether the observation has a part that actions must not depend on."""
        hides = self.hide_privileged is not False
        return hides and privileged.is_in(self.observation_spec)

    @property
    def policy_observation_spec(self) -> Nest:
        """The observation spec of `serve` and the export: no hidden `privileged`."""
        spec = self.observation_spec
        return privileged.without(spec) if self.has_privileged else spec

    @property
    def reducer(self) -> Reducer:
        """Combines gradients and statistics across workers. A trainer may set it."""
        return self.reducer_slot.reducer

    @reducer.setter
    def reducer(self, reducer: Reducer) -> None:
        self.reducer_slot.reducer = reducer

    @property
    def global_step(self) -> tf.Tensor:
        """`steps` as an int64, which is the dtype that `tf.summary` takes."""
        return tf.cast(self.steps, tf.int64)

    @property
    def variables(self) -> Sequence[tf.Variable]:
        """All the agent's variables, including those of Keras layers."""
        found = (*super().variables, *modules.variables_in(modules.keras_layers(self)))
        return tuple({id(variable): variable for variable in found}.values())

    @property
    def trainable_variables(self) -> Sequence[tf.Variable]:
        """The trainable variables, except those of frozen Keras layers."""
        layers = modules.keras_layers(self)
        frozen = {id(modules.raw(v)) for x in layers for v in x.non_trainable_weights}
        return tuple(v for v in self.variables if v.trainable and id(v) not in frozen)

    @property
    @abc.abstractmethod
    def data_request(self) -> DataRequest:
        """The data that `update` needs, as a `DataRequest`."""

    def initial_state(self, batch_size: Any) -> Nest:
        """The policy state (all that acting remembers) at an episode's start."""
        return {}

    def initial_policy_state(self, batch_size: Any) -> Nest:
        """The part of `initial_state` that `serve` needs: no critic's memory."""
        return privileged.without_memory(self.initial_state(batch_size))

    def reset_state(self, state: Nest, done: tf.Tensor) -> Nest:
        """`state`, reset for each environment in which `done` [B] is true."""
        done = tf.cast(done, tf.bool)
        is_whole = privileged.has_memory(state)
        initial = self.initial_state if is_whole else self.initial_policy_state
        return nests.select(done, initial(nests.shape_of(done)[0]), state)

    @abc.abstractmethod
    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        """The action, the extras and the next state, for raw observations [B]."""

    def serve(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = True
    ) -> tuple[Nest, Nest]:
        """The action and next state of the policy that is evaluated and exported."""
        action, _, state = self.act(observation, state, seed, greedy)
        return action, state

    def plan(
        self, simulator: Simulator, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest]:
        """Searches `simulator` from its states [B]; returns the action and extras."""
        raise SestetError(f"{type(self).__name__} does not plan; AlphaZero does.")

    @abc.abstractmethod
    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        """Learns from a batch, and advances normalisers, targets and schedules.

        Args:
            batch: Transitions [T, B, ...].
            state: The policy state at the first time step.
            seed: The seed of any randomness in learning.
            weights: A factor [B] on the loss of each window.
        """

    def expect_demonstrations(self) -> Imitation | None:
        """Prepares for demonstrations, and returns any imitation loss on them.

        A trainer calls this before any update, perhaps more than once. An agent with a
        replay buffer also gets demonstrations as half of each batch.
        """
        return None

    def state_after(self, batch: Transition, state: Nest) -> Nest:
        """The policy state after the transitions [T, B], without gradients."""
        return state

    def warm_start_parts(self) -> dict[str, Any]:
        """The modules that decide actions, by role: "trunk", "policy" or "critic".

        A warm start from another algorithm matches these modules by role, and needs
        them all. If there are none, it needs all the weights, under the same names.
        """
        return {}

    def extra_policy_functions(self) -> dict[str, tuple[Any, Nest]]:
        """More functions for the export, by name.

        Each function comes with the spec of its third argument, after observation and
        state. A "log_prob" of the action also gives the export its signature `sample`.
        """
        return {}


def _as_one_op(update: Callable[..., UpdateResult]) -> Callable[..., UpdateResult]:
    """Wraps `update` so that, in a TF1 session, fetching any result runs all of it."""

    @functools.wraps(update)
    def call(*args: Any, **kwargs: Any) -> UpdateResult:
        if tf.inside_function():
            return update(*args, **kwargs)
        return tf.function(lambda: update(*args, **kwargs), autograph=False)()

    return call


def constructor_settings(agent: Agent) -> dict[str, Any]:
    """Each field, and each argument of the constructor that has a known value.

    The value is the agent's attribute, else the gin binding, else the default.
    """
    try:
        bound = gin.get_bindings(type(agent), resolve_references=False)
    except ValueError:  # The class is not configurable.
        bound = {}
    fields = dataclasses.fields(agent) if dataclasses.is_dataclass(agent) else ()
    found = {
        name: getattr(agent, name, bound.get(name, parameter.default))
        for name, parameter in inspect.signature(type(agent)).parameters.items()
        if parameter.default is not parameter.empty
        or name in bound
        or hasattr(agent, name)
    } | {field.name: getattr(agent, field.name) for field in fields}
    found.pop("debug_summaries", None)  # It may change when a run is resumed.
    return found
