"""What runs in each child process of a `SubprocessEnvironment`.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

import pickle
import signal
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle


class _Server:
    """Answers requests. Each names a method and the index of an environment."""

    def __init__(self) -> None:
        self._envs: dict[int, Any] = {}
        self._judges: dict[int, Any] = {}

    def make(self, index: int, payload: bytes, bindings: str) -> bytes:
        make, describe, judge, self._reach, self._info_keys = pickle.loads(payload)
        if gin := sys.modules.get("gin"):  # The factory's module has imported it.
            gin.parse_config(bindings, skip_unknown=True)
        env = self._envs[index] = make()
        self._judges[index] = judge(env)
        return cloudpickle.dumps(describe(env))  # A space may hold a lambda.

    def keep(self, index: int, keys: Sequence[str]) -> None:
        """Sends these entries of `info` too."""
        self._info_keys = list(dict.fromkeys([*self._info_keys, *keys]))

    def reset(self, index: int, seed: int | None) -> Any:
        return self._trimmed(self._envs[index].reset(seed=seed))

    def step(self, index: int, action: Any) -> Any:
        return self._trimmed(self._envs[index].step(action))

    def _trimmed(self, result: Any) -> Any:
        """Drops the unused entries of `info`, which may be large or not pickle."""
        if isinstance(result, tuple | list) and result and isinstance(result[-1], dict):
            info = result[-1]
            return (*result[:-1], {k: info[k] for k in self._info_keys if k in info})
        return result

    def judge(self, index: int, *goals: Any) -> Any:
        return self._judges[index](*goals)

    def reach(self, index: int, request: bytes) -> bytes:
        return cloudpickle.dumps(self._reach(self._envs[index], *pickle.loads(request)))

    def render(self, index: int) -> Any:
        return self._envs[index].render()

    def answer(self, method: str, index: int, arguments: Sequence[Any]) -> bytes:
        """The pickled (result, None), or (None, failure)."""
        try:
            return pickle.dumps((getattr(self, method)(index, *arguments), None))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            return pickle.dumps((None, (method, cause, traceback.format_exc())))

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


def serve(connection: Connection) -> None:
    """Answers each (method, arguments by index) with a list of answers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    server = _Server()
    try:
        while True:
            method, requests = pickle.loads(connection.recv_bytes())
            # Each answer is pickled at once, as environments may reuse their arrays.
            answers = [server.answer(method, *request) for request in requests.items()]
            connection.send_bytes(pickle.dumps(answers))
    except (EOFError, ConnectionError):
        server.close()
