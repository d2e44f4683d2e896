"""The program that runs one environment for `processes.SubprocessEnvironment`.

It is run by its path and imports nothing of Sestet, so it starts without TensorFlow.
"""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle


def _exit_with(parent: int) -> None:
    """Ends this process once its parent has gone, even in the middle of a step."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


class _Server:
    """The requests that the process answers."""

    info_keys: Sequence[Any] = ()

    def make(self, path: list[str], payload: bytes, bindings: str) -> bytes:
        sys.path[:] = path
        make, describe, judge, self._reach, self.info_keys = pickle.loads(payload)
        if gin := sys.modules.get("gin"):  # The factory's module has imported it.
            gin.parse_config(bindings, skip_unknown=True)
        self.env = make()
        self.judge = judge(self.env)
        return cloudpickle.dumps(describe(self.env))  # A space may hold a lambda.

    def reset(self, seed: int | None) -> Any:
        return self._trimmed(self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._trimmed(self.env.step(action))

    def _trimmed(self, result: Any) -> Any:
        """Drops what nothing reads of the info: it may be large, or not pickle."""
        if isinstance(result, tuple | list) and result and isinstance(result[-1], dict):
            info = result[-1]
            return (*result[:-1], {k: info[k] for k in self.info_keys if k in info})
        return result

    def reach(self, request: bytes) -> bytes:
        return cloudpickle.dumps(self._reach(self.env, *pickle.loads(request)))

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self, "env"):
            self.env.close()


def main(descriptor: int, parent: int) -> None:
    """Answers each (method, arguments) with (result, None) or (None, failure)."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    os.set_inheritable(descriptor, False)
    connection, server = Connection(descriptor), _Server()
    try:
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            try:
                reply = pickle.dumps((getattr(server, method)(*arguments), None))
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                reply = pickle.dumps((None, (method, cause, traceback.format_exc())))
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):
        server.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
