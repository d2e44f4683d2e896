"""Alternating collection and learning, with as much compiled as possible."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, DataRequest, UpdateResult
from sestet.data.demonstrations import Demonstrations
from sestet.data.logged.logged_data import LoggedData
from sestet.envs.base import Environment
from sestet.envs.host.environment import sampled_discounts
from sestet.envs.host.interrupts import Interrupted
from sestet.training.bonuses.base import Bonus
from sestet.training.collecting.collection import Behaviour, Collector
from sestet.training.collecting.lag import Lag
from sestet.training.collecting.ownership import Claim
from sestet.training.compiling.compilation import (
    Mode,
    flat_function,
    learning_mode,
    loop_mode,
)
from sestet.training.distribution import workers
from sestet.training.loop.base import EnvironmentStoppedError, Runner
from sestet.training.loop.info_totals import InfoSums
from sestet.training.loop.learning import Learning, idle_rollouts
from sestet.utils import seeds
from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics


class RolloutRunner(Runner):
    """Runs iterations of one rollout and the learning that follows it.

    Any number of iterations runs in one call, with in-graph and Python environments
    alike. Where XLA cannot compile the learning, or with `overlap`, an iteration is one
    call to collect and one to learn. Either way, nothing is learned from an invalid
    rollout.
    """

    most_metrics = loops.MOST_METRICS

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        seed: seeds.Seed,
        mode: Mode,
        bonus: Bonus | None = None,
        overlap: bool = False,
        demonstrations: LoggedData | None = None,
        request: DataRequest | None = None,
    ) -> None:
        """`request` replaces the agent's, if it does not get the rollouts directly."""
        request = self._request = request or agent.data_request
        super().__init__(
            agent, request.rollout_length * env.num_envs * agent.reducer.workers
        )
        self.warmup = idle_rollouts(request, env.num_envs) * self.stride
        self._env, self._claim, self._was_stopped = env, Claim(env), False
        self._infos = InfoSums(env, agent.reducer)
        self._collect_seed, learn_seed = seeds.split_seed(seed)
        self._pending: concurrent.futures.Future | None = None

        hindsight = request.replay and request.replay.hindsight
        # Learning can overlap with a Python environment's steps, unless `Hindsight`
        # calls that environment.
        may_overlap = not (
            env.backend == "graph"
            or mode is Mode.EAGER
            or replicas.is_mirror(agent.steps)
            or (hindsight and hindsight.compute_reward is None)
        )
        # An update that is split into `halves` gives the same results either way, so it
        # always overlaps.
        overlap = may_overlap and (overlap or bool(request.halves))
        self._lag = Lag(agent) if overlap and not request.halves else None
        self._collector = Collector(
            self._behaviour(), env, request.rollout_length, loop_mode(mode, agent)
        )
        shown = None
        if demonstrations is not None and not request.one_pass:
            shown = Demonstrations(agent, demonstrations, self._collector.env)
        self._learning = self._make_learning(learn_seed, bonus, shown)
        self.state = {
            "collector": self._collector.variables,
            "learning": self._learning,
            **(shown.state if shown else {}),
        }

        learn_mode = learning_mode(mode, agent)
        compiles = learn_mode is Mode.XLA and self._learning.compiles
        # A loop keeps only the scalar metrics.
        self.is_one_call = compiles and not (request.histograms or overlap)
        if self.is_one_call:
            count = tf.TensorSpec([], tf.int32)
            self._loop = self._collector.traced(self._iterate, [count])
            return
        self._collect = self._collector.traced(
            lambda: tf.nest.flatten(self._checked_rollout())
        )
        # Set if learning runs on its own thread. It refreshes the weights used to act.
        self._publish: Callable[[], Any] | None = None
        update: Callable[..., UpdateResult] = agent.update
        if self._lag:
            self._publish = flat_function(self._lag.catch_up, [], mode)
        elif overlap and request.halves:
            publish, update = request.halves
            traced = tf.function(publish, autograph=False)
            self._publish = traced.get_concrete_function()
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._learn = self._trace_learning(update, learn_mode)

    def _make_learning(
        self, seed: seeds.Seed, bonus: Bonus | None, shown: Demonstrations | None
    ) -> Learning:
        return Learning(self._agent, self._collector.env, seed, bonus, shown)

    def _behaviour(self) -> Behaviour:
        agent = self._agent
        acting = agent.reset_state, agent.act
        if self._lag:
            acting = self._lag.on_copies(acting[0]), self._lag.on_copies(acting[1])
        request = agent.data_request
        return Behaviour(
            agent.initial_state, *acting, request.extras_spec, request.signals
        )

    def _trace_learning(
        self, update: Callable[..., UpdateResult], mode: Mode
    ) -> Callable[..., Any]:
        if mode is Mode.XLA and not self._learning.compiles:
            # Sampling calls Python, so it needs a plain graph. Compile just the update.
            update = tf.function(update, jit_compile=True, autograph=False)
            mode = Mode.GRAPH

        def learn(*leaves: tf.Tensor) -> list[tf.Tensor]:
            batch, states = self._collector.pack(leaves)
            return self._flatten(self._learning.learn(batch, states, update))

        traced = flat_function(learn, self._collector.leaf_specs, mode)
        host = self._collector.host
        if host and host.judges_goals:
            return functools.partial(host.run, traced)
        return traced

    def describe(self) -> list[str]:
        agent, env = type(self._agent).__name__, self._env
        return [f"{agent} on {env.num_envs} x {env.name}", f"{env.backend} backend"]

    def _checked_rollout(self) -> tuple[Any, ...]:
        """Whether the next rollout is valid, its transitions and its policy states."""
        batch, states, is_complete = self._collector.collect()
        return self._learning.accepts(batch) & is_complete, batch, states

    def _iterate(self, count: tf.Tensor) -> list[tf.Tensor]:
        """Runs up to `count` iterations. Returns the number completed, then metrics."""
        reducer, learn = self._agent.reducer, self._learning.learn
        if self._collector.mode is Mode.GRAPH:  # XLA cannot call the environment.
            learn = tf.function(learn, jit_compile=True, autograph=False)

        def iteration(i: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
            sound, *rollout = self._checked_rollout()
            if reducer.workers > 1:  # All must leave the loop in the same iteration.
                sound = tf.equal(reducer.mean(tf.cast(~sound, tf.float32)), 0.0)
            # A loop of one pass or none: unlike tf.cond, it updates variables in place.
            learned = loops.accumulate(
                lambda *_: ((), learn(*rollout)),
                tf.cast(sound, tf.int32),
                most_metrics=self.most_metrics,
            )
            return ~sound, learned.sums

        stopped = tf.constant(False)
        result = loops.accumulate(
            iteration, count, stopped, tf.identity, self.most_metrics
        )
        completed = result.count - tf.cast(result.carry, tf.int32)
        return [completed, *self._flatten(result.sums)]

    def start(self, restored: bool) -> None:
        self._infos.clear()
        if not (restored and self._env.backend == "graph"):
            self._start_episodes(drop=restored)
        if self._lag:
            self._lag.catch_up()

    def _start_episodes(self, drop: bool) -> None:
        """Resets the environments. With `drop`, forgets the unfinished episodes."""
        self.settle()
        self._claim.take()
        self._was_stopped = True  # In case the reset fails.
        rollouts = int(self._learning.iterations.numpy())
        length = self._request.rollout_length
        if constraint := self._request.constraint:
            constraint.drop_episodes()
        if drop:
            self._learning.drop_episodes()
        self._collector.start(self._collect_seed, rollouts * length)
        self._was_stopped = False
        self._env.take_info_totals()  # Discard totals from steps that others took.

    def advance(self, count: int) -> None:
        self._collector.require_unchanged()
        if self._was_stopped or self._claim.is_lost:
            try:
                self._start_episodes(drop=True)
            except (SestetError, Interrupted) as error:
                # The other workers are already in their loops.
                if self._agent.reducer.workers > 1:
                    raise
                raise EnvironmentStoppedError(0, error) from None
        with sampled_discounts(self._env):
            if self.is_one_call:
                completed, *metrics = self._loop(np.int32(count))
                self._record(metrics)
            else:
                completed = self._iterate_in_turns(count)
        self._infos.collect()
        host = self._collector.host
        if int(completed) < count or (host and host.error):
            raise EnvironmentStoppedError(int(completed), self._wind_up())
        if self._agent.reducer.workers > 1:
            self.settle()  # The caller's all-reduces must not race with the thread's.
        if not self._pending:
            self._check()

    def _iterate_in_turns(self, count: int) -> int:
        """`_iterate`, as separate calls. Returns how many were completed."""
        host = self._collector.host
        for completed in range(count):
            # The last update's call of the environment's compute_reward may have
            # failed.
            failed = completed and host and host.error
            sound, *leaves = [False] if failed else self._collect()
            self.settle()
            if not workers.gather(self._agent.reducer, [bool(sound)]).all():
                return completed
            if self._publish:
                self._publish()
                self._pending = self._thread.submit(self._learn, *leaves)
            else:
                self._record(self._learn(*leaves))
        return count

    def _wind_up(self) -> BaseException:
        """After an early stop, makes the state safe to save. Returns the cause."""
        host, complaint = self._collector.host, self._learning.take_complaint()
        cause = host.error if host else None
        if cause and not isinstance(cause, Exception | Interrupted):
            raise cause  # Such as a second Ctrl-C, which does not wait for a save.
        self.settle()
        self.health.check()  # A diverged agent may be why the environment failed.
        self._was_stopped = True
        if not host:  # An in-graph environment's state is saved, and may hold a NaN.
            self._start_episodes(drop=True)
        if cause is None and complaint:
            return SestetError(f"{self._env.name}: {complaint}.")
        return cause or Interrupted()  # No local cause: another worker stopped.

    def take_line(self) -> dict[str, float]:
        totals, infos = self._take_totals(), self._infos.take()
        # Prefer the true episode statistics in `info`, which exist where the agent sees
        # altered done flags or rewards.
        if "episode_return" in infos:
            totals["returns"], totals["episodes"] = infos.pop("episode_return")
            totals["lengths"], _ = infos.pop("episode_length")
        means = {name: total / n for name, (total, n) in infos.items() if n}
        return self._summarize(totals) | means

    def caveat(self, step: int) -> str | None:
        if step > self.warmup:
            return None
        return (
            f"The agent has learnt nothing: the run ended at step {step:,}, and its "
            f"updates begin after step {self.warmup:,}. Train for longer, or lower "
            "ReplaySettings.warmup_steps."
        )

    def settle(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            self._record(pending.result())
            self._check()

    def _check(self) -> None:
        self.health.check()
        self._learning.check_replay()
