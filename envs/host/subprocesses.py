"""A batch of environments that is spread over child processes."""

import contextlib
import os
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import gin
import numpy as np

from sestet.envs import limits
from sestet.envs.host import attributes, goal_judge, info, layers, process
from sestet.envs.host.arrays import Leaves
from sestet.envs.host.observations import Reading
from sestet.envs.host.process import EnvironmentProcess
from sestet.envs.host.serial import SerialEnvironment
from sestet.envs.host.step_buffer import StepBuffer
from sestet.utils.errors import SestetError
from sestet.utils.processes.child import usable_cores

for _module in (attributes, goal_judge, layers):
    cloudpickle.register_pickle_by_value(_module)


class _Remote:
    """A proxy for one environment, with the attributes of `layers.describe`."""

    render_mode: str | None
    judges_goals: bool

    def __init__(self, owner: EnvironmentProcess, index: int, steps: list[Any]) -> None:
        self._owner, self._index, self._steps = owner, index, steps

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_":
            raise SestetError(
                "This object is a proxy for an environment in another process, which "
                f"would not see the change. Use env.set({name!r}, ...) on the batch."
            )
        super().__setattr__(name, value)

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._owner.send(method, {self._index: arguments})
        return self._owner.receive()[0]

    def reset(self, seed: int | None = None) -> Any:
        return self._ask("reset", seed)

    def step(self, action: Any) -> Any:
        """The result of the step that the whole batch has just taken."""
        return self._steps[self._index]

    def judge(self, *goals: Any) -> Any:
        return self._ask("judge", *goals)

    def render(self) -> Any:
        return self._ask("render")


class SubprocessEnvironment(SerialEnvironment):
    """Gives each process a share of the environments, which it steps in turn.

    Args:
        name: What errors call the environment.
        makers: For each environment, a function that makes it.
        reading: What to take from their observations and `info`.
        count: The most processes to start; by default, one for each core.

    Attributes:
        processes: The child processes.
    """

    def __init__(
        self,
        name: str,
        makers: Sequence[Callable[[], Any]],
        reading: Reading,
        count: int | None = None,
    ) -> None:
        if os.name != "posix":
            raise SestetError("subprocess=True needs Linux or macOS.")
        size = limits.batch_size(len(makers), "subprocess")
        keys = [*reading.info_keys, *info.keys_read(reading.log_keys + reading.signals)]
        helpers = layers.describe, goal_judge.GoalJudge, attributes.reach
        try:
            payloads = [cloudpickle.dumps((maker, *helpers, keys)) for maker in makers]
        except Exception as error:
            raise SestetError(
                f"{name} cannot be sent to another process ({error}). Create what the "
                "environment needs inside its factory."
            ) from error
        self.processes: list[EnvironmentProcess] = []
        self._stop = weakref.finalize(self, process.stop, self.processes)
        self._steps: list[Any] = []
        self._last_seen: dict[str, list[Any]] = {}
        try:
            for rows in np.array_split(range(size), min(count or usable_cores(), size)):
                self.processes.append(EnvironmentProcess(name, rows.tolist()))
            super().__init__(name, self._make(name, payloads), reading)
        except BaseException:
            self._stop()
            raise
        self.any_thread = self.only_waits = True

    def _make(self, name: str, payloads: Sequence[bytes]) -> list[_Remote]:
        bindings = gin.config_str()
        try:
            answers = self._ask_all("make", [(x, bindings) for x in payloads])
        except SestetError as error:
            raise SestetError(f"{name}: {error}") from error.__cause__
        remotes = [_Remote(x, i, self._steps) for x in self.processes for i in x.rows]
        for remote, answer in zip(remotes, answers, strict=True):
            vars(remote).update(pickle.loads(answer))
        return remotes

    def _ask_all(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Calls a method of every environment, in all processes at once."""
        for each in self.processes:
            each.send(method, {index: arguments[index] for index in each.rows})
        return [result for each in self.processes for result in each.receive()]

    def read_signals(self, names: Sequence[str]) -> None:
        if names:
            self._ask_all("keep", [(info.keys_read(names),)] * self.num_envs)
        super().read_signals(names)

    def _reset_all(self, env_seeds: list[int]) -> Sequence[Any]:
        return self._ask_all("reset", [(seed,) for seed in env_seeds])

    def _step(self, actions: Leaves, out: StepBuffer) -> None:
        rows = self._action.rows(actions)
        self._steps[:] = self._ask_all("step", [(action,) for action in rows])
        super()._step(actions, out)

    def awaited(self, method: str = "step") -> str:
        silent = (x.awaited() for x in self.processes)
        return next(filter(None, silent), super().awaited(method))

    @contextlib.contextmanager
    def abandoning(self) -> Iterator[None]:
        for each in self.processes:
            each.abandoned = True
        try:
            yield
        finally:
            for each in self.processes:
                each.abandoned = False

    def _ask(self, verb: str, name: str, arguments: Sequence[Any]) -> list[Any]:
        # If a process has hung or died, answer from the last known values, so that the
        # run can still save its parameters.
        if name in self._last_seen and any(x.is_silent() for x in self.processes):
            if verb == "lacks":
                return [None] * self.num_envs
            if verb == "get":
                return self._last_seen[name]
        requests = [(cloudpickle.dumps((verb, name, *own)),) for own in arguments]
        answers = list(map(pickle.loads, self._ask_all("reach", requests)))
        if verb == "get":
            self._last_seen[name] = answers
        elif verb == "set":
            self._last_seen[name] = [value for (value,) in arguments]
        elif verb == "call":
            for changed in {key for _, keys in answers for key in keys}:
                # Only some environments may have it.
                with contextlib.suppress(SestetError):
                    self.reach("get", changed)
        return answers

    def _goal_judge(self) -> Any:
        return self.envs[0].judge if self.envs[0].judges_goals else None

    def close(self) -> None:
        self._stop()
