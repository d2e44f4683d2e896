"""Updates from logged data, in place of rollouts. An iteration is one update."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, UpdateResult
from sestet.blocks.bandits.posterior import REFIT_ROWS
from sestet.data.logged.logged_data import LoggedData
from sestet.envs.base import Environment
from sestet.training.compiling.compilation import Mode, flat_function, learning_mode
from sestet.training.logged import feeds, loading
from sestet.training.loop import learning
from sestet.training.loop.base import Runner
from sestet.utils import nests, seeds, specs
from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import loops
from sestet.utils.tracing.loops import Metrics
from sestet.utils.tracing.runtime_constants import lifted
from sestet.utils.transition import transition_spec

HELD_OUT = "held_out_"

_HELD_OUT_BATCHES = 16
_ROWS_AN_UPDATE = (1024, 16_384)


def for_data(
    agent: Agent,
    data: LoggedData,
    seed: tf.Tensor,
    mode: Mode,
    held_out: float,
    env: Environment | None,
) -> Runner:
    """The runner that suits the agent. `Hindsight` gets its rewards from `env`."""
    request, name = agent.data_request, type(agent).__name__
    if request.replay is None and not request.one_pass:
        raise SestetError(
            f"{name} learns from fresh rollouts, not from stored ones. Use IQL, CQL or "
            "a bandit; or an off-policy agent, such as SAC or DQN."
        )
    why = request.why_not_logged
    if tf.nest.flatten(request.extras_spec):
        why = "it needs the extras of its own actions. Use an agent such as SAC or DQN"
    if request.constraint:
        why = "its cost_limit needs the costs of the episodes that it plays itself"
    if why:
        raise SestetError(f"{name} cannot learn from logged transitions: {why}.")
    if request.needs_rewards:
        loading.require_rewards(data)
    loading.require_signals(data, request.signals)
    loading.require_trainable(data)
    mode = learning_mode(mode, agent)
    if request.replay is None:
        return _OnePass(agent, data, seed, mode)
    return _Replayed(agent, data, seed, mode, held_out, env)


class _FromData(Runner):
    def __init__(self, agent: Agent, data: LoggedData, seed: tf.Tensor) -> None:
        super().__init__(agent, agent.reducer.workers)
        self._data, self._store, self._seed = data, data.contents.store, seed
        self._updates = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.state = {"updates": self._updates}

    def describe(self) -> list[str]:
        return [f"{type(self._agent).__name__} on {self._data.name}"]


class _Replayed(_FromData):
    """Learns from a replay buffer, and measures the losses on held-out episodes."""

    def __init__(
        self,
        agent: Agent,
        data: LoggedData,
        seed: tf.Tensor,
        mode: Mode,
        share: float,
        env: Environment | None,
    ) -> None:
        super().__init__(agent, data, seed)
        settings = agent.data_request.replay
        episodes = feeds.held_out_episodes(self._store, share)
        assert settings is not None
        self._held_out = len(episodes)
        self._feed = feeds.Feed(
            agent, settings, self._store, episodes, feeds.as_numbers(seed), env
        )
        replay = self._feed.replay
        # A replay buffer that never changes is refilled on resume, so it is not saved.
        self._is_saved = bool(self._feed.period or settings.priority_exponent)
        if self._is_saved:
            self.state["replay"] = replay
        else:
            self._feed.fill()
        update: Callable[..., UpdateResult] = agent.update
        if mode is Mode.XLA and not replay.compiles:
            update = tf.function(update, jit_compile=True, autograph=False)
            mode = Mode.GRAPH

        def learn(count: tf.Tensor) -> list[tf.Tensor]:
            first = tf.cast(
                self._updates.assign_add(tf.cast(count, tf.int64)), tf.int32
            )
            done = learning.replay_updates(
                agent, replay, count, lifted(seed, tf.int64), update, first - count
            )
            return self._flatten(learning.totals_of(done.sums, count))

        self._learn = flat_function(learn, [tf.TensorSpec([], tf.int32)], mode)
        self._score: Callable[[], Any] | None = None
        if self._held_out:
            self._prepare_scoring(feeds.only(self._store, episodes), mode, env)

    def _prepare_scoring(self, store: Any, mode: Mode, env: Environment | None) -> None:
        agent, settings = self._agent, self._agent.data_request.replay
        assert settings is not None
        if store.read(0, store.rows).complete.sum() < agent.data_request.window_length:
            return
        settings = dataclasses.replace(settings, priority_exponent=0.0, capacity=2**29)
        feed = feeds.Feed(agent, settings, store, np.zeros(0), (), env)
        feed.fill()

        def losses(number: tf.Tensor, _: Nest) -> tuple[Nest, Metrics]:
            """The losses of an update that is then undone. XLA skips its gradients."""
            sample = feed.replay.sample(seeds.fold_seed(0, number))
            before = [variable.read_value() for variable in agent.variables]
            result = agent.update(sample.batch, sample.state, number, sample.weights)
            for variable, value in zip(agent.variables, before, strict=True):
                variable.assign(value)
            return (), {k: x for k, x in result.metrics.items() if k.endswith("loss")}

        def score() -> list[tf.Tensor]:
            means = loops.accumulate(losses, _HELD_OUT_BATCHES).means()
            self._scored = sorted(means)
            return [tf.stack([means[name] for name in self._scored])]

        self._score = flat_function(score, [], mode)

    def describe(self) -> list[str]:
        parts = super().describe() + ["streamed"] * bool(self._feed.period)
        return parts + [f"{self._held_out:,} episodes held out"] * bool(self._held_out)

    def start(self, restored: bool) -> None:
        if self._is_saved and not restored:
            self._feed.fill()

    def advance(self, count: int) -> None:
        period = self._feed.period
        while count:
            done, now = int(self._updates.numpy()), count
            if period:
                if done and done % period == 0:
                    self._feed.renew(done // period - 1)
                now = min(count, period - done % period)
            self._record(self._learn(np.int32(now)))
            count -= now
        self._feed.replay.check()
        self.health.check()

    def take_line(self) -> dict[str, float]:
        line = super().take_line()
        if self._score:
            values = self._score()[0].numpy().tolist()
            for name, value in zip(self._scored, values, strict=True):
                line[HELD_OUT + name] = float(f"{value:.6g}")
        return line


class _OnePass(_FromData):
    """Gives each row to the agent once, so every loss is measured on unseen rows."""

    def __init__(
        self, agent: Agent, data: LoggedData, seed: tf.Tensor, mode: Mode
    ) -> None:
        super().__init__(agent, data, seed)
        size = int(np.clip(data.rows // 256, *_ROWS_AN_UPDATE))
        # A small table is padded to `REFIT_ROWS`, so that a bandit refits on all of it.
        size = min(size, max(math.ceil(data.rows / self.stride), REFIT_ROWS))
        self._size = size = size + -size % replicas.copies_of(agent.steps)
        self.last_step = math.ceil(data.rows / size / self.stride) * self.stride
        names = data.signal_names
        spec = transition_spec(agent.observation_spec, agent.action_spec, (), names)
        spec = specs.tensor_specs((spec, tf.TensorSpec([])), size)

        def learn(*leaves: tf.Tensor) -> list[tf.Tensor]:
            batch, weights = tf.nest.pack_sequence_as(spec, leaves)
            own_seed = seeds.fold_seed(
                lifted(seed, tf.int64), self._updates.assign_add(1)
            )
            result = agent.update(
                nests.index(batch, None), agent.initial_state(size), own_seed, weights
            )
            metrics = {
                HELD_OUT * name.endswith("loss") + name: value
                for name, value in result.metrics.items()
            }
            return self._flatten(learning.totals_of(metrics, 1))

        self._learn = flat_function(learn, tf.nest.flatten(spec), mode)

    def describe(self) -> list[str]:
        return [*super().describe(), f"one pass of {self._size:,} rows an update"]

    def advance(self, count: int) -> None:
        first, size = int(self._updates.numpy()), self._size
        for update in range(first, first + count):
            start = (update * self.stride + self._agent.reducer.index) * size
            weights = np.float32(start + np.arange(size) < self._store.rows)
            start = min(start, self._store.rows - 1)
            steps = self._store.read(start, start + size).steps
            if (held := len(steps.reward)) < size:
                steps = nests.index(steps, np.arange(size) % held)
            self._record(self._learn(*tf.nest.flatten((steps, weights))))
        self.health.check()

    def caveat(self, step: int) -> str | None:
        if step >= self.last_step:
            return None
        return (
            f"The agent has seen only {step * self._size:,} of the {self._data.rows:,} "
            f"rows. One pass over them takes {self.last_step:,} steps."
        )
