"""Alternating collection and learning, compiled as far as the two allow."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, UpdateResult
from sestet.envs.base import Environment
from sestet.envs.host.environment import sampled_discounts
from sestet.training.bonuses.base import Bonus
from sestet.training.collecting.collection import Behaviour, Collector, GraphCollector
from sestet.training.collecting.host_collection import HostCollector
from sestet.training.collecting.lag import Lag
from sestet.training.collecting.ownership import Claim
from sestet.training.compiling.compilation import (
    Mode,
    flat_function,
    learning_mode,
    loop_mode,
)
from sestet.training.loop.base import Runner
from sestet.training.loop.info_totals import InfoSums
from sestet.training.loop.learning import Learning, idle_rollouts
from sestet.utils import seeds
from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics


class RolloutRunner(Runner):
    """Runs iterations of one rollout and the learning that follows it.

    With an in-graph environment, any number of iterations is one XLA call. XLA is
    left out where it cannot serve: around an all-reduce, and for loops over
    convolutions. On the host, learning runs beside collection if the update comes in
    two halves, or with `overlap`.
    """

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        seed: seeds.Seed,
        mode: Mode,
        bonus: Bonus | None = None,
        overlap: bool = False,
    ) -> None:
        request, in_graph = agent.data_request, env.backend == "graph"
        super().__init__(
            agent, request.rollout_length * env.num_envs * agent.reducer.workers
        )
        self.warmup = idle_rollouts(request, env.num_envs) * self.stride
        self._env, self._claim = env, Claim(env)
        self._infos = InfoSums(env, agent.reducer)
        self._collect_seed, learn_seed = seeds.split_seed(seed)
        self._pending: concurrent.futures.Future | None = None

        learn_mode = learning_mode(mode, agent)
        behaviour = Behaviour(
            agent.initial_state, agent.reset_state, agent.act, request.extras_spec
        )
        self._learning = Learning(agent, env, learn_seed, bonus)
        # A replay that does not compile calls the environment, which is then busy.
        beside = self._learning.compiles and not (
            in_graph or mode is Mode.EAGER or replicas.is_mirror(agent.steps)
        )
        self._lag = Lag(agent) if beside and overlap and not request.halves else None
        self._collector: Collector = (
            GraphCollector(behaviour, env, request.rollout_length, mode)
            if in_graph
            else HostCollector(behaviour, env, request.rollout_length, mode, self._lag)
        )
        self.state = {
            "collector": self._collector.variables,
            "learning": self._learning,
        }

        self._fused = self._publish = None
        # A loop keeps only the scalar metrics.
        if in_graph and learn_mode is Mode.XLA and not request.histograms:
            self._fused = flat_function(
                self._iterate, [tf.TensorSpec([], tf.int32)], mode
            )
            self.is_one_call = True
            return
        self._collect = self._collector.collect
        update: Callable[..., UpdateResult] = agent.update
        if in_graph:
            self._collect = flat_function(
                self._collector.collect, [], loop_mode(mode, agent)
            )
        elif self._lag:
            self._publish = flat_function(self._lag.catch_up, [], mode)
        elif beside and request.halves:
            publish, update = request.halves
            self._publish = tf.function(
                publish, autograph=False
            ).get_concrete_function()
        if self._publish:
            self._thread = concurrent.futures.ThreadPoolExecutor(1)

        if learn_mode is Mode.XLA and not self._learning.compiles:
            # The replay calls into Python, so each update is an XLA call of its own.
            update = tf.function(update, jit_compile=True, autograph=False)
            learn_mode = Mode.GRAPH

        def learn(*leaves: tf.Tensor) -> list[tf.Tensor]:
            batch, states = self._collector.pack(leaves)
            return self._flatten(self._learning.learn(batch, states, update))

        self._learn = flat_function(
            learn, self._collector.leaf_specs, learn_mode, from_host=not in_graph
        )

    def describe(self) -> list[str]:
        agent, env = type(self._agent).__name__, self._env
        return [f"{agent} on {env.num_envs} x {env.name}", f"{env.backend} backend"]

    def _iterate(self, count: tf.Tensor) -> list[tf.Tensor]:
        def iteration(i: tf.Tensor, carry: Any) -> tuple[Any, Metrics]:
            return carry, self._learning.learn(
                *self._collector.pack(self._collector.collect())
            )

        return self._flatten(loops.accumulate(iteration, count).sums)

    def start(self, restored: bool) -> None:
        self._infos.clear()
        self._start_episodes(restored)
        if self._lag:
            self._lag.catch_up()

    def _start_episodes(self, restored: bool) -> None:
        """Resets the environments, unless a checkpoint has restored them too."""
        self.settle()
        self._claim.take()
        if not (restored and self._env.backend == "graph"):
            rollouts = int(self._learning.iterations.numpy())
            length = self._agent.data_request.rollout_length
            self._collector.start(self._collect_seed, rollouts * length)
            if restored:
                self._learning.drop_episodes()
        self._env.take_info_totals()  # They are of an earlier user.

    def advance(self, count: int) -> None:
        self._collector.require_unchanged()
        if self._claim.is_lost:  # An evaluation has reset the environments.
            self._start_episodes(restored=True)
        if self._fused:
            self._record(self._fused(np.int32(count)))
        else:
            with sampled_discounts(self._env), self._env.plain_errors():
                for _ in range(count):
                    self._collect_and_learn()
        if self._agent.reducer.workers > 1:
            self.settle()  # The caller's all-reduces must not race with the thread's.
        if not self._pending:
            self._check()
        self._infos.collect()

    def take_line(self) -> dict[str, float]:
        totals, infos = self._take_totals(), self._infos.take()
        if "episode_return" in infos:  # The flags also show a task's own discounts.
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

    def _collect_and_learn(self) -> None:
        leaves = self._collect()
        if self._publish:
            self.settle()
            self._publish()
            self._pending = self._thread.submit(self._learn, *leaves)
        else:
            self._record(self._learn(*leaves))

    def settle(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            self._record(pending.result())
            self._check()

    def _check(self) -> None:
        if complaint := self._learning.complaint():
            raise SestetError(f"{self._env.name}: {complaint}.")
        self.health.check()
        self._learning.warn_if_cramped()
