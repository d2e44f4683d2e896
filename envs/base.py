"""The interface of every batched environment, in-graph or in Python."""

import abc
import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import tensorflow as tf

from sestet.envs.roster import Roster
from sestet.utils.errors import SestetError
from sestet.utils.goals import GoalRules
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.signals import NO_SIGNALS
from sestet.utils.simulator import Simulator, refuse
from sestet.utils.transition import Transition


class TimeStep(NamedTuple):
    """The result of one step of B environments.

    Attributes:
        reward: [B] float32.
        terminated: [B] bool.
        truncated: [B] bool.
        next_observation: What the action led to, even where the episode ended.
        observation: What to act on next: a new episode's first observation where an
            episode ended, and `next_observation` elsewhere.
        signals: [B] float32 by name: what else the step reported, such as its "cost".
    """

    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    next_observation: Nest
    observation: Nest
    signals: dict[str, tf.Tensor] = NO_SIGNALS

    def as_transition(
        self, observation: Nest, action: Nest, extras: Nest = ()
    ) -> Transition:
        """This step's `Transition` [B], given the observation and action before it."""
        return Transition(
            observation,
            action,
            self.reward,
            self.terminated,
            self.truncated,
            self.next_observation,
            extras,
            self.signals,
        )


class Environment(abc.ABC):
    """A batch of environments that reset in the step that ends an episode.

    Attributes:
        name: The id that it was loaded by, or a description.
        backend: "graph", "gym" or "envpool". Only "graph" compiles under XLA.
        num_envs: The number B of parallel environments, which is the batch size.
        observation_spec: A nest of `Spec`s, without the batch axis.
        action_spec: A nest of `Spec`s, without the batch axis.
        roster: The players, if there are several. The two specs are then one player's,
            or dicts by team with several teams, and `reset` and `step` are joint.
        max_episode_steps: Its own time limit; None if it has none, or none is known.
        signal_names: The signals that it was made with, sorted.
        loadable: Whether `load(name, **options)` makes the same task again.
        options: The keyword arguments that it was loaded with, fit for JSON.
    """

    name: str
    backend: str
    num_envs: int
    observation_spec: Nest
    action_spec: Nest
    max_episode_steps: int | None = None
    signal_names: tuple[str, ...] = ()
    roster: Roster | None = None
    loadable: bool = False
    _makers: tuple[Any, ...] = ()  # What `load` called to make it.
    changed_parameters: tuple[str, ...] = ()  # The names that `set` has been given.

    @functools.cached_property
    def options(self) -> dict[str, Any]:
        """Empty, until `load` sets it."""
        return {}

    @property
    def step_specs(self) -> tuple[Nest, Nest]:
        """The specs of the observation that `step` gives and the action it takes."""
        if self.roster is None:
            return self.observation_spec, self.action_spec
        return self.roster.joint_specs

    @abc.abstractmethod
    def reset(self, seed: Seed) -> tuple[Nest, Nest]:
        """Resets every environment; returns the state and the observation."""

    @abc.abstractmethod
    def step(self, state: Nest, action: Nest, seed: Seed) -> tuple[Nest, TimeStep]:
        """Takes one step, eagerly or in a graph; returns the state and the result."""

    def read_signals(self, names: Sequence[str]) -> None:
        """Makes each step report these signals too, or raises an error if it cannot."""
        for name in names:
            if name not in self.signal_names:
                raise SestetError(
                    f"{self.name} has no signal {name!r}; it has "
                    f"{', '.join(map(repr, self.signal_names)) or 'none'}. In the "
                    "graph, transition returns (state, reward, terminated, "
                    f"{{{name!r}: ...}})."
                )

    def clone(self, num_envs: int) -> "Environment | None":
        """An independent copy with the present parameters; None if none can be made."""
        return None

    def get(self, name: str) -> Any:
        """Each environment's value of a task's parameter: an array, or else a list."""
        raise SestetError(f"{self.name} has no parameters to get.")

    def per_env_parameters(self) -> list[Any]:
        """The parameters that may differ between environments, as `get` gives them."""
        return [self.get(name) for name in self.changed_parameters]

    def set(self, name: str, value: Any) -> None:
        """Sets a task's parameter. With an extra first axis, each environment's.

        In the graph, a parameter is a `tf.Variable` attribute.
        """
        raise SestetError(f"{self.name} has no parameters to set.")

    def note_changed(self, *names: str) -> None:
        """Marks parameters as changed, so that copies and checkpoints take them."""
        known = dict.fromkeys([*self.changed_parameters, *names])
        self.changed_parameters = tuple(known)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls a method of the task, and returns each environment's result."""
        raise SestetError(f"{self.name} has no methods to call.")

    def made_of(self) -> list[Any]:
        """The objects and factories behind it, whose gin bindings a run records."""
        return [self, *self._makers]

    def shares_episodes_with(self, other: "Environment") -> bool:
        """Whether resetting or stepping either disturbs the episodes of the other."""
        return other is self and self.backend != "graph"

    def simulator(self) -> Simulator:
        """The task's rules, for an agent to plan with; raises an error if it cannot."""
        refuse(
            self.name,
            "it runs in Python, where a state cannot be copied and stepped ahead. "
            "Write it as an envs.GraphEnvironment, or load one of gymnax's or pgx's.",
        )

    def goal_rules(self) -> GoalRules | None:
        """How `Hindsight` rewards other goals; None without a `compute_reward`."""
        return None

    def take_info_totals(self) -> dict[str, tuple[float, float]]:
        """The sum and count of each metric that the task reported since last asked."""
        return {}

    def plain_errors(self) -> contextlib.AbstractContextManager[None]:
        """A context that re-raises an environment's own error, not an OpError."""
        return contextlib.nullcontext()

    def close(self) -> None:  # noqa: B027
        """Releases processes and other resources."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
