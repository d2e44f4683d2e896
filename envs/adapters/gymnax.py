"""JAX environments that have the interface of gymnax, as in-graph ones."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs import limits
from sestet.envs.graph import GraphEnvironment
from sestet.envs.host.info import find
from sestet.utils import seeds
from sestet.utils.errors import SestetError, import_extra, suggest
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.specs import Spec

_LIMIT = "max_steps_in_episode"
_NO_LIMIT = 2**30


def spare_gpu_memory() -> None:
    """JAX only traces here. Left alone, it would take most of a GPU's memory."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _import(module: str) -> Any:
    spare_gpu_memory()
    return import_extra(module, "A JAX environment", "gymnax")


def is_gymnax(source: Any) -> bool:
    """Whether `source` is such an environment, or it and its parameters as a pair."""
    env = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    if isinstance(env, type) or not all(
        callable(getattr(env, name, None))
        for name in ("observation_space", "action_space")
    ):
        return False
    return hasattr(env, "step_env") or hasattr(env, "default_params")


def name_of(source: Any) -> str:
    """What to call it in messages."""
    env = source[0] if isinstance(source, tuple) else source
    return str(getattr(env, "name", type(env).__name__))


@dataclasses.dataclass(frozen=True)
class Named:
    """Makes the task of gymnax that has an id. Options set its parameters, if named."""

    key: str

    def __call__(
        self, num_envs: int, max_episode_steps: int | None = None, **options: Any
    ) -> "GymnaxTask":
        make = _import("gymnax").make
        fields = vars(make(self.key)[1])
        settings = {key: options.pop(key) for key in fields if key in options}
        pair = make(self.key, **options)
        return GymnaxTask(pair, num_envs, max_episode_steps, **settings)


def factory(key: str) -> Named:
    """What makes "gymnax:key"."""
    known = _import("gymnax").registered_envs
    if key not in known:
        raise SestetError(f"gymnax has no environment {key!r}.{suggest(key, known)}")
    return Named(key)


class GymnaxTask(GraphEnvironment):
    """A batch of one JAX environment, which `jax2tf` lowers into the graph.

    Args:
        source: The environment, or it and its parameters as a pair.
        num_envs: The batch size.
        max_episode_steps: In place of the parameters' own limit; -1 for none.
        **settings: New values for fields of the parameters. With an axis more, each
            row has its own, and the field becomes a variable that `set` can change.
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
        params = _replace(params, **settings | {k: x[0] for k, x in rows.items()})
        one = _Single(env, params, max_episode_steps)
        one.require_may_vary(self.name, env, rows)
        self._varying = tuple(rows)
        for name, values in rows.items():
            setattr(self, name, tf.Variable(values, trainable=False))
        self.max_episode_steps = one.limit
        self.observation_spec, self.action_spec = one.observation_spec, one.action_spec
        self._reset, self._step = lowered(one.reset), lowered(one.step)
        self._one, self.signal_names = one, ()

    def read_signals(self, names: Sequence[str]) -> None:
        """Takes these numbers from the `info` of each step."""
        if not set(names) <= set(self._one.signals):
            self._one = self._one.reading(self.name, names)
            self._step = lowered(self._one.step)

    def _by_row(self, params: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those settings that have an axis more than their defaults."""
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
                if name == _LIMIT or hasattr(self, name):
                    raise _must_be_shared(
                        self.name, name, "it is no parameter of a row"
                    )
                is_float = np.asarray(default).dtype.kind == "f"
                values = np.asarray(value, float if is_float else None)
                dtype = _import("jax").dtypes.canonicalize_dtype(values.dtype)
                found[name] = values.astype(dtype)
        return found

    def _own(self) -> dict[str, tf.Tensor]:
        return {name: getattr(self, name).read_value() for name in self._varying}

    def _keys(self, seed: Seed) -> tf.Tensor:
        return seeds.fold_seed(seed, tf.range(self.num_envs))

    def initial(self, seed: Seed) -> Nest:
        return self._reset(self._keys(seed), self._own())

    def observe(self, state: Nest) -> Nest:
        return state[0]

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        return self._step(self._keys(seed), state[1], action, self._own())

    def render(self, state: Nest) -> np.ndarray:
        raise SestetError(f"{self.name} is a JAX environment, which cannot be drawn.")


def _must_be_shared(task: str, option: str, reason: str) -> SestetError:
    return SestetError(
        f"{task}: {option} must have one value for all environments, since {reason}."
    )


def lowered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function of one environment, as a TensorFlow function of a batch."""
    converted = _import("jax.experimental.jax2tf").convert(
        _import("jax").vmap(function),
        with_gradient=False,
        native_serialization_platforms=("cpu", "cuda"),
    )

    def call(*inputs: Nest) -> Nest:
        try:
            return converted(*inputs)
        except NotImplementedError as error:
            if "XlaCallModule" not in str(error):
                raise
            raise SestetError(
                f"TensorFlow {tf.__version__} is too old to run what this JAX writes. "
                "Upgrade TensorFlow."
            ) from error

    return tf.function(call, autograph=False, jit_compile=True)


def _replace(params: Any, **fields: Any) -> Any:
    if not fields:
        return params
    if isinstance(params, tuple) and hasattr(params, "_replace"):
        return params._replace(**fields)
    return dataclasses.replace(params, **fields)


class _Single:
    """One environment, as JAX functions of seeds and of flat states of fixed types.

    gymnax has one `done` for a termination and for its time limit. They are told apart
    by also taking the step with a later limit; XLA merges what the two have in common.
    """

    def __init__(self, env: Any, params: Any, max_episode_steps: int | None) -> None:
        self._jax = jax = _import("jax")
        self.signals: tuple[str, ...] = ()
        # A wrapper would hand `step_env` on to what it wraps, and so be skipped.
        self._resets_itself = not hasattr(type(env), "step_env")
        self._env_reset = env.reset if self._resets_itself else env.reset_env
        self._env_step = env.step if self._resets_itself else env.step_env
        self.action_spec = _spec(env.action_space(params))
        self._set_limit(params, max_episode_steps)
        observation, state = jax.eval_shape(lambda: self._start(self._params))
        self.observation_spec = _spec(env.observation_space(self._params), observation)
        self._types, self._tree = jax.tree.flatten(state)
        # A field may start as the integer 0 and go on to hold fractions.
        for _ in range(3):
            later = jax.eval_shape(
                lambda state: self._try(state, self._params)[1],
                self._tree.unflatten(self._types),
            )
            self._types = list(map(self._wider, self._types, jax.tree.leaves(later)))

    def require_may_vary(self, task: str, env: Any, rows: Mapping[str, Any]) -> None:
        """Raises an error for a field that cannot have a value for each environment."""
        jax, specs = self._jax, (self.observation_spec, self.action_spec)
        for name, values in rows.items():

            def first_step(value: Any, name: str = name) -> Any:
                params = _replace(self._params, **{name: value})
                return self._try(self._start(params)[1], params)[0]

            try:
                seen = jax.eval_shape(first_step, values[0])
            except (TypeError, ValueError, IndexError) as error:
                reason = "the task needs it as a Python number"
                raise _must_be_shared(task, name, reason) from error
            for value in (values.min(0), values.max(0)):
                params = _replace(self._params, **{name: value})
                observed = _spec(env.observation_space(params), seen)
                if (observed, _spec(env.action_space(params))) != specs:
                    raise _must_be_shared(task, name, "it changes the spaces")

    def reading(self, task: str, names: Sequence[str]) -> "_Single":
        """A copy whose steps also give these entries of `info`."""
        info = self._jax.eval_shape(
            lambda: self._try(self._start(self._params)[1], self._params)[4]
        )
        for name in names:
            if getattr(find(info, name), "size", None) != 1:
                raise SestetError(
                    f"{task}: a signal must be one number in the info of a step, and "
                    f"{name!r} is not. The info has: {', '.join(info) or 'nothing'}."
                )
        other = copy.copy(self)
        other.signals = (*self.signals, *names)
        return other

    def _start(self, params: Any, seed: int = 0) -> Any:
        return self._env_reset(self._key(np.array([0, seed])), params)

    def _try(self, state: Any, params: Any) -> Any:
        """A step with some valid action."""
        action = tf.nest.map_structure(
            lambda x: self._jax.numpy.zeros_like(x.minimum).clip(x.minimum, x.maximum),
            self.action_spec,
        )
        return self._env_step(self._key(np.array([1, 0])), state, action, params)

    def _set_limit(self, params: Any, wanted: int | None) -> None:
        self.limit = limits.steps(wanted)
        self._params, self._later_params = params, None
        own = getattr(params, _LIMIT, None)
        if own is None:
            return

        # Parameters inherit a limit that the task may ignore, or overrun by a step.
        def first_step_ends() -> Any:
            trials = [_replace(params, **{_LIMIT: n}) for n in (1, 0, _NO_LIMIT)]
            return [self._try(self._start(params)[1], trial)[3] for trial in trials]

        at_one, at_zero, anyway = map(bool, self._jax.jit(first_step_ends)())
        if anyway:  # By chance, or it is a task of one step with the default limit.
            at_one = at_zero = int(own) > 1
        if not (at_one or at_zero):
            return
        overrun = 0 if at_one else 1
        if wanted is None:
            self.limit = int(own) + overrun
        own = self.limit - overrun if self.limit else _NO_LIMIT
        self._params = _replace(params, **{_LIMIT: own})
        self._later_params = _replace(params, **{_LIMIT: own + 1})

    def _key(self, seed: Any) -> Any:
        return self._jax.numpy.asarray(seed).astype(np.uint32)

    def _is_key(self, leaf: Any) -> bool:
        dtypes = self._jax.dtypes
        return hasattr(leaf, "dtype") and dtypes.issubdtype(leaf.dtype, dtypes.prng_key)

    def _wider(self, first: Any, later: Any) -> Any:
        if self._is_key(first):
            return first
        return self._jax.ShapeDtypeStruct(
            np.broadcast_shapes(first.shape, later.shape),
            self._jax.numpy.promote_types(first.dtype, later.dtype),
        )

    def _flat(self, observation: Any, state: Any) -> Nest:
        jax, jnp = self._jax, self._jax.numpy
        leaves = [
            jax.random.key_data(leaf)
            if self._is_key(like)
            else jnp.broadcast_to(leaf, like.shape).astype(like.dtype)
            for leaf, like in zip(jax.tree.leaves(state), self._types, strict=True)
        ]
        return _plain(observation), tuple(leaves)

    def reset(self, seed: Any, own: dict[str, Any]) -> Nest:
        """The state of a new episode: its observation, and the task's own leaves."""
        params = _replace(self._params, **own)
        return self._flat(*self._env_reset(self._key(seed), params))

    def step(self, seed: Any, leaves: Any, action: Nest, own: dict[str, Any]) -> Nest:
        """The next such state, the reward, whether it terminated, and the signals."""
        jax, jnp = self._jax, self._jax.numpy
        state = self._tree.unflatten(
            jax.random.wrap_key_data(leaf) if self._is_key(like) else leaf
            for leaf, like in zip(leaves, self._types, strict=True)
        )
        step = functools.partial(self._env_step, self._key(seed), state, action)
        observation, state, reward, done, info = step(_replace(self._params, **own))
        if self._later_params is not None:
            unreset, _, _, terminated, _ = step(_replace(self._later_params, **own))
            if self._resets_itself:
                last = functools.partial(jnp.where, done)
                observation = jax.tree.map(last, unreset, observation)
            done = jnp.logical_and(done, terminated)
        reward, done = jnp.reshape(reward, ()), jnp.reshape(done, ())
        signals = {name: jnp.reshape(find(info, name), ()) for name in self.signals}
        return self._flat(observation, state), reward, done.astype(bool), signals


def _plain(value: Any) -> Nest:
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


def _spec(space: Any, value: Any = None) -> Nest:
    """The specs of a space. A `value` has the last word on shapes and dtypes."""
    children = getattr(space, "spaces", None)
    if isinstance(children, Mapping):
        return {key: _spec(x, value and value[key]) for key, x in children.items()}
    if children is not None:
        return tuple(_spec(x, value and value[i]) for i, x in enumerate(children))
    like = space if value is None else value
    shape, dtype = tuple(np.atleast_1d(like.shape)), like.dtype
    dtype = np.dtype(_import("jax").dtypes.canonicalize_dtype(dtype))
    if hasattr(space, "n"):
        return Spec(shape, dtype, 0, int(space.n) - 1, dtype.kind in "iu")
    try:
        bounds = [np.broadcast_to(x, shape) for x in (space.low, space.high)]
    except ValueError:  # The space is not that of the observation.
        return Spec(shape, dtype)
    if dtype.kind in "iu":
        bounds = [
            x.astype(float).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            for x in bounds
        ]
    return Spec(shape, dtype, minimum=bounds[0], maximum=bounds[1])
