"""A scale-free Lagrange multiplier under PID control (Stooke et al., 2020)."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.blocks import reducer_slot
from sestet.utils import settings, signals
from sestet.utils.errors import SestetError
from sestet.utils.transition import Transition
from sestet.utils.variables import modules

_PROPORTIONAL, _INTEGRAL, _DERIVATIVE = 1.5, 0.3, 0.5
# The controller aims at this fraction of the limit. A policy that hovered at the limit
# itself would exceed it half of the time.
_AIM = 0.98
# The number of periods in which an episode's weight decays by a factor of e.
_MEMORY = 0.5
_MOST_ERROR = 4.0
_MOST_PERIODS_AT_ONCE = 2.0
_MOST_CONTROL = math.log1p(100.0)
_MOST_FOLLOWED = 1024


def _zeros(*shape: int) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, tf.float64), trainable=False)


class CostLimit(modules.HasReferences, tf.Module):
    """The Lagrange multiplier that keeps the signal "cost" within an episode limit.

    `observe` measures the mean undiscounted cost of recent episodes. From its excess
    as a share of the limit, a PID controller sets log(1 + multiplier). The controller
    counts time in environment steps, so the length of a rollout does not matter.

    Args:
        agent: Gives its reducer.
        limit: The limit on the mean cost of an episode.
        period: About how many environment steps the policy takes to follow the
            multiplier. It is stretched to an episode of each environment, and to half
            a rollout.
        per_worker: Whether `period` counts the steps of one worker, and not of all.

    Attributes:
        limit: As given.
        is_watched: Whether anything calls `observe`.
    """

    # The limit as a variable, so that a traced loop sees changes. It is in a slot to
    # keep it out of checkpoints.
    __slots__ = ("_limit",)

    def __init__(
        self, agent: Any, limit: float, period: float, per_worker: bool = False
    ) -> None:
        super().__init__()
        settings.require(settings.NonNegative, limit=limit)
        settings.require(settings.Positive, period=period)
        self.limit, self._period, self._per_worker = limit, period, per_worker
        self._limit = tf.Variable(float(limit), trainable=False, dtype=tf.float64)
        self._workers, self._owner = reducer_slot.slot_of(agent), type(agent).__name__
        self.is_watched = self._is_applied = False
        # The cost and length so far of each tracked environment's current episode.
        self._running = _zeros(_MOST_FOLLOWED, 2)
        # The cost, length and number of recent episodes, as exponentially decayed sums.
        self._recent = _zeros(3)
        self._costliest = _zeros()
        self._error, self._slow_error, self._integral = _zeros(), _zeros(), _zeros()
        # Since the last `advance`: the error's integral, and the periods that passed.
        self._unused = _zeros(2)

    @staticmethod
    def change(constraint: "CostLimit | None", limit: float | None) -> None:
        """Applies a `cost_limit` that was assigned to an agent after it was built."""
        if (constraint is None) != (limit is None):
            raise SestetError(
                "A cost_limit needs a critic of its own, so it cannot be added or "
                "removed later. Build a new agent, and warm start it."
            )
        if constraint is not None and limit is not None:
            settings.require(settings.NonNegative, cost_limit=limit)
            constraint.limit = limit
            constraint._limit.assign(float(limit))

    def observe(self, batch: Transition) -> None:
        """Measures a fresh rollout; give each once, in order, as a `Replay` does."""
        self.is_watched = True
        cost = signals.selected(batch.signals, [signals.COST], "batch")[signals.COST]
        rows = tf.stack([tf.cast(x, tf.float64) for x in (cost, batch.done)])
        rows = tf.transpose(self._workers.reducer.join(tf.transpose(rows)))
        length, width = rows.shape[1:]
        cost, done = tf.unstack(rows[..., :: math.ceil(width / _MOST_FOLLOWED)])
        ended = self._finish(cost, tf.round(done))
        costliest = tf.maximum(self._costliest, tf.reduce_max(ended[..., 0]))
        self._costliest.assign(costliest)

        known = self._recent + tf.reduce_sum(ended, [0, 1])
        mean_length = tf.maximum(tf.math.divide_no_nan(known[1], known[2]), 1.0)
        shares = self._workers.reducer.workers if self._per_worker else 1
        least = max(self._period * shares, length * width / _MOST_PERIODS_AT_ONCE)
        period = tf.maximum(mean_length * width, least)
        # The decayed sums after each time step. An episode's weight decays with its age
        # in environment steps.
        ages = np.arange(1.0, length + 1)[:, None] * width / (_MEMORY * period)
        new = tf.cumsum(tf.reduce_sum(ended, 1) * tf.exp(ages))
        recent = (self._recent + new) * tf.exp(-ages)
        self._recent.assign(recent[-1])

        # The costliest episode sets a minimum scale, so that a rare, costly episode is
        # not cut off by the clipping of the error.
        episodes = _MEMORY * period / mean_length * cost.shape[1] / width
        scale = tf.maximum(costliest / (_MOST_ERROR * episodes), self._limit)
        excess = recent[:, 0] - _AIM * self._limit * recent[:, 2]
        errors = tf.math.divide_no_nan(excess, scale * recent[:, 2])
        errors = tf.clip_by_value(errors, -1.0, _MOST_ERROR)
        self._error.assign(errors[-1])
        self._unused.assign_add(
            tf.stack([tf.reduce_sum(errors), length]) * width / period
        )

    def _finish(self, cost: tf.Tensor, done: tf.Tensor) -> tf.Tensor:
        """[T, B, 3]: an episode's (cost, length, 1) at its last step; else zeros."""
        length, width = done.shape
        ends, columns = tf.cast(done, tf.int32), tf.range(width)
        episodes = tf.cumsum(ends, exclusive=True) * width + columns
        amounts = tf.stack([cost, tf.ones_like(cost)], -1)
        sums = tf.math.unsorted_segment_sum(amounts, episodes, (length + 1) * width)
        sums += tf.pad(self._running[:width], [[0, length * width], [0, 0]])
        running = tf.gather(sums, tf.reduce_sum(ends, 0) * width + columns)
        self._running.assign(tf.pad(running, [[0, _MOST_FOLLOWED - width], [0, 0]]))
        sums = tf.concat([tf.gather(sums, episodes), amounts[..., 1:]], -1)
        return sums * done[..., None]

    def drop_episodes(self) -> None:
        """Forgets the episodes in progress, when the environments have been reset."""
        self._running.assign(tf.zeros_like(self._running))

    def advance(self) -> tf.Tensor:
        """In an update: steps the controller to the present; returns `multiplier`."""
        if not self.is_watched:
            raise SestetError(
                f"{self._owner}.cost_limit needs the costs of whole, fresh episodes. "
                "Store them in a training.Replay.for_agent, or give each rollout to "
                "agent.data_request.constraint.observe."
            )
        self._is_applied = True
        area, elapsed = tf.unstack(self._unused.read_value())
        self._unused.assign(tf.zeros_like(self._unused))
        error = tf.math.divide_no_nan(area, elapsed)
        # Cap the elapsed time: the policy cannot respond during a warm-up, however
        # long.
        elapsed = tf.minimum(elapsed, _MOST_PERIODS_AT_ONCE)
        integral = self._integral + _INTEGRAL * error * elapsed
        self._integral.assign(tf.clip_by_value(integral, 0.0, _MOST_CONTROL))
        self._slow_error.assign_add(
            (self._slow_error - error) * tf.math.expm1(-elapsed / 2)
        )
        return self.multiplier()

    def multiplier(self) -> tf.Tensor:
        """The Lagrange multiplier: the cost's weight beside an equally large reward."""
        # The error is capped at 1 here. Only the integral term must be linear in the
        # cost for the mean cost to settle at the limit.
        now, before = (tf.minimum(x, 1.0) for x in (self._error, self._slow_error))
        rise = tf.nn.relu(now - before)
        control = _PROPORTIONAL * now + self._integral + _DERIVATIVE * rise
        control = tf.clip_by_value(control, 0.0, _MOST_CONTROL)
        return tf.cast(tf.math.expm1(control), tf.float32)

    def require_applied(self) -> None:
        """After an update: raises an error if it has not called `advance`."""
        if not self._is_applied:
            raise SestetError(
                f"{self._owner} would ignore its cost_limit, since it replaces the "
                "method that applies the limit: PPO's advantages, or SAC's actor_loss. "
                "Call the inherited method from your override."
            )
