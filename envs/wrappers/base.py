"""The base of wrappers around an in-graph task."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from sestet.envs.graph import GraphEnvironment
from sestet.envs.roster import require_one_player
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.simulator import Simulator

# These take the task's own state or observation, which a wrapper may have changed.
_NOT_FORWARDED = ("env", "compute_regret", "redraw", "symmetries")


class GraphWrapper(GraphEnvironment):
    """The base class of in-graph wrappers; by itself, it changes nothing.

    A subclass overrides `initial`, `observe` or `transition`, and calls the wrapped
    task's methods through `super()`, whose `transition` always returns four values, the
    last being the signals. `get`, `set` and `call` reach the outermost layer that has
    the attribute.

    Attributes:
        env: The wrapped task.
    """

    wraps_a_task = True

    def __init__(self, env: GraphEnvironment) -> None:
        own = type(self).__name__
        if not isinstance(env, GraphEnvironment):
            raise SestetError(
                f"{own} wraps an in-graph task; got {type(env).__name__}. In "
                f'envs.load(wrappers=...), give the class or "{own}(...)" as text.'
            )
        self.env, self.name = env, f"{own}({env.name})"
        require_one_player(env, own)
        if type(env).step is not GraphEnvironment.step:
            raise SestetError(
                f"{own} calls only the `transition` of {env.name}, which has a `step` "
                "of its own. Move the rules there."
            )
        super().__init__(env.num_envs, env.max_episode_steps)
        self.observation_spec, self.action_spec = env.observation_spec, env.action_spec
        if env.hides_information or hasattr(env, "redraw"):
            self.hides_information = True
        self.options = dict(env.options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _NOT_FORWARDED or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        return getattr(self.env, name)

    def initial(self, seed: Seed) -> Nest:
        return self.env._initial(seed)

    def observe(self, state: Nest) -> Nest:
        return self.env._observe(state)

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        return self.env._transition(state, action, seed)

    def render(self, state: Nest) -> np.ndarray:
        return self.env.render(state)

    def read_signals(self, names: Sequence[str]) -> None:
        self.env.read_signals([x for x in names if x not in self.signal_names])

    def made_of(self) -> list[Any]:
        return [*super().made_of(), *self.env.made_of()]

    @property
    def changed_parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.env.changed_parameters

    def note_changed(self, *names: str) -> None:
        self.env.note_changed(*names)

    def _has(self, name: str) -> bool:
        return inspect.getattr_static(self, str(name), self) is not self

    def get(self, name: str) -> Any:
        return super().get(name) if self._has(name) else self.env.get(name)

    def set(self, name: str, value: Any) -> None:
        (super().set if self._has(name) else self.env.set)(name, value)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        call = super().call if self._has(name) else self.env.call
        return call(name, *args, **kwargs)


class WithMemory(GraphWrapper):
    """A wrapper that adds no signal, and whose state is (task's state, *its own)."""

    def __init__(self, env: GraphEnvironment) -> None:
        super().__init__(env)
        self.signal_names = env.signal_names

    def observe(self, state: Nest) -> Nest:
        return super().observe(state[0])

    def render(self, state: Nest) -> np.ndarray:
        return super().render(state[0])

    def _require_no_foresight(self, simulator: Simulator) -> None:
        # Check the wrapped task, since the wrapper may show stored copies in place of
        # its state.
        self.env.simulator()
