"""Which trainer or evaluation last reset each Python environment."""

import weakref

from sestet.envs.base import Environment

_holders: weakref.WeakKeyDictionary[Environment, object] = weakref.WeakKeyDictionary()


class Claim:
    """Ownership of an environment's episodes, until something else resets it."""

    def __init__(self, env: Environment) -> None:
        self._env, self._token = env, object()

    def take(self) -> None:
        """Takes ownership. Call it whenever the environment is reset."""
        if self._env.backend != "graph":
            for other in list(_holders):
                if other.shares_episodes_with(self._env):
                    del _holders[other]
            _holders[self._env] = self._token

    @property
    def is_lost(self) -> bool:
        """Whether something else has reset the environment since `take`."""
        return (
            self._env.backend != "graph" and _holders.get(self._env) is not self._token
        )
