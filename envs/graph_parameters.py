"""The variables of an in-graph task, and the attributes that a trace freezes."""

import contextlib
import copy
import gc
import inspect
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from sestet.envs import parameters
from sestet.envs.base import Environment
from sestet.envs.host import attributes
from sestet.utils import specs
from sestet.utils.errors import SestetError
from sestet.utils.tracing import graphs
from sestet.utils.variables import checkpoint_names, storage

_TRACES: weakref.WeakKeyDictionary[Environment, weakref.WeakSet[tf.Graph]] = (
    weakref.WeakKeyDictionary()
)


def layers(env: Any) -> list[Any]:
    """`env` and, if it is a `GraphWrapper`, all that it wraps, from the outside in."""
    return [env, *layers(env.env)] if getattr(env, "wraps_a_task", False) else [env]


def _attributes(env: Any) -> dict[str, Any]:
    """The attributes of `env` and its classes, without calling any property."""
    found: dict[str, Any] = {}
    for holder in (*reversed(type(env).__mro__), env):
        found |= vars(holder)
    return found


def _variables(env: Any) -> dict[str, tf.Variable]:
    return {k: x for k, x in _attributes(env).items() if isinstance(x, tf.Variable)}


def _has_rows(env: Any, value: Any) -> bool:
    """Whether a value is a tensor or an array with an entry per environment."""
    shared = [getattr(x, k, None) for x in layers(env) for k in x.shared_variables]
    if any(value is x for x in shared):
        return False
    is_array = tf.is_tensor(value) or isinstance(value, np.ndarray)
    return is_array and tuple(value.shape[:1]) == (env.num_envs,)


def _sized(layer: Any) -> dict[str, tf.Variable]:
    return {k: x for k, x in _variables(layer).items() if _has_rows(layer, x)}


def row_variables(env: Any) -> dict[str, tf.Variable]:
    """Its variable attributes that have a value per environment, by name."""
    return {k: x for layer in layers(env)[::-1] for k, x in _sized(layer).items()}


def row_values(env: Any) -> list[Any]:
    """All its variables, tensors and arrays that have an entry per environment."""
    *wrappers, task = layers(env)
    found = []
    for value in vars(task).values():
        if isinstance(value, list | tuple) and len(value) == env.num_envs:
            # A per-environment option comes as a list.
            value = parameters.stacked(value)
        leaves = value.values() if isinstance(value, dict) else [value]
        found += [x for x in leaves if _has_rows(task, x)]
    return found + [x for layer in wrappers for x in _sized(layer).values()]


def can_resize_safely(env: Any) -> bool:
    """Whether only built-in parameters have a first axis of size `num_envs`.

    Any other value might have that size by chance.
    """
    task = layers(env)[-1]
    known = [id(getattr(task, name)) for name in task.built_in_parameters]
    return all(id(value) in known for value in row_values(env))


def _variable(value: Any) -> tf.Variable:
    with tf.init_scope():
        return tf.Variable(value, trainable=False)


def open_up(env: Any) -> None:
    """Turns a built-in task's parameters into variables, before it is traced.

    Until then they are numbers, so that the task needs no initialiser in a session.
    """
    env = layers(env)[-1]
    for name in getattr(env, "built_in_parameters", ()):
        value = getattr(env, name)
        if not isinstance(value, tf.Variable):
            setattr(env, name, _variable(np.full(env.num_envs, value, np.float32)))


@tf.autograph.experimental.do_not_convert
def note_trace(env: Any) -> None:
    """Records the function being traced, if any. Call it where the task's code runs."""
    if tf.inside_function() and env.__hash__:
        graph = tf.compat.v1.get_default_graph()
        while graph.outer_graph.building_function:
            graph = graph.outer_graph
        _TRACES.setdefault(env, weakref.WeakSet()).add(graph)


def is_traced(env: Any) -> bool:
    """Whether a traced function that is still in use has run the task's code."""
    if env.__hash__ and _TRACES.get(env):
        gc.collect()  # An unused graph is freed only by a collection.
        return bool(_TRACES[env])
    return False


def attribute(env: Any, name: str) -> Any:
    if not isinstance(name, str) or not hasattr(env, name):
        raise parameters.unknown(env, name, dir(env))
    return getattr(env, name)


def values(env: Any) -> dict[str, Any]:
    """A snapshot of its attributes, with the values of those that are variables."""
    found: dict[str, Any] = {}
    for layer in layers(env)[::-1]:
        variables = {name: x.numpy() for name, x in _variables(layer).items()}
        found |= attributes.snapshot(vars(layer)) | variables
    return found


def by_row(env: Any, value: Any) -> list[Any]:
    """Splits a per-environment tensor into a list; repeats any other value."""
    if not tf.is_tensor(value):
        return [value] * env.num_envs
    if _has_rows(env, value):
        return list(value.numpy())
    return [value.numpy()] * env.num_envs


def assign(env: Any, name: str, value: Any) -> None:
    """Implements `Environment.set` for an in-graph task."""
    present = attribute(env, name)
    is_plain = not isinstance(present, tf.Variable)
    has_setter = isinstance(inspect.getattr_static(env, name, None), property)
    if is_plain and not has_setter and is_traced(env):
        advice = "Make it a tf.Variable"
        if name in env.built_in_parameters:
            advice = "Set it once before the trace, which makes it a variable"
        raise SestetError(
            f"{env.name}: {name} is a plain attribute, which a traced function has "
            f"frozen. {advice}."
        )
    if name in env.built_in_parameters:
        open_up(env)
        present, is_plain = getattr(env, name), False
    rows = parameters.rows_of(env, name, value, by_row(env, present)[0])
    each = not is_plain and _has_rows(env, present)
    if not each and not all(attributes.is_same(row, rows[0]) for row in rows):
        raise SestetError(
            f"{env.name}: all environments share {name}. To give each its own value, "
            "make it a tf.Variable whose first axis is num_envs."
        )
    if is_plain:
        setattr(env, name, rows[0])
    else:
        present.assign(_fitted(env, name, rows if each else rows[0], present))
    env.note_changed(name)


def _fitted(env: Any, name: str, value: Any, variable: tf.Variable) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        given = np.asarray(value)
        cast = given.astype(variable.dtype.as_numpy_dtype)
        exact = variable.dtype.is_floating or np.array_equal(cast, given)
        fits = variable.shape.is_compatible_with(cast.shape)
        if (
            exact
            and fits
            and (given.dtype.kind in "biuf" or variable.dtype == tf.string)
        ):
            return cast
    raise SestetError(
        f"{env.name}: {name} is {variable.dtype.name} of shape {variable.shape}; got "
        f"{value!r:.100}."
    )


def _trace(env: Any) -> Any:
    """A reset and a step of a shallow copy, as a concrete function."""
    other = copy.copy(env)

    def run(seed: tf.Tensor, action: Any) -> Any:
        return other.step(other.reset(seed)[0], action, seed)

    action = specs.tensor_specs(env.step_specs[1], env.num_envs)
    return tf.function(run, autograph=False).get_concrete_function(
        tf.TensorSpec([2], tf.int32), action
    )


def _rows(variable: tf.Variable, rows: ArrayLike) -> tf.Tensor:
    with tf.init_scope():
        return tf.gather(storage.first_value(variable), rows)


def independent(env: Any, num_envs: int) -> Any:
    """A shallow copy with `num_envs` environments, and its own variables."""
    other, sized = copy.copy(env), _sized(env)
    other.num_envs = num_envs
    if len(layers(env)) > 1:
        other.env = env.env.clone(num_envs)
    rows = parameters.representatives(env, num_envs) if sized else ()
    for name, variable in _variables(env).items():
        if name in sized:
            setattr(other, name, _variable(_rows(variable, rows)))
        else:
            setattr(other, name, storage.copy_of(variable))
    own = [name for name in sized if name not in env.built_in_parameters]
    if own and num_envs != env.num_envs:
        _require_runs(other, own)
    return other


def _require_runs(other: Any, resized: Sequence[str]) -> None:
    try:
        # The task may run only eagerly.
        with contextlib.suppress(AttributeError, TypeError):
            _trace(other)
    except (ValueError, SestetError) as error:
        raise SestetError(
            f"{other.name} does not run with {other.num_envs} environments, after "
            f"{', '.join(resized)} were resized to one entry for each. If a variable's "
            "first axis equals num_envs only by chance, list the variable in "
            f"{type(other).__name__}.shared_variables."
        ) from error


def sharing(env: Any, num_envs: int) -> Any:
    """`env.clone`, but with the same variables wherever their shapes allow."""
    other = env.clone(num_envs)
    for copied, layer in zip(layers(other), layers(env), strict=True):
        for name, variable in _variables(layer).items():
            if getattr(getattr(copied, name, None), "shape", None) == variable.shape:
                setattr(copied, name, variable)
    return other


def follow(other: Any, env: Any, rows: ArrayLike | None = None) -> None:
    """Updates a copy's variables from the environments `rows`, or from a sample."""
    if rows is None:
        rows = parameters.representatives(env, other.num_envs)
    for copied, layer in zip(layers(other), layers(env), strict=True):
        own, sized = _variables(layer), _sized(layer)
        for name, variable in _variables(copied).items():
            if name in own and variable is not own[name]:
                variable.assign(_rows(own[name], rows) if name in sized else own[name])


def all_variables(env: Any) -> dict[str, Any]:
    """By name, the variables that a task holds at any depth, or otherwise reads.

    A wrapped task's variables have the names that they would have without wrappers.
    """
    every = layers(env)

    def held(task: Any) -> dict[str, Any]:
        return {
            name: held(x) if isinstance(x, Environment) and x is not env else x
            for name, x in _attributes(task).items()
            if isinstance(x, Environment) or checkpoint_names.may_hold_variables(x)
            if not any(x is layer for layer in every[1:])
        }

    wrappers = {f"wrapper_{i}": held(x) for i, x in enumerate(every[-2::-1])}
    found = checkpoint_names.everything(held(every[-1]) | wrappers)
    if all(type(x).__module__.startswith("sestet.") for x in every):
        return found
    with contextlib.suppress(Exception):  # It may run only eagerly.
        known = set(map(id, found.values()))
        others = [x for x in graphs.variables(_trace(env)) if id(x) not in known]
        found |= {f"read{checkpoint_names.OF}{i}": x for i, x in enumerate(others)}
    return found


def is_untouched(env: Any, name: str) -> bool:
    """Whether `name` is a built-in parameter that still has its default."""
    env = layers(env)[-1]
    return (
        name in env.built_in_parameters
        and hasattr(type(env), name)
        and name not in env.changed_parameters
        and bool(np.all(getattr(env, name) == np.float32(getattr(type(env), name))))
    )


class Frozen:
    """A snapshot of a task when it was traced, to detect changes the trace misses."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._inner = [Frozen(x) for x in layers(env)[1:2]]
        self._remember()

    def _remember(self) -> None:
        self._then = copy.copy(self._env)
        vars(self._then).update(attributes.snapshot(vars(self._env)))

    def check(self) -> None:
        """Raises an error if a trace made now would differ."""
        for inner in self._inner:
            inner.check()
        env = self._env
        changed = attributes.changes(vars(self._then), vars(env))
        notes = "changed_parameters", "options", "signal_names"
        changed = [x for x in changed if x not in notes]
        if not changed:
            return
        then, now = _trace(self._then), _trace(env)
        if graphs.digest(then.graph) != graphs.digest(now.graph) or not all(
            a is b or (a.dtype != tf.resource and np.array_equal(a, b))
            for a, b in zip(then.captured_inputs, now.captured_inputs, strict=True)
        ):
            raise SestetError(
                f"{env.name}: {', '.join(changed)} has changed, but a trace has "
                "frozen it. Make it a tf.Variable, and change it with env.set."
            )
        self._remember()
