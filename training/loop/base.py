"""The interface through which a trainer runs iterations of learning."""

import abc
import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.distribution import workers
from sestet.training.loop import learning
from sestet.training.loop.health import Health
from sestet.utils.tracing.loops import Metrics


class EnvironmentStoppedError(Exception):
    """`advance` ended early, with the agent and the replay buffer in a sound state.

    Attributes:
        iterations: How many were completed.
        cause: The environment's error, or an `Interrupted`.
    """

    def __init__(self, iterations: int, cause: BaseException) -> None:
        super().__init__(iterations, cause)
        self.iterations, self.cause = iterations, cause


class Runner(abc.ABC):
    """Runs iterations of learning, and adds up their metrics.

    Attributes:
        stride: The steps of one iteration, over all workers.
        warmup: The step after which updates begin.
        last_step: The step at which the data runs out.
        totals: Sums over the iterations that have finished, until `take_line`.
        histograms: The latest of the agent's metrics that are not scalars.
        health: Whether the agent's updates are finite.
        state: The run's variables, other than the agent's.
        is_one_call: Whether `advance` is a single call into TensorFlow.
    """

    warmup: int = 0
    last_step: float = math.inf
    is_one_call: bool = False

    def __init__(self, agent: Agent, stride: int) -> None:
        self._agent, self.stride, self.health = agent, stride, Health(agent)
        self.totals: dict[str, float] = collections.defaultdict(float)
        self.histograms: dict[str, np.ndarray] = {}
        self.state: dict[str, Any] = {}

    @abc.abstractmethod
    def describe(self) -> list[str]:
        """A few phrases that describe the agent and what it learns from."""

    def start(self, restored: bool) -> None:  # noqa: B027
        """Called before the first iteration of a new or a `restored` run."""

    @abc.abstractmethod
    def advance(self, count: int) -> None:
        """Runs `count` iterations. The last one's learning may still be under way."""

    def settle(self) -> None:  # noqa: B027
        """Waits for any learning that is under way."""

    def caveat(self, step: int) -> str | None:
        """A warning for a run that ends at `step`, if it needs one."""
        return None

    def take_line(self) -> dict[str, float]:
        """The log entry since the last call, over all workers. All must call it."""
        return self._summarize(self._take_totals())

    def _summarize(self, totals: dict[str, float]) -> dict[str, float]:
        line = learning.summarize(totals)
        return line | {"skipped_updates": self.health.skipped_updates()}

    def _take_totals(self) -> dict[str, float]:
        names = sorted(self.totals)
        sums = workers.gather(self._agent.reducer, [self.totals[x] for x in names])
        for name in set(names) - {learning.TOTAL_REGRET}:
            del self.totals[name]
        return dict(zip(names, sums.sum(0).tolist(), strict=True))

    def _flatten(self, metrics: Metrics) -> list[tf.Tensor]:
        """One vector of the scalars, then the histograms. `_record` reads them."""
        metrics = {name: tf.cast(value, tf.float64) for name, value in metrics.items()}
        self._scalars = sorted(k for k, v in metrics.items() if v.shape.rank == 0)
        self._others = sorted(metrics.keys() - set(self._scalars))
        return [
            tf.stack([metrics[k] for k in self._scalars]),
            *map(metrics.get, self._others),
        ]

    def _record(self, outputs: Sequence[tf.Tensor]) -> None:
        for name, value in zip(self._scalars, outputs[0].numpy().tolist(), strict=True):
            self.totals[name] += value
        for name, values in zip(self._others, outputs[1:], strict=True):
            self.histograms[name.removeprefix(learning.METRIC)] = values.numpy()
