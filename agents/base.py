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
    """Replays windows as if their goal had been one that their episode later reached.

    Attributes:
        probability: The share of the windows that get such a goal.
        compute_reward: Stands in for the environment's. It takes achieved and desired
            goals [N] and an empty `info`, and is written in TensorFlow ops.
        compute_terminated: Goes with it, if reaching a goal ends an episode.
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
    """How an off-policy agent stores and samples experience, on each worker.

    Attributes:
        capacity: How many transitions are kept.
        batch_size: The windows in each update.
        warmup_steps: How many environment steps come before the first update.
        steps_per_update: Environment steps for each update; may be a fraction.
        priority_exponent: 0 draws uniformly; 1, in proportion to the priorities.
        importance_exponent: How fully weights undo that bias, from 0 to 1.
        hindsight: How goals are relabelled, or None.
        observations_once: Whether large observations and stacked frames are kept once.
            With very short episodes, fewer than `capacity` transitions then fit.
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
    """The data that an agent wants, and all else that a trainer must know of it.

    Attributes:
        rollout_length: Steps of each environment between two rounds of learning.
        window_length: The rows T of a batch given to `update`.
        extras_spec: `tf.TensorSpec`s of the extras of `act`, without the batch axis.
        signals: The names of those that `update` needs, such as "cost". A trainer has
            the environment report them.
        replay: None for each fresh rollout once; else how to replay windows.
        optimizers: Its `blocks.Optimizer`s, whose skipped steps are logged and end a
            run if they persist. With none, its weights are checked to be finite.
        convolves: Whether it has convolutions, which XLA's loops run slowly on a CPU.
            With None, the traced graph of `act` shows it.
        histograms: Whether some metrics are not scalars. A compiled loop drops those.
        halves: `update` as two functions, of which the first takes no arguments and the
            second may run in a thread while `act` collects; or None.
        settings: The hyperparameters that must stay the same for a resume. With None,
            the constructor's arguments that gin binds or that are kept as attributes.
        why_not_logged: Why it cannot learn from transitions that come without their
            policy states, if it cannot.
        one_pass: Whether, it learns from each logged row once and in order, as batches
            [1, B], without a replay buffer. Rows that pad a batch have the weight 0.
        team_update: Stands in for `update`, to learn from a team of M players at once.
            Its observations have "players" [T, B, M], "present" [T, B, M] and any
            "state" [T, B]. Actions, extras and the policy state have the axis M too.
        needs_rewards: False if it can learn from logs that have none.
        needs_simulator: Whether it collects with `plan` in place of `act`. The extras
            are then those of `plan`.
        constraint: Its `blocks.CostLimit`, if it has one. The best policy is then the
            best within that limit.
        alarms: By the name of a metric, the most that it should be, and the warning
            that a run gives, once, if it is more.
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
    """Named metrics, and for replay a new priority [B] for each window."""

    metrics: Metrics
    priorities: tf.Tensor | None = None


class Agent(modules.HasReferences, tf.Module, abc.ABC):
    """Acts and learns, knowing nothing of environments, replay buffers or logs.

    A subclass makes all its variables in its constructor, and keeps Python control
    flow off tensors, since the trainer traces it without AutoGraph.

    Attributes:
        observation_spec: A nest of `utils.Spec`s.
        action_spec: A nest of `utils.Spec`s.
        global_state_spec: That of the global state, if its environment has players and
            offers one; else None.
        seed: What the initial weights followed from, and a trainer's default seed.
        steps: The environment steps, over all workers, that updates have accounted
            for. Schedules read it.
        simulator: The rules that its export searches, if it plans. A trainer sets it.
        hide_privileged: With False, `privileged` is a key like any other.
        takes_privileged: A class sets this if it keeps `privileged` from its actions,
            and can `serve` without it. Any other refuses an observation with that key.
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
        """Makes a global state the observation's `privileged`, if it can take that."""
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
        """Raises the error of an agent that cannot keep the key from its actions."""
        name = type(self).__name__
        raise SestetError(
            f"The observation has the key {privileged.KEY!r}, which is for critics "
            f"alone. {name} cannot take it, since {reason}. Leave the key out, or use "
            "an agent such as PPO or SAC. To let the policy see it, as runs from "
            f"before release 0.3.0 did, set {name}.hide_privileged=False."
        )

    @property
    def has_privileged(self) -> bool:
        """Whether its observation has a part that its actions must not depend on."""
        hides = self.hide_privileged is not False
        return hides and privileged.is_in(self.observation_spec)

    @property
    def policy_observation_spec(self) -> Nest:
        """What `serve` and the export need: the spec without a hidden `privileged`."""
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
        """`steps` as an int64, such as `tf.summary` takes."""
        return tf.cast(self.steps, tf.int64)

    @property
    def variables(self) -> Sequence[tf.Variable]:
        """All its variables, with those of Keras layers."""
        found = (*super().variables, *modules.variables_in(modules.keras_layers(self)))
        return tuple({id(variable): variable for variable in found}.values())

    @property
    def trainable_variables(self) -> Sequence[tf.Variable]:
        """Its variables that are trainable, and in no frozen Keras layer."""
        layers = modules.keras_layers(self)
        frozen = {id(modules.raw(v)) for x in layers for v in x.non_trainable_weights}
        return tuple(v for v in self.variables if v.trainable and id(v) not in frozen)

    @property
    @abc.abstractmethod
    def data_request(self) -> DataRequest:
        """What `update` should be given."""

    def initial_state(self, batch_size: Any) -> Nest:
        """All that acting remembers, as it is at the start of an episode."""
        return {}

    def initial_policy_state(self, batch_size: Any) -> Nest:
        """As much of `initial_state` as `serve` needs: no memory of a critic's."""
        return privileged.without_memory(self.initial_state(batch_size))

    def reset_state(self, state: Nest, done: tf.Tensor) -> Nest:
        """`state`, with the initial state in the rows where `done` [B] is true."""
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
        """The action and the extras, for an environment's states [B] and its rules."""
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
            state: The policy state at the first row.
            seed: For any randomness in learning.
            weights: A factor [B] on the loss of each window.
        """

    def expect_demonstrations(self) -> Imitation | None:
        """Readies it for demonstrations, and returns any loss that it has on them.

        A trainer calls it before any update, perhaps more than once. An agent with a
        replay buffer also gets demonstrations as half of each batch.
        """
        return None

    def state_after(self, batch: Transition, state: Nest) -> Nest:
        """The policy state, as constants, after it has watched the rows [T, B]."""
        return state

    def acting_parts(self) -> dict[str, Any]:
        """The modules that decide its actions, by role: "trunk", "policy" or "critic".

        A warm start from another algorithm matches these by role, and needs them all.
        With none, it needs all the agent's weights, under the same names.
        """
        return {}

    def extra_policy_functions(self) -> dict[str, tuple[Any, Nest]]:
        """More functions for the export, by name.

        Each comes with the spec of its third argument, after observation and state.
        A "log_prob" of the action also gives the export its signature `sample`.
        """
        return {}


def _as_one_op(update: Callable[..., UpdateResult]) -> Callable[..., UpdateResult]:
    """In a session, fetching any result then runs all of the update, in order."""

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
