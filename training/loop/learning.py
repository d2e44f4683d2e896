"""What follows each rollout: checks, episode statistics, storing and updates."""

import contextlib
import fractions
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from sestet.agents.base import DataRequest, UpdateResult
from sestet.data.demonstrations import Demonstrations, MixedReplay
from sestet.data.replay import Learner, Replay
from sestet.envs import graph
from sestet.envs.base import Environment
from sestet.training.bonuses import base as bonuses
from sestet.training.collecting import collection
from sestet.utils import nests, seeds, signals
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics
from sestet.utils.tracing.runtime_constants import lifted
from sestet.utils.transition import Transition
from sestet.utils.variables import modules

METRIC = "mean/"
"""The prefix of an agent's metrics in what `learn` returns."""
_SIGNAL = "signal/"
TOTAL_REGRET = "total_regret"
"""The only total that is not reset after each log entry."""


def totals_of(metrics: Metrics, updates: Any) -> Metrics:
    """The totals to log, from the sums of an agent's metrics over `updates`."""
    return {METRIC + name: x for name, x in metrics.items()} | {"updates": updates}


def summarize(totals: dict[str, float]) -> dict[str, float]:
    """A log entry with the episode count and means, from summed `learn` results."""
    line: dict[str, float] = {}
    if "episodes" in totals:
        line["episodes"] = round(totals["episodes"])
    if "regret" in totals:
        line["regret"] = totals["regret"] / totals["rounds"]
        line[TOTAL_REGRET] = totals[TOTAL_REGRET]
    if totals.get("episodes"):
        line["episode_return"] = totals["returns"] / totals["episodes"]
        line["episode_length"] = totals["lengths"] / totals["episodes"]
        for name in (x for x in totals if x.startswith(_SIGNAL)):
            metric = f"episode_{name.removeprefix(_SIGNAL)}"
            line[metric] = totals[name] / totals["episodes"]
        if "successes" in totals:
            line["success_rate"] = totals["successes"] / totals["episodes"]
    for name, total in totals.items():
        if name.startswith(METRIC) and totals["updates"]:
            line[name.removeprefix(METRIC)] = float(f"{total / totals['updates']:.6g}")
    return line


def idle_rollouts(request: DataRequest, num_envs: int) -> int:
    """How many rollouts are only stored, before updates begin."""
    if request.replay is None:
        return 0
    warmup = max(request.replay.warmup_steps, request.window_length * num_envs)
    return (warmup - 1) // (request.rollout_length * num_envs)


def replay_updates(
    agent: Learner,
    replay: Replay | MixedReplay,
    count: tf.Tensor,
    seed: seeds.Seed,
    update: Callable[..., UpdateResult] | None = None,
    first: tf.Tensor | None = None,
) -> loops.LoopResult:
    """Samples, updates and reprioritises `count` times, numbered from `first`."""
    learn = update or agent.update

    def step(i: tf.Tensor, _: Nest) -> tuple[Nest, Metrics]:
        i = i if first is None else first + i
        sample_seed, update_seed = tf.unstack(seeds.fold_seed(seed, 2 * i + [0, 1]))
        sample = replay.sample(sample_seed, agent.steps)
        result = learn(sample.batch, sample.state, update_seed, sample.weights)
        if result.priorities is not None:
            replay.update_priorities(sample.keys, result.priorities)
        return (), result.metrics

    return loops.accumulate(step, count)


def _with_bonus(
    update: Callable[..., UpdateResult], bonus: bonuses.Bonus
) -> Callable[..., UpdateResult]:
    def both(batch: Transition, state: Nest, seed: seeds.Seed, *weights: Any) -> Any:
        batch, metrics = bonuses.add_to(batch, bonus, seed)
        result = update(batch, state, seed, *weights)
        return UpdateResult(metrics | result.metrics, result.priorities)

    return both


class Learning(modules.HasReferences, tf.Module):
    """Learns from one worker's rollouts. Its variables exclude the agent's."""

    __slots__ = ("_agent", "_demonstrations")
    _CHECKPOINT_NAMES: ClassVar = {
        "_episodes": "episodes",
        "_replay": "replay",
        "_bonus": "bonus",
    }

    def __init__(
        self,
        agent: Learner,
        env: Environment | None,
        seed: seeds.Seed,
        bonus: bonuses.Bonus | None = None,
        demonstrations: Demonstrations | None = None,
        columns: tuple[int | None, int] = (None, 0),
    ) -> None:
        """Without an `env`, `columns` is the shape [T, B] of the batches it gets."""
        super().__init__()
        self._demonstrations = demonstrations
        addition_length, num_envs = (None, env.num_envs) if env else columns
        self._bonus, self._warned = bonus, False
        self._succeeded = graph.success_test(env) if env else None
        self._regret = graph.regret_of(env) if env else None
        self._agent = agent
        self._seed, self._num_envs = seeds.make_seed(seed), num_envs
        self._complaints: tuple[str, ...] = ()
        request = agent.data_request
        self._replay = None
        if request.replay is not None:
            needed = num_envs * max(request.window_length, request.rollout_length)
            if request.replay.capacity < needed:
                raise SestetError(
                    f"ReplaySettings.capacity is {request.replay.capacity}, but "
                    f"{num_envs} environments need at least {needed}."
                )
            self._replay = Replay.for_agent(agent, num_envs, env, addition_length)
            capacity = request.replay.capacity
            for setting in ("batch_size", "warmup_steps"):
                if capacity < (value := getattr(request.replay, setting)):
                    warnings.warn(
                        f"ReplaySettings.capacity is {capacity:,}, which is less than "
                        f"its {setting} of {value:,}.",
                        stacklevel=2,
                    )
        self.iterations = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.fault = tf.Variable(0, trainable=False, dtype=tf.int64)
        reported = env.signal_names if env else ()
        self._signals = signals.checked_names(reported + request.signals)
        # For each running episode: its return, length and sum of each signal so far.
        self._episodes = tf.Variable(
            tf.zeros([2 + len(self._signals), num_envs], tf.float64), trainable=False
        )

    @property
    def compiles(self) -> bool:
        """Whether XLA can compile all that surrounds the agent's update."""
        return self._replay is None or self._replay.compiles

    def check_replay(self) -> None:
        """Raises any error from `Hindsight`; warns once if transitions are dropped."""
        if self._replay is None:
            return
        self._replay.check()
        if self._demonstrations:
            self._demonstrations.check()
        if self._warned:
            return
        if (share := self._replay.share_held()) < 0.9:
            self._warned = True
            warnings.warn(
                "The replay buffer is dropping transitions before it reaches "
                f"ReplaySettings.capacity (it holds {share:.0%} of that number), since "
                "episodes are very short. To keep them all, set "
                "ReplaySettings.observations_once=False in a new run.",
                stacklevel=2,
            )

    def drop_episodes(self) -> None:
        """Forgets unfinished episodes, after the environments have been reset."""
        self._episodes.assign(tf.zeros_like(self._episodes))
        if self._replay is not None:
            self._replay.cut_episodes()

    def find_faults(self, batch: Transition) -> dict[str, tf.Tensor]:
        """Maps each possible error message to whether it applies to the rollout."""
        agent = self._agent
        return collection.find_faults(batch, agent.observation_spec, agent.action_spec)

    def accepts(self, batch: Transition) -> tf.Tensor:
        """Whether a rollout is valid to learn from. If not, see `take_complaint`."""
        faults = self.find_faults(batch)
        self._complaints, code = tuple(faults), tf.constant(0, tf.int64)
        for number, found in reversed(list(enumerate(faults.values(), 1))):
            code = tf.where(found, tf.constant(number, tf.int64), code)
        self.fault.assign(code, read_value=False)
        return tf.equal(code, 0)

    def take_complaint(self) -> str | None:
        """What was wrong with the last rollout, if anything was."""
        code = int(self.fault.numpy())
        self.fault.assign(0)
        return self._complaints[code - 1] if code else None

    def learn(
        self,
        batch: Transition,
        states: Nest,
        update: Callable[..., UpdateResult] | None = None,
    ) -> Metrics:
        """Learns from a rollout. Returns totals to add up, and any histograms.

        Args:
            batch: The rollout.
            states: The policy state before each step.
            update: Replaces the agent's `update`.
        """
        return self.train(batch, states, update) | self._count_episodes(batch)

    def train(
        self,
        batch: Transition,
        states: Nest,
        update: Callable[..., UpdateResult] | None = None,
    ) -> Metrics:
        """`learn`, without the statistics of episodes."""
        agent = self._agent
        iteration = self.iterations.assign_add(1)
        seed = seeds.fold_seed(lifted(self._seed, tf.int64), iteration)
        update = update or agent.update
        if self._bonus is not None:
            self._bonus.observe(batch)
            update = _with_bonus(update, self._bonus)
        shown = self._demonstrations
        with shown.imitated() if shown else contextlib.nullcontext():
            if self._replay is None:
                result = update(batch, nests.index(states, 0), seed)
                metrics, updates = result.metrics, 1
            else:
                self._replay.add(batch, states)
                replay = MixedReplay(self._replay, shown) if shown else self._replay
                count = self._updates_by(iteration) - self._updates_by(iteration - 1)
                _, metrics, updates = replay_updates(agent, replay, count, seed, update)
        return totals_of(metrics, updates)

    def _updates_by(self, iteration: tf.Tensor) -> tf.Tensor:
        """The total number of updates that are due after `iteration` rollouts."""
        request = self._agent.data_request
        assert request.replay is not None
        steps = request.rollout_length * self._num_envs
        idle = idle_rollouts(request, self._num_envs)
        rate = steps / fractions.Fraction(
            request.replay.steps_per_update
        ).limit_denominator(10_000)
        due = tf.maximum(iteration - idle, 0) * rate.numerator // rate.denominator
        return tf.cast(due, tf.int32)

    def _count_episodes(self, batch: Transition) -> Metrics:
        rows = tf.range(1, batch.reward.shape[0] + 1)[:, None]
        done = tf.cast(batch.done, tf.int32)
        # In each environment, steps up to the last `done` belong to finished episodes.
        last_end = tf.reduce_max(rows * done, 0)
        others = [batch.signals[name] for name in self._signals]
        amounts = tf.cast(
            tf.stack([batch.reward, tf.ones_like(batch.reward), *others]), tf.float64
        )
        running = tf.reduce_sum(amounts * tf.cast(rows > last_end, tf.float64), 1)
        total = self._episodes + tf.reduce_sum(amounts, 1)
        running = tf.where(last_end > 0, running, total)
        self._episodes.assign(running)
        returns, lengths, *sums = tf.unstack(tf.reduce_sum(total - running, 1))
        totals = {
            "episodes": tf.reduce_sum(done),
            "returns": returns,
            "lengths": lengths,
        }
        totals |= {_SIGNAL + k: x for k, x in zip(self._signals, sums, strict=True)}
        if self._succeeded:
            succeeded = self._succeeded(batch.next_observation) & batch.done
            totals["successes"] = tf.reduce_sum(tf.cast(succeeded, tf.int32))
        if self._regret:
            rows = nests.merge_time((batch.observation, batch.action, batch.reward))
            regret = tf.reduce_sum(tf.cast(self._regret(*rows), tf.float64))
            totals |= {"regret": regret, TOTAL_REGRET: regret}
            totals["rounds"] = tf.size(batch.reward)
        return totals
