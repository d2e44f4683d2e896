"""Environments that each run in a process of their own."""

import contextlib
import functools
import multiprocessing
import os
import pathlib
import pickle
import select
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import cloudpickle
import gin

from sestet.envs import limits
from sestet.envs.host import info, members
from sestet.envs.host.arrays import Leaves
from sestet.envs.host.observations import Reading
from sestet.envs.host.serial import SerialEnvironment
from sestet.utils.errors import SestetError

_PROGRAM = pathlib.Path(__file__).with_name("process_main.py")
_SECONDS_TO_CLOSE = 2.0

cloudpickle.register_pickle_by_value(members)


class ProcessError(Exception):
    """Carries another process's traceback, as the cause of the error in this one."""


class _Remote:
    """Stands in for the environment of one process."""

    observation_space: Any
    action_space: Any
    render_mode: str | None
    max_episode_steps: int | None
    gives_discounts: bool
    stack_size: int | None
    judges_goals: bool

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and name != "process":
            raise SestetError(
                f"This only stands for an environment in another process, which would "
                f"not see the change. Use env.set({name!r}, ...) on the batch."
            )
        super().__setattr__(name, value)

    def __init__(self, index: int) -> None:
        self._index = index
        self._waiting = False
        self._connection, theirs = multiprocessing.Pipe()
        # A new interpreter: a fork would inherit the locks of TensorFlow's threads,
        # and multiprocessing's spawn would run the user's script again. Its own
        # session keeps it from the signals that make the trainer save and exit.
        with theirs:
            descriptor = theirs.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", _PROGRAM, str(descriptor), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)

    def send(self, method: str, *arguments: Any) -> None:
        if self._waiting:  # Another process failed before this one's answer was read.
            self._read()
        try:
            self._connection.send_bytes(pickle.dumps((method, arguments)))
        except ConnectionError:
            self._died()
        self._waiting = True

    def receive(self) -> Any:
        result, failure = self._read()
        if failure:
            method, cause, trace = failure
            raise SestetError(
                f"{method} raised {cause} (in the process of environment {self._index})"
            ) from ProcessError(trace)
        return result

    def _read(self) -> tuple[Any, Any]:
        # A dead process's own children may hold its end of the pipe open.
        while not self._poller.poll(200):
            if self.process.poll() is not None:
                self._died()
        self._waiting = False
        try:
            return pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            self._died()

    def _died(self) -> NoReturn:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_CLOSE)
        code = self.process.returncode
        cause = f"exit status {code}"
        if code is not None and code < 0:
            cause = f"signal {-code}, {signal.strsignal(-code)}"
        raise SestetError(
            f"the process of environment {self._index} died ({cause})."
        ) from None

    def reset(self, seed: int | None = None) -> Any:
        self.send("reset", seed)
        return self.receive()

    def step(self, action: Any) -> Any:
        """The answer to the step that has been sent."""
        return self.receive()

    def judge(self, *goals: Any) -> Any:
        self.send("judge", *goals)
        return self.receive()

    def render(self) -> Any:
        self.send("render")
        return self.receive()

    def close(self) -> None:
        self._connection.close()


class SubprocessEnvironment(SerialEnvironment):
    """Sends each action to its process, and then collects the answers in turn."""

    def __init__(
        self,
        name: str,
        factories: Sequence[Callable[[], Any]],
        reading: Reading,
        wrappers: Sequence[members.Wrapper] = (),
    ) -> None:
        if os.name != "posix":
            raise SestetError("subprocess=True needs Linux or macOS.")
        limits.batch_size(len(factories), "subprocess")
        keys = [*reading.info_keys, *info.keys_read(reading.log_keys)]
        makers = [functools.partial(members.make, f, wrappers, name) for f in factories]
        helpers = members.describe, members.GoalJudge, members.reach
        try:
            payloads = [cloudpickle.dumps((maker, *helpers, keys)) for maker in makers]
        except Exception as error:
            raise SestetError(
                f"{name} cannot be sent to another process ({error}). Create what the "
                "environment needs inside its factory."
            ) from error
        remotes: list[_Remote] = []
        self._stop = weakref.finalize(self, _stop, remotes)
        try:
            remotes.extend(_Remote(index) for index in range(len(factories)))
            try:
                for remote, payload in zip(remotes, payloads, strict=True):
                    remote.send("make", sys.path, payload, gin.config_str())
                for remote in remotes:
                    vars(remote).update(pickle.loads(remote.receive()))
            except SestetError as error:
                raise SestetError(f"{name}: {error}") from error.__cause__
            super().__init__(name, remotes, reading)
        except BaseException:
            self._stop()
            raise

    def _step(self, actions: Leaves) -> tuple[Leaves, Leaves, Leaves | None]:
        for remote, action in zip(self.envs, self._action.rows(actions), strict=True):
            remote.send("step", action)
        return super()._step(actions)

    def _ask(self, verb: str, name: str, arguments: Sequence[Any]) -> list[Any]:
        requests = [cloudpickle.dumps((verb, name, *own)) for own in arguments]
        for remote, request in zip(self.envs, requests, strict=True):
            remote.send("reach", request)
        return [pickle.loads(remote.receive()) for remote in self.envs]

    def _goal_judge(self) -> Any:
        return self.envs[0].judge if self.envs[0].judges_goals else None

    def close(self) -> None:
        self._stop()


def _stop(remotes: list[_Remote]) -> None:
    for remote in remotes:
        remote.close()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for remote in remotes:
        try:
            remote.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            remote.process.kill()
            remote.process.wait()
