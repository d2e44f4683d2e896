"""Alternating collection and learning, compiled as far as the two allow."""

import collections
import concurrent.futures
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, UpdateResult
from sestet.envs.base import Environment
from sestet.envs.host import sampled_discounts
from sestet.training.bonuses.base import Bonus
from sestet.training.collecting.collection import Behaviour, Collector, GraphCollector
from sestet.training.collecting.host_collection import HostCollector
from sestet.training.loop.compilation import Mode, flat_function, loop_mode, without_xla
from sestet.training.loop.health import Health
from sestet.training.loop.learning import METRIC, Learning
from sestet.utils import loops, seeds
from sestet.utils.errors import SestetError
from sestet.utils.loops import Metrics


class Runner:
    """Runs iterations of one rollout and the learning that follows it.

    With an in-graph environment, any number of iterations is one XLA call. XLA is
    left out where it cannot serve: around an all-reduce, and for loops over
    convolutions. On the host, an update in two halves runs beside collection.

    Attributes:
        totals: Sums over the iterations that have finished, until cleared.
        histograms: The latest of the agent's metrics that are not scalars.
        health: Whether the agent's updates are finite.
        state: All variables of the run but the agent's.
    """

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        seed: seeds.Seed,
        mode: Mode,
        bonus: Bonus | None = None,
        share_frames: bool = True,
    ) -> None:
        self._agent, self._env = agent, env
        self._collect_seed, learn_seed = seeds.split_seed(seed)
        self.health = Health(agent)
        self.totals: dict[str, float] = collections.defaultdict(float)
        self.histograms: dict[str, np.ndarray] = {}
        self._pending: concurrent.futures.Future | None = None

        request, in_graph = agent.data_request, env.backend == "graph"
        graph_mode = loop_mode(mode, agent)
        learn_mode = without_xla(mode) if agent.reducer.workers > 1 else graph_mode
        behaviour = Behaviour(
            agent.initial_state, agent.reset_state, agent.act, request.extras_spec
        )
        self._learning = Learning(agent, env, learn_seed, bonus, share_frames)
        self._collector: Collector = (
            GraphCollector(behaviour, env, request.rollout_length)
            if in_graph
            else HostCollector(behaviour, env, request.rollout_length, mode)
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
            return
        self._collect = self._collector.collect
        update: Callable[..., UpdateResult] = agent.update
        if in_graph:
            self._collect = flat_function(self._collector.collect, [], graph_mode)
        elif request.halves and mode is not Mode.EAGER:
            publish, update = request.halves
            self._publish = tf.function(
                publish, autograph=False
            ).get_concrete_function()
            self._thread = concurrent.futures.ThreadPoolExecutor(1)

        if learn_mode is Mode.XLA and not self._learning.compiles:
            # The replay calls into Python, so each update is an XLA call of its own.
            update = tf.function(update, jit_compile=True, autograph=False)
            learn_mode = Mode.GRAPH

        def learn(*leaves: tf.Tensor) -> list[tf.Tensor]:
            batch, states = self._collector.pack(leaves)
            return self._flatten(self._learning.learn(batch, states, update))

        self._learn = flat_function(learn, self._collector.leaf_specs, learn_mode)

    @property
    def is_one_call(self) -> bool:
        """Whether `advance` is a single XLA call."""
        return self._fused is not None

    def _flatten(self, metrics: Metrics) -> list[tf.Tensor]:
        """One vector of the scalars, then the histograms; notes their names."""
        metrics = {name: tf.cast(value, tf.float64) for name, value in metrics.items()}
        self._scalars = sorted(k for k, v in metrics.items() if v.shape.rank == 0)
        self._others = sorted(metrics.keys() - set(self._scalars))
        return [
            tf.stack([metrics[k] for k in self._scalars]),
            *map(metrics.get, self._others),
        ]

    def _iterate(self, count: tf.Tensor) -> list[tf.Tensor]:
        def iteration(i: tf.Tensor, carry: Any) -> tuple[Any, Metrics]:
            return carry, self._learning.learn(
                *self._collector.pack(self._collector.collect())
            )

        return self._flatten(loops.accumulate(iteration, count).sums)

    def _record(self, outputs: Sequence[tf.Tensor]) -> None:
        for name, value in zip(self._scalars, outputs[0].numpy().tolist(), strict=True):
            self.totals[name] += value
        for name, values in zip(self._others, outputs[1:], strict=True):
            self.histograms[name.removeprefix(METRIC)] = values.numpy()

    def start(self, restored: bool) -> None:
        """Resets the environments, unless a checkpoint has restored them too."""
        if not (restored and self._env.backend == "graph"):
            rollouts = int(self._learning.iterations.numpy())
            length = self._agent.data_request.rollout_length
            self._collector.start(self._collect_seed, rollouts * length)
            if restored:
                self._learning.drop_episodes()

    def advance(self, count: int) -> None:
        """Runs `count` iterations. The last one's learning may still be under way."""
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

    def _collect_and_learn(self) -> None:
        leaves = self._collect()
        if self._publish:
            self.settle()
            self._publish()
            self._pending = self._thread.submit(self._learn, *leaves)
        else:
            self._record(self._learn(*leaves))

    def settle(self) -> None:
        """Waits for any learning that is under way."""
        pending, self._pending = self._pending, None
        if pending:
            self._record(pending.result())
            self._check()

    def _check(self) -> None:
        if complaint := self._learning.complaint():
            raise SestetError(f"{self._env.name}: {complaint}.")
        self.health.check()
        self._learning.warn_if_cramped()
