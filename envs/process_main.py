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
from multiprocessing.connection import Connection
from typing import Any


def _exit_with(parent: int) -> None:
    """Ends this process once its parent has gone, even in the middle of a step."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


class _Server:
    """The requests that the process answers."""

    def make(self, path: list[str], factory: bytes, bindings: str) -> tuple[Any, ...]:
        sys.path[:] = path
        make, time_limit = pickle.loads(factory)
        if gin := sys.modules.get("gin"):  # The factory's module has imported it.
            gin.parse_config(bindings, skip_unknown=True)
        env = make()
        if "dm_env" in sys.modules and not hasattr(env, "observation_space"):
            from sestet.envs import dm

            env = dm.DmEnv(env) if dm.is_dm_env(env) else env
        if hasattr(env, "single_action_space") or not hasattr(env, "step"):
            raise TypeError(
                "with subprocess=True a factory must return one gymnasium.Env or "
                f"dm_env.Environment, got {type(env).__name__}."
            )
        self.env = env
        names = ("observation_space", "action_space", "render_mode")
        return (*(getattr(env, name, None) for name in names), time_limit(env))

    def reset(self, seed: int | None) -> Any:
        return _without_info(self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return _without_info(self.env.step(action))

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self, "env"):
            self.env.close()


def _without_info(result: Any) -> Any:
    """Nothing reads the info, and it may be large or impossible to pickle."""
    if isinstance(result, tuple | list) and result and isinstance(result[-1], dict):
        return (*result[:-1], {})
    return result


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
