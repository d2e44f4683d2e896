"""JAX environments that have the interface of gymnax, as in-graph ones."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs import foresight, graph_parameters, limits
from sestet.envs.adapters import jax_task
from sestet.envs.adapters.jax_lowering import import_jax, lowered
from sestet.envs.adapters.jax_task import key_of, must_be_shared, replace
from sestet.utils import privileged, specs
from sestet.utils.errors import SestetError, suggest
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.simulator import Simulator
from sestet.utils.specs import Spec

_LIMIT = "max_steps_in_episode"
_NO_LIMIT = 2**30


def is_gymnax(source: Any) -> bool:
    """Whether `source` is a gymnax environment, or an (environment, params) pair."""
    env = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    if isinstance(env, type) or not all(
        callable(getattr(env, name, None))
        for name in ("observation_space", "action_space")
    ):
        return False
    return hasattr(env, "step_env") or hasattr(env, "default_params")


def name_of(source: Any) -> str:
    """The environment's name, for messages."""
    env = source[0] if isinstance(source, tuple) else source
    return str(getattr(env, "name", type(env).__name__))


@dataclasses.dataclass(frozen=True)
class Named:
    """A factory for a gymnax task, by id. Options that name parameters set them."""

    key: str

    def __call__(
        self, num_envs: int, max_episode_steps: int | None = None, **options: Any
    ) -> "GymnaxTask":
        make = import_jax("gymnax").make
        fields = vars(make(self.key)[1])
        settings = {key: options.pop(key) for key in fields if key in options}
        pair = make(self.key, **options)
        return GymnaxTask(pair, num_envs, max_episode_steps, **settings)


def factory(key: str) -> Named:
    """The factory for "gymnax:key"."""
    known = import_jax("gymnax").registered_envs
    if key not in known:
        raise SestetError(f"gymnax has no environment {key!r}.{suggest(key, known)}")
    return Named(key)


class GymnaxTask(jax_task.JaxTask):
    """A batch of one environment of gymnax.

    Args:
        source: The environment, or it and its parameters as a pair.
        num_envs: The batch size.
        max_episode_steps: Replaces the parameters' own limit; -1 for none.
        **settings: New values for fields of the parameters. With an extra first axis,
            each environment has its own.
    """

    def __init__(
        self,
        source: Any,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self.name = name_of(source)
        super().__init__(num_envs, max_episode_steps)
        env, params = source if isinstance(source, tuple) else (source, None)
        if params is None:
            params = getattr(env, "default_params", None)
        rows = self._by_row(params, settings)
        params = replace(params, **settings | {k: x[0] for k, x in rows.items()})
        one = _Single(self.name, env, params, max_episode_steps)
        self.max_episode_steps = one.limit
        self._adopt(one, rows)
        # Their trails show the direction of movement.
        if self.name.endswith("-MinAtar"):
            self.hides_information = False
        self._step_on, self._observe_anew = lowered(one.step_on), lowered(one.observe)

    def _simulated(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        graph_parameters.note_trace(self)
        after, reward, ended = self._step_on(
            self._keys(seed), state[1], action, self._own()
        )
        after = self._conform(after, specs.specs_of(state), "state")
        return after, tf.cast(reward, tf.float32)[:, None], ended

    def _require_no_foresight(self, simulator: Simulator) -> None:
        def observe(state: Nest) -> Nest:
            """The stored observation, and one recomputed from the task's state."""
            anew = self._observe_anew(state, self._own()), ()
            stored, anew = (privileged.without(self._observe(x)) for x in (state, anew))
            return stored | {"": anew} if isinstance(stored, dict) else (stored, anew)

        foresight.require_none(self, simulator, observe)

    def _by_row(self, params: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The per-environment settings: with one more axis than their defaults."""
        found = {}
        for name, value in settings.items():
            default = getattr(params, name, value)
            if not isinstance(value, list | tuple) and not np.ndim(value):
                continue
            if np.ndim(value) == np.ndim(default) + 1:
                if len(value) != self.num_envs:
                    raise SestetError(
                        f"{self.name}: {name} takes one value, or one for each of the "
                        f"{self.num_envs} environments; got {len(value)}."
                    )
                is_float = np.asarray(default).dtype.kind == "f"
                found[name] = jax_task.as_array(value, float if is_float else None)
        return found


class _Single(jax_task.Single):
    """One environment of gymnax.

    gymnax has a single `done` for termination and truncation. They are told apart by
    also taking the step with a later time limit; XLA merges what the two steps have in
    common.
    """

    def __init__(
        self, name: str, env: Any, params: Any, max_episode_steps: int | None
    ) -> None:
        self._jax = jax = import_jax()
        self._name, self._env = name, env
        # A wrapper forwards `step_env` to the environment inside, which would bypass
        # the wrapper.
        self._resets_itself = not hasattr(type(env), "step_env")
        self._env_reset = env.reset if self._resets_itself else env.reset_env
        self._env_step = env.step if self._resets_itself else env.step_env
        self.action_spec = _spec(env.action_space(params))
        self._set_limit(params, max_episode_steps)
        observation, state = jax.eval_shape(lambda: self._start(self._params))
        self.observation_spec = _spec(env.observation_space(self._params), observation)
        self._layout = jax_task.Layout(state, lambda x: self._try(x, self._params)[1])

    def default(self, name: str) -> np.ndarray:
        known = [x for x in dir(self._params) if not x.startswith("_")]
        known = [x for x in known if not callable(getattr(self._params, x))]
        if name not in known:
            hint = suggest(str(name), known)
            raise SestetError(f"{self._name} has no parameter {name!r}.{hint}")
        return jax_task.as_array(getattr(self._params, name))

    def require_may_vary(self, rows: Mapping[str, np.ndarray]) -> None:
        task, env = self._name, self._env
        jax, spaces = self._jax, (self.observation_spec, self.action_spec)
        if _LIMIT in rows:
            raise must_be_shared(task, _LIMIT, "it belongs to the whole batch")
        for name, values in rows.items():

            def first_step(value: Any, name: str = name) -> Any:
                params = replace(self._params, **{name: value})
                return self._try(self._start(params)[1], params)[0]

            try:
                seen = jax.eval_shape(first_step, values[0])
            except (TypeError, ValueError, IndexError) as error:
                reason = "the task needs it as a Python number"
                raise must_be_shared(task, name, reason) from error
            for value in (values.min(0), values.max(0)):
                params = replace(self._params, **{name: value})
                observed = _spec(env.observation_space(params), seen)
                if (observed, _spec(env.action_space(params))) != spaces:
                    raise must_be_shared(task, name, "it changes the spaces")

    def info(self) -> Mapping[str, Any]:
        return self._jax.eval_shape(
            lambda: self._try(self._start(self._params)[1], self._params)[4]
        )

    def _start(self, params: Any, seed: int = 0) -> Any:
        return self._env_reset(key_of(np.array([0, seed])), params)

    def _try(self, state: Any, params: Any) -> Any:
        """A step with some valid action."""
        action = tf.nest.map_structure(
            lambda x: self._jax.numpy.zeros_like(x.minimum).clip(x.minimum, x.maximum),
            self.action_spec,
        )
        return self._env_step(key_of(np.array([1, 0])), state, action, params)

    def _set_limit(self, params: Any, wanted: int | None) -> None:
        self.limit = limits.steps(wanted)
        self._params, self._later_params = params, None
        own = getattr(params, _LIMIT, None)
        if own is None:
            return

        # Every task's parameters have a limit, but a task may ignore it, or overrun it
        # by a step. Try it out.
        def first_step_ends() -> Any:
            trials = [replace(params, **{_LIMIT: n}) for n in (1, 0, _NO_LIMIT)]
            return [self._try(self._start(params)[1], trial)[3] for trial in trials]

        at_one, at_zero, anyway = map(bool, self._jax.jit(first_step_ends)())
        # The first step ends regardless: by chance, or in a one-step task with the
        # default limit.
        if anyway:
            at_one = at_zero = int(own) > 1
        if not (at_one or at_zero):
            return
        overrun = 0 if at_one else 1
        if wanted is None:
            self.limit = int(own) + overrun
        own = self.limit - overrun if self.limit else _NO_LIMIT
        self._params = replace(params, **{_LIMIT: own})
        self._later_params = replace(params, **{_LIMIT: own + 1})

    def _flat(self, observation: Any, state: Any) -> Nest:
        return jax_task.plain(observation), self._layout.flatten(state)

    def reset(self, seed: Any, own: dict[str, Any]) -> Nest:
        params = replace(self._params, **own)
        return self._flat(*self._env_reset(key_of(seed), params))

    def step(self, seed: Any, leaves: Any, action: Nest, own: dict[str, Any]) -> Nest:
        jax, jnp = self._jax, self._jax.numpy
        state = self._layout.unflatten(leaves)
        step = functools.partial(self._env_step, key_of(seed), state, action)
        observation, state, reward, done, info = step(replace(self._params, **own))
        if self._later_params is not None:
            unreset, _, _, terminated, _ = step(replace(self._later_params, **own))
            if self._resets_itself:
                last = functools.partial(jnp.where, done)
                observation = jax.tree.map(last, unreset, observation)
            done = jnp.logical_and(done, terminated)
        reward, done = jnp.reshape(reward, ()), jnp.reshape(done, ())
        signals = self._signals_in(info)
        return self._flat(observation, state), reward, done.astype(bool), signals

    def step_on(self, seed: Any, leaves: Any, action: Nest, own: Any) -> Nest:
        """`step` without signals, for a search, which may go past the time limit."""
        limited = self.step(seed, leaves, action, own)[:3]
        if self._later_params is None:
            return limited
        # Use the unlimited step only past the limit, since an observation or a reward
        # may depend on the limit.
        endless = copy.copy(self)
        endless._params = replace(self._params, **{_LIMIT: _NO_LIMIT})
        endless._later_params = None
        free = endless.step(seed, leaves, action, own)[:3]
        is_past = functools.partial(self._jax.numpy.where, limited[2] & ~free[2])
        (observation, state), reward, done = self._jax.tree.map(is_past, free, limited)
        return (observation, free[0][1] if self._resets_itself else state), reward, done

    def observe(self, flat: Nest, own: dict[str, Any]) -> Nest:
        """A state's observation: recomputed if the task can, or else as stored."""
        if self._resets_itself or not hasattr(self._env, "get_obs"):
            return flat[0]
        given = {"params": replace(self._params, **own), "key": key_of(np.zeros(2))}
        taken = inspect.signature(self._env.get_obs).parameters.keys() & given.keys()
        state, options = self._layout.unflatten(flat[1]), {x: given[x] for x in taken}
        try:
            return jax_task.plain(self._env.get_obs(state, **options))
        except (NotImplementedError, TypeError):
            # `get_obs` is optional, and its signature varies.
            return flat[0]


def _spec(space: Any, value: Any = None) -> Nest:
    """The specs of a space. If given, `value` overrides shapes and dtypes."""
    children = getattr(space, "spaces", None)
    if isinstance(children, Mapping):
        return {key: _spec(x, value and value[key]) for key, x in children.items()}
    if children is not None:
        return tuple(_spec(x, value and value[i]) for i, x in enumerate(children))
    like = space if value is None else value
    shape, dtype = tuple(np.atleast_1d(like.shape)), like.dtype
    dtype = np.dtype(import_jax().dtypes.canonicalize_dtype(dtype))
    if hasattr(space, "n"):
        return Spec(shape, dtype, 0, int(space.n) - 1, dtype.kind in "iu")
    try:
        bounds = [np.broadcast_to(x, shape) for x in (space.low, space.high)]
    except ValueError:  # The space's bounds do not match the observation.
        return Spec(shape, dtype)
    if dtype.kind in "iu":
        bounds = [
            x.astype(float).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            for x in bounds
        ]
    return Spec(shape, dtype, minimum=bounds[0], maximum=bounds[1])
