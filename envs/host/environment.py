"""The base of environments that run in Python."""

import abc
import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet.envs import parameters
from sestet.envs.base import Environment, TimeStep
from sestet.envs.host import attributes, interrupts
from sestet.envs.host.arrays import Layout, Leaf, Leaves
from sestet.envs.host.crossing import Crossing
from sestet.envs.host.info import InfoTotals
from sestet.envs.host.layers import layers_of
from sestet.envs.host.observations import Observer, Reading, refusing_space
from sestet.envs.host.outcomes import OutcomeRules
from sestet.envs.host.signals import SignalReader
from sestet.envs.host.step_buffer import StepBuffer
from sestet.utils import goals, seeds, specs
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.spaces import action_spec_from_space


def describe(error: BaseException) -> str:
    """An exception's message, with its type unless it is worded for users."""
    if isinstance(error, SestetError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def in_brief(error: BaseException) -> str:
    """The first line of `describe`."""
    return describe(error).strip().splitlines()[0]


class HostEnvironment(Environment):
    """A batch of environments that keep their own state; the `state` here is `()`.

    A subclass writes `_reset` and `_step` on flat lists of arrays. This class checks
    what goes in and comes out, and names the environment in every error.

    Attributes:
        remake: Makes another batch of a given size for `clone`, if one can be made.
        observer: Makes what the agent sees of one environment's observation and info.
        any_thread: Whether other threads than the user's may step it.
        only_waits: Whether a step only waits for other processes. Such a wait warns
            when it is long, and `abandoning` can end it.
        step_buffer: Holds the result of the last step.
        signals: Reads them from `info`; more may be added to those it was made with.
        ignores_info: Whether the user has chosen that the agent sees none of `info`.
        outcome_rules: Set if a learner sees other rewards or terminations.
    """

    backend = "gym"
    remake: Callable[[int], Environment] | None = None
    any_thread = only_waits = ignores_info = False
    outcome_rules: OutcomeRules | None = None
    _info_has_a_mask = False

    def __init__(
        self,
        name: str,
        num_envs: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        reading: Reading,
    ) -> None:
        self.name = name
        self.num_envs = num_envs
        with refusing_space(f"{name}: action_space"):
            self.action_spec = action_spec_from_space(action_space)
        self.observer = Observer(name, observation_space, reading, self._first_info)
        self.observation_spec = self.observer.spec
        self._totals = InfoTotals(reading.log_keys)
        self._observation = Layout("observation", self.observation_spec, num_envs)
        self._action = Layout("action", self.action_spec, num_envs, action_space)
        self._reward = Leaf("reward", specs.Spec([]), num_envs)
        self._terminated = Leaf("terminated", specs.Spec([], tf.bool), num_envs)
        self._truncated = Leaf("truncated", specs.Spec([], tf.bool), num_envs)
        observed = self._observation.leaves
        outcome = [self._reward, self._terminated, self._truncated]
        self._step_leaves = [*outcome, *observed, *observed]
        self.step_buffer = StepBuffer(self._step_leaves)
        self.signal_names = reading.signals
        self.signals = SignalReader(self.step_buffer)
        self.signals.add(reading.signals)
        self._started = False
        self._cross = Crossing()

    @abc.abstractmethod
    def _first_info(self) -> Mapping[str, Any]:
        """Resets the first environment, and returns its `info`."""

    @abc.abstractmethod
    def _reset(self, env_seeds: list[int]) -> Leaves:
        """Resets each environment with its seed; returns new observation arrays."""

    @abc.abstractmethod
    def _step(self, actions: Leaves, out: StepBuffer) -> None:
        """Steps, resets where an episode ends, and fills `out`."""

    def read_signals(self, names: Sequence[str]) -> None:
        self.signals.add(names)

    def awaited(self, method: str = "step") -> str:
        """What a call of `method` that has not returned is waiting for, in words."""
        return f"its {method}"

    @contextlib.contextmanager
    def abandoning(self) -> Iterator[None]:
        """Within it, a step on another thread raises `Interrupted` if it can."""
        yield

    def _render(self) -> Any:
        """The first environment's picture, or None."""
        return None

    def _driven(self) -> list[Any]:
        """The objects that hold its episodes, which another batch may share."""
        return [self]

    def made_of(self) -> list[Any]:
        inside = (x for env in self._driven() for x in layers_of(env))
        return [*super().made_of(), *inside]

    def _members(self) -> Sequence[Any]:
        """The single environments, if they are separate objects."""
        return ()

    def _ask(self, verb: str, name: str, arguments: Sequence[Any]) -> list[Any]:
        """`attributes.reach` for every environment, each with its own arguments."""
        if not self._members():
            raise SestetError(
                "its environments are not separate objects, so their parameters cannot "
                'be reached. Give options to envs.load, or use the "gym" backend.'
            )
        pairs = zip(self._members(), arguments, strict=True)
        return [attributes.reach(member, verb, name, *own) for member, own in pairs]

    def reach(self, verb: str, name: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """Like `_ask`, but first checks that every environment has the attribute."""
        none = [()] * self.num_envs
        with self._naming(f"{verb} of {name}"):
            lacking = next(filter(None, self._ask("lacks", str(name), none)), None)
            if lacking is None:
                return self._ask(verb, name, arguments or none)
        raise parameters.unknown(self, name, lacking)

    def get(self, name: str) -> Any:
        return parameters.stacked(self.reach("get", name))

    def set(self, name: str, value: Any) -> None:
        present = self.reach("get", name)[0]
        self.set_rows(name, parameters.rows_of(self, name, value, present))

    def set_rows(self, name: str, rows: Sequence[Any]) -> None:
        """Sets each environment's value of an attribute, which need not exist yet."""
        with self._naming(f"set of {name}"):
            self._ask("set", name, [(row,) for row in rows])
        self.note_changed(name)

    def follow(self, original: "HostEnvironment") -> None:
        """Copies every parameter that has been set on `original`."""
        chosen = parameters.representatives(original, self.num_envs)
        for name in original.changed_parameters:
            rows = original.reach("get", name)
            self.set_rows(name, [rows[i] for i in chosen])

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        answers = self.reach("call", name, [(args, kwargs)] * self.num_envs)
        changed = {key for _, keys in answers for key in keys}
        none = [()] * self.num_envs
        for key in sorted(changed):
            if not any(self._ask("lacks", key, none)):
                self.note_changed(key)
        return [result for result, _ in answers]

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and "_cross" in vars(self) and name not in dir(self):
            try:
                self.reach("lacks", name)
            except SestetError:
                pass
            else:
                raise SestetError(
                    f"{self.name}: assigning {name} to the batch would not reach the "
                    f"task. Use env.set({name!r}, ...)."
                )
        super().__setattr__(name, value)

    def note_stacks(self, size: int | None) -> None:
        """Marks the leaves of the observation that are stacks of `size` frames."""

        def marked(spec: specs.Spec) -> specs.Spec:
            spec = copy.copy(spec)
            spec.stacked = spec.shape[:1] == (size,)
            return spec

        if size:
            self.observation_spec = tf.nest.map_structure(marked, self.observation_spec)

    def _goal_judge(self) -> Any:
        """A function like a `GoalJudge`, if the task has a `compute_reward`."""
        return None

    @functools.cached_property
    def _judge(self) -> Any:
        return self._goal_judge() if goals.has_goals(self.observation_spec) else None

    def goal_rules(self) -> goals.GoalRules | None:
        def outcome(*both: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            leaves = _verdict_leaves(both[0].shape[0])
            reward, ends = self._cross(self.judge_host, list(both), leaves)
            return reward, ends

        return goals.GoalRules(outcome, compiles=False) if self._judge else None

    def judge_host(self, both: Leaves) -> Leaves:
        """From achieved and desired goals [N] to rewards and terminations [N]."""
        leaves = _verdict_leaves(len(both[0]))
        with self._naming("compute_reward or compute_terminated, with an empty info,"):
            results = [
                leaf.convert(x, leaf.batch_shape)
                for leaf, x in zip(leaves, self._judge(*both), strict=True)
            ]
            leaves[0].require_finite(results[0])
        return results

    def shares_episodes_with(self, other: Environment) -> bool:
        return isinstance(other, HostEnvironment) and not set(
            map(id, self._driven())
        ).isdisjoint(map(id, other._driven()))

    def reset_host(self, seed: int) -> Leaves:
        """Resets every environment; returns the observation's leaves."""
        # With seed + index, runs with adjacent seeds would share environments.
        generator = np.random.default_rng(int(seed) % 2**64)
        env_seeds = generator.choice(2**31 - 1, self.num_envs, replace=False)
        if self.outcome_rules:
            self.outcome_rules.restart(generator)
        self.signals.restart()
        try:
            with interrupts.allowed():
                observation = self._reset(env_seeds.tolist())
            self._observation.require_finite(observation)
        except interrupts.Interrupted:
            raise interrupts.gave_up(self.name, self.awaited("reset")) from None
        except Exception as error:
            raise self._named(error, "reset") from error
        self._started = True
        return observation

    def step_host(self, action_leaves: Leaves) -> Leaves:
        """Takes one step; returns the leaves of a `TimeStep`, as new arrays."""
        self.step_in_place(action_leaves)
        return [leaf.copy() for leaf in self.step_buffer.leaves]

    def holds_actions(self, action_leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """In a graph: whether all actions are members of the action space."""
        pairs = zip(self._action.leaves, action_leaves, strict=True)
        return tf.reduce_all([leaf.holds(x) for leaf, x in pairs])

    def step_in_place(self, action_leaves: Leaves, checked: bool = False) -> None:
        """Takes one step, whose result is in `step_buffer` until the next.

        `checked` means that a graph has already verified the actions with
        `holds_actions`.
        """
        out, started = self.step_buffer, self._started
        # A step that fails leaves some environments stepped and others not. Writing to
        # `vars` bypasses the check in __setattr__, which costs a microsecond.
        vars(self)["_started"] = False
        try:
            if not started:
                raise SestetError(
                    "call reset before the first step, and after an error."
                )
            if checked:  # The environment may keep its action, so it gets a copy.
                self._step([leaf.copy() for leaf in action_leaves], out)
            else:
                self._step(self._action.members(action_leaves), out)
            if not out.looks_finite():
                self._observation.require_finite(out.next_observation)
                self._reward.require_finite(out.reward)
                self._observation.require_finite(out.observation)
                self.signals.require_finite()
            if out.signals and self._sums_signals:
                self.signals.count(self._totals)
            if self.outcome_rules:
                self.outcome_rules.apply(self._totals, out)
        except Exception as error:
            raise self._named(error, "step") from error
        vars(self)["_started"] = True

    @property
    def _sums_signals(self) -> bool:
        """Whether to sum signals here: a trainer may lack one, or see altered ends."""
        has_more = len(self.signals.leaves) > len(self.signal_names)
        return bool(has_more or self.outcome_rules)

    def as_time_step(self, leaves: Sequence[Any]) -> TimeStep:
        """Builds a `TimeStep` from its leaves."""
        pack, count = self._observation.pack, len(self._observation.leaves)
        reached, shown = leaves[3 : 3 + count], leaves[3 + count : 3 + 2 * count]
        found = dict(zip(self.signals.leaves, leaves[3 + 2 * count :], strict=False))
        reward, terminated, truncated = leaves[:3]
        return TimeStep(
            reward, terminated, truncated, pack(reached), pack(shown), found
        )

    def ignores_a_mask(self) -> bool:
        """Whether a reset has given a mask in `info`, and the observation has none."""
        spec = self.observation_spec
        shown = isinstance(spec, Mapping) and MASK_KEY in spec
        return self._info_has_a_mask and not (shown or self.ignores_info)

    def take_info_totals(self) -> dict[str, tuple[float, float]]:
        return self._totals.take(self.name)

    def render(self) -> np.ndarray:
        """A uint8 [height, width, 3] picture of the first environment."""
        with self._naming("render"):
            frame = self._render()
        if frame is None:
            raise SestetError(
                f'{self.name} gave no picture. Load it with render_mode="rgb_array" '
                'and the "gym" backend.'
            )
        return np.array(frame, np.uint8)

    def _named(self, error: Exception, method: str) -> SestetError:
        cause = "" if isinstance(error, SestetError) else f"{method} raised "
        return SestetError(f"{self.name}: {cause}{describe(error)}")

    @contextlib.contextmanager
    def _naming(self, method: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._named(error, method) from error

    # AutoGraph would follow the calls into the environment's own Python.
    @tf.autograph.experimental.do_not_convert
    def reset(self, seed: Seed) -> tuple[Nest, Nest]:
        def reset_host(pair: Leaves) -> Leaves:
            high, low = pair[0].tolist()
            return self.reset_host(high << 32 | low & 0xFFFFFFFF)

        leaves = self._cross(
            reset_host, [seeds.make_seed(seed)], self._observation.leaves
        )
        return (), self._observation.pack(leaves)

    @tf.autograph.experimental.do_not_convert
    def step(self, state: Nest, action: Nest, seed: Seed) -> tuple[Nest, TimeStep]:
        action = specs.conform(action, self.step_specs[1], 1, f"{self.name}: action")
        outputs = [*self._step_leaves, *self.signals.leaves.values()]
        leaves = self._cross(self.step_host, tf.nest.flatten(action), outputs)
        return (), self.as_time_step(leaves)

    def plain_errors(self) -> contextlib.AbstractContextManager[None]:
        return self._cross.plain_errors()

    def clone(self, num_envs: int) -> Environment | None:
        other = self.remake(num_envs) if self.remake else None
        if isinstance(other, HostEnvironment):
            other.follow(self)
        return other


@functools.cache
def _verdict_leaves(count: int) -> list[Leaf]:
    return [
        Leaf("compute_reward", specs.Spec([]), count),
        Leaf("compute_terminated", specs.Spec([], tf.bool), count),
    ]


def sampled_discounts(env: Environment) -> contextlib.AbstractContextManager[None]:
    """A context for training steps, for a task that gives a discount per step.

    Within it, a step whose discount is d is `terminated` with probability 1 - d,
    although the episode goes on. `take_info_totals` then has the true episodes.
    """
    return _switched(env, True)


def whole_games(env: Environment) -> contextlib.AbstractContextManager[None]:
    """A context for evaluation, where Atari games have raw rewards and all lives."""
    return _switched(env, False)


def _switched(env: Environment, on: bool) -> contextlib.AbstractContextManager[None]:
    rules = env.outcome_rules if isinstance(env, HostEnvironment) else None
    return rules.switched(on) if rules else contextlib.nullcontext()
