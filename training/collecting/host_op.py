"""A Python environment as an op of the loop that acts and learns."""

import concurrent.futures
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
# Beside a longer step, handing it to the caller's thread costs nothing, and there a
# signal can interrupt it.
_SECONDS_OF_A_QUICK_STEP = 0.01

_Work = Callable[[Leaves, Leaves], None]


class HostOp(Environment):
    """Wraps a host environment, for graphs that are called through `run`.

    An exception would stop a compiled loop with its variables half updated. So a step
    that fails only keeps its error, and the state that it returns, a flag, turns false.
    The loop must then end without learning from that rollout.

    Attributes:
        compiles: Whether XLA can compile its calls. If not, they need a plain graph.
        judges_goals: Whether a replay buffer calls it too, for `Hindsight`.
        error: What stopped the last `run`, if anything did.
        successes: If this is a list, each step appends its rows' `is_success`.
    """

    def __init__(self, env: HostEnvironment, mode: Mode) -> None:
        self._env, self._eager = env, mode is Mode.EAGER
        self.name, self.backend, self.num_envs = env.name, env.backend, env.num_envs
        self.observation_spec, self.action_spec = env.observation_spec, env.action_spec
        self._channel = host_call.Channel(None if mode is Mode.XLA else False)
        self.compiles, self.judges_goals = self._channel.compiles, False
        self.error: BaseException | None = None
        self.successes: list[np.ndarray] | None = None
        self._helper = concurrent.futures.ThreadPoolExecutor(1, "sestet-loop")
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._has_helper = False  # Whether the present `run` is on the helper thread.
        self._began: float | None = None  # When the work that is under way began.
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
            self._try_step,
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
            reward, ends = self._channel.call(self._try_judge, both, results)
            return reward, ends

        self.judges_goals = self._env.goal_rules() is not None
        return goals.GoalRules(outcome, self.compiles) if self.judges_goals else None

    def _try_judge(self, both: Leaves, outputs: Leaves) -> None:
        if not self._attempt(self._judge, both, outputs):
            assign(outputs, [np.nan, False])  # The batch then keeps its own goals.

    def _judge(self, both: Leaves, outputs: Leaves) -> None:
        assign(outputs, self._env.judge_host([x.copy() for x in both]))

    def _attempt(self, work: _Work, inputs: Leaves, outputs: Leaves) -> bool:
        """Does some work of the environment's, unless earlier work has failed."""
        if self.error is not None:
            return False
        self._began = began = time.monotonic()
        try:
            if not self._has_helper:
                with interrupts.allowed():
                    work(inputs, outputs)
            elif self._needs_no_handing_over():
                work(inputs, outputs)
            else:
                self._hand_over(work, inputs, outputs)
        except BaseException as error:
            self._fail(error)
        self._began, self._last_seconds = None, time.monotonic() - began
        return self.error is None

    def _needs_no_handing_over(self) -> bool:
        is_quick = self._last_seconds < _SECONDS_OF_A_QUICK_STEP
        return self._env.any_thread and (is_quick or self._env.only_waits)

    def _fail(self, error: BaseException) -> None:
        if self.error is None:
            if isinstance(error, interrupts.Interrupted) and self._began:
                error = interrupts.gave_up(self.name, self._env.awaited())
            self.error = error

    def _hand_over(self, *request: Any) -> None:
        """Has the thread that called `run` do the work, and waits for it."""
        self._requests.put(request)
        try:
            self._answers.get(timeout=interrupts.SECONDS_BEFORE_WARNING)
        except queue.Empty:
            try:
                interrupts.warn_of_wait(self.name, self._env.awaited())
            finally:  # Even if warnings are errors, the buffers are still in use.
                self._answers.get()

    def run(self, function: Callable[..., Any], *inputs: Any) -> Sequence[tf.Tensor]:
        """Calls a function whose graph has this op. `error` then tells of a failure.

        XLA may call Python on any of its threads, but a renderer works only on its
        own. So the function runs on a helper thread, while the caller's thread steps
        the environment and stays free to handle signals.
        """
        self.error = None
        self._has_helper = not (self._eager or tf.config.functions_run_eagerly())
        if not self._has_helper:
            return function(*inputs)
        requests = self._requests = queue.SimpleQueue()
        self._answers = queue.SimpleQueue()
        job = self._helper.submit(function, *inputs)
        job.add_done_callback(lambda _: requests.put(None))
        try:
            with interrupts.allowed():
                self._serve()
        except BaseException as error:
            self._fail(error)
            self._answers.put(False)
            with self._env.abandoning():
                concurrent.futures.wait([job])
        return job.result()

    def _serve(self) -> None:
        """Does the work that is handed over, and watches the rest, until `run` ends."""
        patience, reported = interrupts.SECONDS_BEFORE_WARNING, None
        while True:
            try:
                request = self._requests.get(timeout=patience / 4)
            except queue.Empty:
                began = None if self._env.only_waits else self._began
                if began and began != reported and time.monotonic() > began + patience:
                    reported = began
                    interrupts.warn_of_wait(self.name, self._env.awaited())
                continue
            if request is None:
                return
            work, inputs, outputs = request
            work(inputs, outputs)
            self._answers.put(True)
