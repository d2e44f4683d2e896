"""Scoring a policy on whole episodes."""

import contextlib
import os
import re
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs import graph, parameters
from sestet.envs.base import Environment
from sestet.envs.host.environment import HostEnvironment, whole_games
from sestet.training.collecting import collection, lineup
from sestet.training.collecting.ownership import Claim
from sestet.training.compiling.compilation import Mode, loop_mode
from sestet.training.evaluation import searching
from sestet.training.evaluation.team_scores import TeamScores
from sestet.training.policies import policy_specs, teams
from sestet.training.runs.run_directory import read_policy
from sestet.utils import nests, seeds, settings, specs
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.nests import Nest
from sestet.utils.signals import COST
from sestet.utils.transition import Transition

_CHUNK, _EAGER_CHUNK = 50, 10  # Steps in a call. Eager steps are slow.
_MOST_STEPS_WITHOUT_A_LIMIT = 30_000


class _Means(NamedTuple):
    mean_return: float
    mean_length: float
    episodes: int


class Evaluation(_Means):
    """A tuple of the mean undiscounted return, the mean length and the episode count.

    Attributes:
        returns: Each episode's return, in the order in which the episodes ended.
        lengths: Each episode's length, in the same order.
        signals: By name, each episode's sum of a signal.
        team_returns: With players, each team's mean return. An episode's return is the
            mean over the players who took part in it.
        team_costs: With several teams and a cost, each team's mean cost per player.
    """

    returns: tuple[float, ...] = ()
    lengths: tuple[int, ...] = ()
    team_returns: Mapping[str, float] = types.MappingProxyType({})
    team_costs: Mapping[str, float] = types.MappingProxyType({})
    signals: Mapping[str, tuple[float, ...]] = types.MappingProxyType({})

    @property
    def mean_signals(self) -> dict[str, float]:
        """For each signal, by name, the mean of its sum over an episode."""
        return {name: float(np.mean(sums)) for name, sums in self.signals.items()}

    @property
    def mean_cost(self) -> float | None:
        """The mean cost of an episode; None if the environment gave no "cost"."""
        return self.mean_signals.get(COST)

    @property
    def standard_error(self) -> float | None:
        """The standard error of `mean_return`; None for a single episode."""
        if len(self.returns) < 2:
            return None
        return float(np.std(self.returns, ddof=1) / np.sqrt(len(self.returns)))


def of_episodes(returns: Sequence[Any], lengths: Sequence[Any]) -> Evaluation:
    result = Evaluation(float(np.mean(returns)), float(np.mean(lengths)), len(returns))
    result.returns, result.lengths = (
        tuple(map(float, returns)),
        tuple(map(int, lengths)),
    )
    return result


class _Episodes:
    """Accumulates episode returns and lengths over consecutive rollouts."""

    def __init__(self, count: int) -> None:
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self._sums, self.ages = np.zeros(count), np.zeros(count, int)

    def add(self, rewards: np.ndarray, ends: np.ndarray) -> None:
        first = np.zeros_like(self.ages)
        for row, column in np.argwhere(ends):
            self._sums[column] += rewards[first[column] : row + 1, column].sum()
            self.ages[column] += row + 1 - first[column]
            first[column] = row + 1
            self.end(column)
        self._sums += (rewards * (np.arange(len(rewards))[:, None] >= first)).sum(0)
        self.ages += len(rewards) - first

    def end(self, column: Any) -> None:
        self.returns.append(self._sums[column])
        self.lengths.append(self.ages[column])
        self._sums[column] = self.ages[column] = 0


def most_steps(env: Environment) -> int:
    """The number of steps after which an unfinished episode is cut off."""
    return max(_MOST_STEPS_WITHOUT_A_LIMIT, env.max_episode_steps or 0)


def behaviour_of(policy: Any, sample: bool) -> collection.Behaviour:
    """How an agent or a loaded export acts when it is evaluated."""
    policy, view = policy_specs.on_specs(policy), policy_specs.view_of(policy)

    def act(observation: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
        observation = view(observation)
        if isinstance(policy, Agent):
            action, state = policy.serve(
                observation, state, seed if sample else 0, greedy=not sample
            )
        elif sample:
            action, state = policy.sample(observation, state, seed)
        else:
            action, state = policy.step(observation, state)
        return action, (), state

    initial_state = getattr(policy, "initial_policy_state", policy.initial_state)
    return collection.Behaviour(initial_state, policy.reset_state, act)


def behaviour_in(
    env: Environment, policy: Any, sample: bool, search: bool = False
) -> collection.Behaviour:
    """`behaviour_of`, or with several players the joint behaviour of the teams."""
    if search:
        plain = behaviour_in(env, policy, sample)
        return searching.with_search(plain, policy, env, sample)
    if env.roster is None:
        return behaviour_of(policy, sample)
    each = teams.by_team(policy, env, shared=True).items()
    return lineup.joint_behaviour(
        env.roster, {k: behaviour_of(x, sample) for k, x in each}
    )


@contextlib.contextmanager
def plain_assertions(env: Environment) -> Iterator[None]:
    """Turns an export's failed assertion on an observation into a `SestetError`."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if complaint := re.search(r"\[(observation.+)\]", error.message):
            raise SestetError(f"{env.name}: {complaint[1]}.") from error
        raise


class Evaluator:
    """Evaluates one policy on one environment repeatedly, traced once.

    If the policy has a `cost_limit`, the environment is asked for its cost. An
    environment without a cost is an error only with `needs_cost`. If `behaviour` is
    given, it replaces the policy's own.

    Attributes:
        success_rate: The last evaluation's, if the environment reports successes.
    """

    def __init__(
        self,
        policy: Any,
        env: Environment,
        mode: Mode,
        sample: bool = False,
        needs_cost: bool = False,
        behaviour: collection.Behaviour | None = None,
    ) -> None:
        policy_specs.require_fit(policy, env)
        self._env, self._claim = env, Claim(env)
        self.success_rate: float | None = None
        self._mode = loop_mode(mode, policy)
        self._behaviour = behaviour or behaviour_in(env, policy, sample)
        if needs_cost:
            env.read_signals([COST])
        wants_cost = needs_cost or (_has_a_limit(policy) and _try_for_cost(env))
        self._trace((COST,) * wants_cost)

    def _trace(self, signals: tuple[str, ...]) -> None:
        env = self._env
        optional = set(env.signals.optional if isinstance(env, HostEnvironment) else ())
        behaviour = self._behaviour._replace(signals=signals)
        length = _EAGER_CHUNK if self._mode is Mode.EAGER else _CHUNK
        self._collector = collection.Collector(behaviour, env, length, self._mode)
        if isinstance(env, HostEnvironment):
            env.signals.optional = optional

    def _retraces(self) -> bool:
        """Retraces if a Python environment has new signals. Returns whether it did."""
        env = self._env
        given = tuple(env.signals.leaves if isinstance(env, HostEnvironment) else ())
        if set(given) <= set(self._collector.signal_names):
            return False
        self._trace(given)
        return True

    def compile(self) -> None:
        """Takes a few steps, so that the first evaluation need not wait for XLA."""
        self._collector.start(0)
        self._collector.next_batch()

    def _play(self) -> tuple[Transition, np.ndarray]:
        """A rollout, and the success [T, B] of episodes that end in it, or NaN."""
        if host := self._collector.host:
            host.successes = []
        with plain_assertions(self._env), whole_games(self._env):
            batch = self._collector.next_batch()
        if host:
            return batch, np.array(host.successes)
        if succeeded := graph.success_test(self._env):
            return batch, np.asarray(succeeded(batch.next_observation), float)
        return batch, np.full(batch.reward.shape, np.nan)

    def _note_ends(self, batch: Transition, ends: np.ndarray) -> None:
        """A hook for subclasses. `ends` [T, B] marks the counted episodes' ends."""

    def _require_sound(self, batch: Transition) -> None:
        env, action_spec = self._env, self._env.step_specs[1]
        # A Python environment has checked its required signals itself.
        if isinstance(env, HostEnvironment):
            batch = batch._replace(signals={})
        faults = collection.find_faults(batch, *env.step_specs)
        if env.roster:
            faults |= env.roster.empty_masks(nests.merge_time(batch.observation))
        faults |= specs.out_of_bounds(action_spec, batch.action, "action")
        raise_first(faults, f"{env.name}: ")

    def __call__(self, episodes: int, seed: seeds.Seed) -> Evaluation:
        episodes = settings.count(episodes, "episodes")
        # Each environment plays a fixed number of episodes. Otherwise those with short
        # episodes would be over-represented.
        left = parameters.shares(self._env, episodes)
        played = _Episodes(self._env.num_envs)
        sums = {x: _Episodes(self._env.num_envs) for x in self._collector.signal_names}
        verdicts, most = np.zeros(2), most_steps(self._env)
        of_teams = TeamScores(self._env, COST in sums)
        self._collector.require_unchanged()
        self._claim.take()
        self._collector.start(seed)
        while left.any():
            batch, successes = self._play()
            # Such as when the first step returns six values, one a cost.
            if self._retraces():
                return self(episodes, seed)
            self._require_sound(batch)
            ends = np.asarray(batch.done)
            counted = np.cumsum(ends, 0) - ends < left
            played.add(np.asarray(batch.reward, np.float64), ends & counted)
            for name, own in sums.items():
                own.add(np.asarray(batch.signals[name], np.float64), ends & counted)
            of_teams.add(batch.next_observation, ends, ends & counted)
            self._note_ends(batch, ends & counted)
            scored = successes[ends & counted]
            verdicts += np.nansum(scored), np.count_nonzero(~np.isnan(scored))
            left = np.maximum(left - ends.sum(0), 0)
            if np.any(endless := (played.ages >= most) & (left > 0)):
                warnings.warn(
                    f"{self._env.name}: an episode was cut off at {most} "
                    "steps for evaluation. Give the environment a time limit.",
                    stacklevel=2,
                )
                for column in np.flatnonzero(endless):
                    for own in (played, *sums.values()):
                        own.end(column)
                left[endless] = 0
        # Discard them, to keep them out of the training log.
        self._env.take_info_totals()
        self.success_rate = float(verdicts[0] / verdicts[1]) if verdicts[1] else None
        result = of_episodes(played.returns, played.lengths)
        result.team_returns, result.team_costs = of_teams.means()
        result.signals = {
            name: tuple(map(float, own.returns))
            for name, own in sums.items()
            if not np.isnan(own.returns).any()
        }
        return result


def _has_a_limit(policy: Any) -> bool:
    if isinstance(policy, Mapping):
        return any(map(_has_a_limit, policy.values()))
    if isinstance(policy, Agent):
        return policy.data_request.constraint is not None
    return getattr(policy, "cost_limit", None) is not None


def _try_for_cost(env: Environment) -> bool:
    """Asks for the cost signal; False if the environment cannot report it.

    A Python environment whose steps have no cost reports NaN.
    """
    reader = env.signals if isinstance(env, HostEnvironment) else None
    is_required = reader and COST in reader.leaves.keys() - reader.optional
    try:
        env.read_signals([COST])
    except SestetError:
        return False
    if reader and not is_required:
        reader.optional.add(COST)
    return True


@overload
def evaluate(
    policy: Any,
    env: Environment,
    episodes: int = 10,
    seed: int = 0,
    sample: bool = False,
    search: bool = False,
) -> Evaluation: ...
@overload
def evaluate(
    policy: Any,
    env: Mapping[str, Environment],
    episodes: int = 10,
    seed: int = 0,
    sample: bool = False,
    search: bool = False,
) -> dict[str, Evaluation]: ...
def evaluate(
    policy: Any,
    env: Environment | Mapping[str, Environment],
    episodes: int = 10,
    seed: int = 0,
    sample: bool = False,
    search: bool = False,
) -> Any:
    """The `Evaluation` of an agent, a frozen copy, a loaded export or a run directory.

    The policy acts greedily, or samples if `sample` is true; it is not changed. `env`
    is reset. A dict of environments gives a dict of evaluations. With several teams,
    `policy` may be a dict of policies by team. With `search`, a policy such as
    AlphaZero's searches before each step.
    """
    settings.require(settings.Flag, sample=sample, search=search)
    if isinstance(policy, str | os.PathLike):
        policy = read_policy(policy)
    if isinstance(env, Mapping):
        options = episodes, seed, sample, search
        return {k: evaluate(policy, x, *options) for k, x in env.items()}
    if getattr(env, "zero_sum", False) and env.roster and len(env.roster.teams) == 1:
        warnings.warn(
            f"{env.name} is zero-sum, so its mean return says nothing of the policy "
            "that takes every seat. Use training.play_match.",
            stacklevel=2,
        )
    # Without XLA any network runs, and an export's assertions stay in force.
    with devices.scope(policy.steps.device if isinstance(policy, Agent) else None):
        policy_specs.require_fit(policy, env)
        behaviour = behaviour_in(env, policy, sample, search)
        return Evaluator(policy, env, Mode.GRAPH, behaviour=behaviour)(episodes, seed)
