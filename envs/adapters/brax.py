"""JAX environments that have the interface of Brax, such as those on MJX."""

import contextlib
import dataclasses
import functools
import inspect
import io
import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sestet.envs.adapters import gymnax, jax_lowering, jax_task, mujoco_camera
from sestet.utils import privileged
from sestet.utils.errors import SestetError, import_extra, suggest
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

_EPISODE_LENGTH = 1000  # Brax's default.
_PRIVILEGED = "privileged_state"  # The key's name in Brax and MuJoCo Playground.


def is_brax(source: Any) -> bool:
    """Whether `source` has Brax's interface. It imports and computes nothing."""
    names = set(dir(source))
    return (
        not isinstance(source, type)
        and {"reset", "step", "action_size"} <= names
        and not {"action_space", "action_spec"} & names
    )


def _import(module: str, feature: str) -> Any:
    jax_lowering.spare_gpu_memory()
    with contextlib.redirect_stdout(io.StringIO()):  # MJX prints that it lacks Warp.
        return import_extra(module, feature, "brax")


@dataclasses.dataclass(frozen=True)
class Named(gymnax.Named):
    """A factory for a Brax task, by name.

    Options that name fields of the model set those fields, and the others go to the
    task's class. `pipeline` is Brax's `backend`, by default "mjx".
    """

    def __call__(  # type: ignore[override]
        self, num_envs: int, max_episode_steps: int | None = None, **options: Any
    ) -> "BraxTask":
        name = f"brax:{self.key}"
        fields = {x.name for x in dataclasses.fields(_import("brax", name).System)}
        named = [key for key in options if key.partition(".")[0] in fields]
        settings = {key: options.pop(key) for key in named}
        make = _import("brax.envs", name).get_environment
        try:
            env = make(self.key, backend=options.pop("pipeline", "mjx"), **options)
        except KeyError as error:
            if error.args != (self.key,):
                raise
            raise SestetError(
                f"Brax has no environment {self.key!r}. Its names are in lower case, "
                "such as ant, halfcheetah, hopper and inverted_pendulum."
            ) from None
        return BraxTask(env, num_envs, max_episode_steps, **settings)


def factory(key: str) -> Named:
    """The factory for "brax:key"."""
    _import("brax.envs", f"brax:{key}")
    return Named(key)


class BraxTask(jax_task.JaxTask):
    """A batch of an environment that has `reset`, `step` and `action_size`.

    A state has `obs`, `reward` and `done`, and perhaps `metrics` and `info`. Actions
    are from -1 to 1. A parameter is an attribute of the environment or a field of its
    model, such as "body_mass" or "opt.gravity".

    Args:
        env: The environment. Brax's wrappers for batches and resets are taken off.
        num_envs: The batch size.
        max_episode_steps: By default its `EpisodeWrapper`'s, or 1,000; -1 for none.
        **settings: Values for parameters. With an extra first axis, each environment
            has its own.
    """

    def __init__(
        self,
        env: Any,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self.name = type(_layers(env)[-1]).__name__
        env, limit = _without_training_wrappers(self.name, env)
        super().__init__(
            num_envs, limit if max_episode_steps is None else max_episode_steps
        )
        self._adopt(_Single(self.name, env), {})
        self.open_parameters(list(settings))
        for name, value in settings.items():
            self.set(name, value)
        self.changed_parameters = ()

    def render(self, state: Nest) -> np.ndarray:
        """MuJoCo's picture of the first environment, from the model's first camera."""
        assert isinstance(self._one, _Single)
        return self._one.draw([np.asarray(leaf[0]) for leaf in state[1]])


def _layers(env: Any) -> list[Any]:
    """`env` and all that it wraps, from the outside in."""
    inner = getattr(env, "__dict__", {}).get("env")
    return [env, *_layers(inner)] if is_brax(inner) else [env]


def _without_training_wrappers(name: str, env: Any) -> tuple[Any, int]:
    """The environment without auto-reset and time limit, and that time limit."""
    limit, wrappers = _EPISODE_LENGTH, sys.modules.get("brax.envs.wrappers.training")
    if wrappers is None:
        return env, limit
    removable = (
        *(wrappers.AutoResetWrapper, wrappers.EpisodeWrapper),
        *(wrappers.EvalWrapper, wrappers.VmapWrapper),
    )
    repeat = 1
    while isinstance(env, removable):
        if isinstance(env, wrappers.EpisodeWrapper):
            repeat = env.action_repeat
            limit = math.ceil(env.episode_length / repeat)
        env = env.env
    for layer in _layers(env):
        if type(layer).__module__ == wrappers.__name__:
            raise SestetError(
                f"{name}: pass the environment without {type(layer).__name__}. Sestet "
                "makes the batch, keeps the time limit and resets it; envs.Randomize "
                "draws its parameters."
            )
    if repeat > 1:
        env = wrappers.EpisodeWrapper(env, np.iinfo(np.int32).max, repeat)
    return env, limit


class _Single(jax_task.Single):
    """One Brax environment, whose state keeps only the leaves that a step reads.

    Most of a simulator's state is recomputed in each step. With that part dropped, XLA
    also drops most of the reset, which runs in every step.
    """

    def __init__(self, name: str, env: Any) -> None:
        self._name, self._env = name, env
        self._jax = jax = jax_lowering.import_jax()
        self.action_spec = Spec([env.action_size], np.float32, -1, 1)
        self._action = np.zeros(env.action_size, np.float32)
        first = jax.eval_shape(env.reset, np.zeros(2, np.uint32))
        if not all(hasattr(first, x) for x in ("obs", "reward", "done")):
            raise SestetError(
                f"{name}: reset(key) must return a state with obs, reward and done."
            )
        self.observation_spec = jax.tree.map(
            lambda x: Spec(x.shape, x.dtype), _observation(first)
        )
        self._tree = jax.tree.structure(first)
        self._paths = [path for path, _ in jax.tree.leaves_with_path(first)]
        self._camera: mujoco_camera.Camera | None = None
        self._layout = jax_task.Layout(first, self._advance)
        self._types = self._layout.types
        self._info, self._carried = self._find_carried()

    def _advance(self, state: Any) -> Any:
        state = self._env.step(state, self._jax.numpy.asarray(self._action))
        if self._jax.tree.structure(state) != self._tree:
            raise SestetError(
                f"{self._name}: step returns a state with other fields than reset. "
                "Give reset's state every key of metrics and info."
            )
        return state

    def _find_carried(self) -> tuple[dict[str, Any], list[bool]]:
        """The types of a step's info, and which state leaves later steps read."""
        jax = self._jax

        def step(leaves: Any) -> Any:
            state = self._advance(self._layout.unflatten(leaves))
            results = state.obs, state.reward, state.done
            return self._layout.flatten(state), results, _numbers(_info(state))

        program, (_, *shown) = jax.make_jaxpr(step, return_shape=True)(self._types)
        always = [True] * len(jax.tree.leaves(shown))
        carried = [False] * len(self._types)
        while (read := jax_lowering.inputs_read(program, carried + always)) != carried:
            carried = read
        return shown[1], carried

    def info(self) -> Mapping[str, Any]:
        return self._info

    def _flat(self, state: Any) -> Nest:
        leaves = itertools.compress(self._layout.flatten(state), self._carried)
        return _observation(state), tuple(leaves)

    def reset(self, seed: Any, own: dict[str, Any]) -> Nest:
        return self._flat(self._with(own).reset(jax_task.key_of(seed)))

    def draw(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        """A picture of the state that has these carried leaves."""
        paths = itertools.compress(self._paths, self._carried)
        names = [getattr(path[-1], "name", None) for path in paths]
        fields = dict(zip(names, leaves, strict=True))
        models = [
            x for layer in _layers(self._env) for x in mujoco_camera.models_in(layer)
        ]
        if "qpos" not in fields or not models:
            raise SestetError(
                f"{self._name} cannot be drawn. Drawing takes MJX's data in its state, "
                "and a mujoco.MjModel as one of its attributes."
            )
        self._camera = self._camera or mujoco_camera.Camera(self._name, models[0])
        return self._camera.picture(fields)

    def step(self, seed: Any, leaves: Any, action: Nest, own: dict[str, Any]) -> Nest:
        *outcome, info = self._step_with_info(leaves, action, own)
        return *outcome, self._signals_in(info)

    def _step_with_info(self, leaves: Any, action: Nest, own: dict[str, Any]) -> Nest:
        jnp, given = self._jax.numpy, iter(leaves)
        state = self._layout.unflatten(
            [
                next(given) if carried else jnp.zeros(like.shape, like.dtype)
                for like, carried in zip(self._types, self._carried, strict=True)
            ]
        )
        state = self._with(own).step(state, action)
        reward, done = (jnp.reshape(x, ()) for x in (state.reward, state.done))
        return self._flat(state), reward, done.astype(bool), _numbers(_info(state))

    @functools.cached_property
    def _parameters(self) -> dict[str, tuple[str, ...]]:
        """Maps each parameter's name to its attribute path from the outer wrapper."""
        found: dict[str, tuple[str, ...]] = {}
        for depth, layer in enumerate(_layers(self._env)):
            for first, *rest in _paths_to_numbers(layer):
                # A model's field has two names, such as "gravity" and "sys.gravity".
                for parts in ([first, *rest], rest):
                    found.setdefault(".".join(parts), (*["env"] * depth, first, *rest))
        return {name: path for name, path in found.items() if name}

    def default(self, name: str) -> np.ndarray:
        if name not in self._parameters:
            hint = suggest(str(name), self._parameters)
            raise SestetError(f"{self._name} has no parameter {name!r}.{hint}")
        value = functools.reduce(getattr, self._parameters[name], self._env)
        return jax_task.as_array(value)

    def _with(self, own: Mapping[str, Any]) -> Any:
        env = self._env
        for name, value in own.items():
            env = _replaced(env, self._parameters[name], value)
        return env

    def require_may_vary(self, rows: Mapping[str, np.ndarray]) -> None:
        names, seed = sorted(rows), np.zeros(2, np.uint32)

        def run(values: Sequence[Any], leaves: Any, action: Any) -> Any:
            own = dict(zip(names, values, strict=True))
            # The whole info counts, since a signal may be asked for later.
            return self.reset(seed, own), self._step_with_info(leaves, action, own)

        leaves = tuple(itertools.compress(self._types, self._carried))
        try:
            values = [rows[name][0] for name in names]
            program = self._jax.make_jaxpr(run)(values, leaves, self._action)
        except (TypeError, ValueError, IndexError) as error:
            raise SestetError(
                f"{self._name} needs {' or '.join(names)} as a constant. Change it in "
                "the environment or its model, before you load the environment."
            ) from error
        read = jax_lowering.inputs_read(program, [True] * len(program.out_avals))
        for name, is_read in zip(names, read, strict=False):
            if not is_read:
                raise SestetError(
                    f"{self._name} never reads {name}, so changing it would do "
                    "nothing. MJX reads MuJoCo's fields, such as body_mass and "
                    "opt.gravity. Brax's other pipelines read link.inertia.mass, "
                    "gravity and the like."
                )


def _observation(state: Any) -> Nest:
    seen = jax_task.plain(state.obs)
    if isinstance(seen, dict) and _PRIVILEGED in seen and not privileged.is_in(seen):
        seen[privileged.KEY] = seen.pop(_PRIVILEGED)
    return seen


def _info(state: Any) -> dict[str, Any]:
    return {**getattr(state, "info", {}), **getattr(state, "metrics", {})}


def _numbers(info: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that can be signals."""
    return {
        key: _numbers(x) if isinstance(x, Mapping) else x
        for key, x in info.items()
        if isinstance(x, Mapping | int | float) or getattr(x, "size", None) == 1
    }


def _paths_to_numbers(holder: Any) -> Iterator[tuple[str, ...]]:
    """The attribute paths to floats and float arrays, through nested dataclasses."""
    for name, value in vars(holder).items():
        if dataclasses.is_dataclass(value) and not inspect.isclass(value):
            yield from ((name, *path) for path in _paths_to_numbers(value))
        elif isinstance(value, float) or _is_float_array(value):
            yield (name,)


def _is_float_array(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", None) == "f"


def _replaced(holder: Any, path: Sequence[str], value: Any) -> Any:
    first, *rest = path
    if rest:
        value = _replaced(getattr(holder, first), rest, value)
    return jax_task.replace(holder, **{first: value})
