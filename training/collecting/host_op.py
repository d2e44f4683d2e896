"""A Python environment as an op of the loop that acts and learns."""

import concurrent.futures
import functools
import math
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment, TimeStep
from sestet.envs.host import interrupts
from sestet.envs.host.arrays import Leaves
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.step_buffer import assign
from sestet.training.compiling.compilation import Mode
from sestet.utils import goals, specs
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.tracing import host_call

_FLAG = tf.TensorSpec([], tf.bool)
# A step that takes longer than this runs on the caller's thread, where a signal can
# interrupt it. The hand-over is then a negligible part of its time.
_SECONDS_OF_A_QUICK_STEP = 0.01

_Work = Callable[[Leaves, Leaves], None]


class HostOp(Environment):
    """Wraps a Python environment, for graphs that are called through `run`.

    An exception would stop a compiled loop with its variables half updated. A step that
    fails therefore stores its error, and returns False as the environment's state. The
    loop must then end without learning from that rollout.

    Attributes:
        compiles: Whether XLA can compile its calls. If not, they need a plain graph.
        judges_goals: Whether a replay buffer calls it too, for `Hindsight`.
        error: What stopped the last `run`, if anything did.
        successes: If this is a list, each step appends the environments' `is_success`.
    """

    def __init__(self, env: HostEnvironment, mode: Mode) -> None:
        self._env, self._eager = env, mode is Mode.EAGER
        self.name, self.backend, self.num_envs = env.name, env.backend, env.num_envs
        self.observation_spec, self.action_spec = env.step_specs
        self._channel = host_call.Channel(None if mode is Mode.XLA else False)
        self.compiles, self.judges_goals = self._channel.compiles, False
        self.error: BaseException | None = None
        self.successes: list[np.ndarray] | None = None
        self._helpers = concurrent.futures.ThreadPoolExecutor(2, "sestet-loop")
        # Work handed to the caller's thread, and the callback to run after it.
        self._request: tuple[Callable[[], None], Callable[[], Any]] | None = None
        self._wakeups: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._has_helper = False  # Whether the current `run` uses a helper thread.
        self._began: float | None = None  # When the work in progress started.
        self._last_seconds = math.inf

    def reset(self, seed: Seed) -> tuple[tf.Tensor, Nest]:
        return tf.constant(True), self._env.reset(seed)[1]

    def step(self, state: Nest, action: Nest, seed: Seed) -> tuple[tf.Tensor, TimeStep]:
        action = specs.conform(action, self.action_spec, 1, f"{self.name}: action")
        batch = tf.nest.flatten(specs.tensor_specs(self.action_spec, self.num_envs))
        leaves = list(
            map(tf.ensure_shape, tf.nest.flatten(action), (x.shape for x in batch))
        )
        buffer = self._env.step_buffer
        *vectors, succeeded = self._channel.call(
            functools.partial(self._dispatch, self._try_step),
            [*leaves, self._env.holds_actions(leaves)],
            [*buffer.specs, _FLAG],
        )
        return succeeded, self._env.as_time_step(buffer.unpack(vectors))

    def _try_step(self, inputs: Leaves, outputs: Leaves) -> None:
        outputs[-1][...] = self._attempt(self._step, inputs, outputs)

    def _step(self, inputs: Leaves, outputs: Leaves) -> None:
        buffer = self._env.step_buffer
        self._env.step_in_place(inputs[:-1], checked=bool(inputs[-1]))
        assign(outputs[:-1], buffer.vectors)
        if self.successes is not None:
            self.successes.append(buffer.success.copy())

    def goal_rules(self) -> goals.GoalRules | None:
        def outcome(*both: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = both[0].shape[:1]
            results = [tf.TensorSpec(rows), tf.TensorSpec(rows, tf.bool)]
            judge = functools.partial(self._dispatch, self._try_judge)
            reward, ends = self._channel.call(judge, both, results)
            return reward, ends

        self.judges_goals = self._env.goal_rules() is not None
        return goals.GoalRules(outcome, self.compiles) if self.judges_goals else None

    def _try_judge(self, both: Leaves, outputs: Leaves) -> None:
        if not self._attempt(self._judge, both, outputs):
            # With NaN, the batch keeps its original goals.
            assign(outputs, [np.nan, False])

    def _judge(self, both: Leaves, outputs: Leaves) -> None:
        assign(outputs, self._env.judge_host([x.copy() for x in both]))

    def _dispatch(
        self, work: _Work, inputs: Leaves, outputs: Leaves
    ) -> host_call.Later | None:
        """Does some work on this thread, or hands it to the one that called `run`."""
        is_quick = self._last_seconds < _SECONDS_OF_A_QUICK_STEP
        runs_here = self._env.any_thread and (is_quick or self._env.only_waits)
        if runs_here or not self._has_helper:
            work(inputs, outputs)
            return None

        def hand_over(finish: Callable[[], Any]) -> None:
            self._request = functools.partial(work, inputs, outputs), finish
            self._wakeups.put(None)

        return host_call.Later(hand_over)

    def _attempt(self, work: _Work, inputs: Leaves, outputs: Leaves) -> bool:
        """Runs `work` unless an earlier call failed. Returns whether it succeeded."""
        if self.error is not None:
            return False
        self._began = began = time.monotonic()
        try:
            with interrupts.allowed():
                work(inputs, outputs)
        except BaseException as error:
            self._fail(error)
        self._began, self._last_seconds = None, time.monotonic() - began
        return self.error is None

    def _fail(self, error: BaseException) -> None:
        if self.error is None:
            if isinstance(error, interrupts.Interrupted) and self._began:
                error = interrupts.gave_up(self.name, self._env.awaited())
            self.error = error

    def run(self, function: Callable[..., Any], *inputs: Any) -> Sequence[tf.Tensor]:
        """Calls a function whose graph contains this op. A failure sets `error`.

        XLA may call Python on any of its threads, but a renderer works only on the
        thread that created it. So the function runs on a helper thread, while the
        caller's thread steps the environment and stays free to handle signals.
        """
        self.error = None
        self._has_helper = not (self._eager or tf.config.functions_run_eagerly())
        if not self._has_helper:
            return function(*inputs)
        job = self._helpers.submit(function, *inputs)
        job.add_done_callback(self._wakeups.put)
        if not self._env.only_waits:
            self._helpers.submit(self._watch, job)
        try:
            self._serve(job)
        except BaseException as error:  # From a signal. Let the loop finish cleanly.
            self._fail(error)
            with self._env.abandoning():
                self._serve(job)
        return job.result()

    def _serve(self, job: concurrent.futures.Future) -> None:
        """Does the work that is handed over, until the job is done."""
        while True:
            if request := self._request:
                request[0]()
                self._request = None
                # The loop may continue inside this call.
                interrupts.shielded(request[1])
            elif job.done():
                return
            elif self.error is None:
                with interrupts.allowed():
                    self._wakeups.get()
            else:
                self._wakeups.get()

    def _watch(self, job: concurrent.futures.Future) -> None:
        """Warns when a call of the environment seems to hang."""
        patience, reported = interrupts.SECONDS_BEFORE_WARNING, None
        while not concurrent.futures.wait([job], patience / 4).done:
            began = self._began
            if began and began != reported and time.monotonic() > began + patience:
                reported = began
                interrupts.warn_of_wait(self.name, self._env.awaited())
