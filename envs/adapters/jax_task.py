"""What the adapters of JAX environments share: states, parameters and signals."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from sestet.envs import graph_parameters
from sestet.envs.adapters.jax_lowering import import_jax, lowered
from sestet.envs.graph import GraphEnvironment
from sestet.envs.host.info import find
from sestet.utils import seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


class Single(abc.ABC):
    """One environment, as JAX functions of seeds, flat states and `own` parameters.

    Attributes:
        signals: The entries of a step's info that `step` returns.
    """

    observation_spec: Nest
    action_spec: Nest
    signals: tuple[str, ...] = ()

    @abc.abstractmethod
    def reset(self, seed: Any, own: dict[str, Any]) -> Nest:
        """The state of a new episode: its observation, and the task's own leaves."""

    @abc.abstractmethod
    def step(self, seed: Any, leaves: Any, action: Nest, own: dict[str, Any]) -> Nest:
        """The next state, the reward, whether it terminated, and the signals."""

    @abc.abstractmethod
    def info(self) -> Mapping[str, Any]:
        """The shapes and dtypes of a step's info."""

    @abc.abstractmethod
    def default(self, name: str) -> np.ndarray:
        """A parameter's default value. Raises an error for an unknown name."""

    @abc.abstractmethod
    def require_may_vary(self, rows: Mapping[str, np.ndarray]) -> None:
        """Raises an error for a parameter that cannot differ between environments."""

    def reading(self, task: str, names: Sequence[str]) -> Self:
        """A copy whose steps also give these entries of the info."""
        info = self.info()
        for name in names:
            if getattr(find(info, name), "size", None) != 1:
                raise SestetError(
                    f"{task}: a signal must be one number in the info of a step, and "
                    f"{name!r} is not. The info has: {', '.join(info) or 'nothing'}."
                )
        other = copy.copy(self)
        other.signals = (*self.signals, *names)
        return other

    def _signals_in(self, info: Mapping[str, Any]) -> dict[str, Any]:
        reshape = import_jax().numpy.reshape
        return {name: reshape(find(info, name), ()) for name in self.signals}


class JaxTask(GraphEnvironment):
    """A batch of one JAX environment, which `jax2tf` lowers into the graph.

    Its parameters are constants of the program. One that is set or randomised becomes a
    variable with a value for each environment.
    """

    def _adopt(self, one: Single, rows: Mapping[str, np.ndarray]) -> None:
        self.observation_spec, self.action_spec = one.observation_spec, one.action_spec
        self._reset, self._step = lowered(one.reset), lowered(one.step)
        self._one, self.signal_names = one, ()
        self._varying: tuple[str, ...] = ()
        self._vary(rows)

    def _vary(self, rows: Mapping[str, np.ndarray]) -> None:
        for name in filter(lambda name: hasattr(self, name), rows):
            raise must_be_shared(self.name, name, "it belongs to the whole batch")
        if rows:
            self._one.require_may_vary(rows)
        for name, values in rows.items():
            setattr(self, name, tf.Variable(values, trainable=False))
        self._varying += tuple(rows)

    def _default_rows(self, name: str) -> np.ndarray:
        return np.repeat(self._one.default(name)[None], self.num_envs, 0)

    def open_parameters(self, names: Sequence[str]) -> None:
        """Turns these parameters into variables, with a value per environment."""
        rows = {x: self._default_rows(x) for x in names if x not in self._varying}
        if rows and graph_parameters.is_traced(self):
            raise SestetError(
                f"{self.name}: a traced function has frozen {', '.join(rows)}. Set a "
                "parameter once before the trace, which makes it a variable."
            )
        self._vary(rows)
        self.built_in_parameters += tuple(rows)

    def get(self, name: str) -> Any:
        return super().get(name) if hasattr(self, name) else self._default_rows(name)

    def set(self, name: str, value: Any) -> None:
        if not hasattr(self, name):
            self.open_parameters([name])
        is_jax = isinstance(value, import_jax().Array)
        super().set(name, np.asarray(value) if is_jax else value)

    def read_signals(self, names: Sequence[str]) -> None:
        """Takes these numbers from the info of each step."""
        if not {*names} <= {*self._one.signals}:
            self._one = self._one.reading(self.name, names)
            self._step = lowered(self._one.step)

    def _own(self) -> dict[str, tf.Tensor]:
        return {x: tf.convert_to_tensor(getattr(self, x)) for x in self._varying}

    def _keys(self, seed: Seed) -> tf.Tensor:
        return seeds.fold_seed(seed, tf.range(self.num_envs))

    def initial(self, seed: Seed) -> Nest:
        return self._reset(self._keys(seed), self._own())

    def observe(self, state: Nest) -> Nest:
        return state[0]

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        return self._step(self._keys(seed), state[1], action, self._own())

    def redraw(self, state: Nest, seed: Seed) -> Nest:
        """`state` with new JAX keys, from which a search cannot read the future."""
        leaves = list(state[1])
        for i, leaf in enumerate(leaves):
            if leaf.dtype == tf.uint32 and leaf.shape[1:] == [2]:
                leaves[i] = tf.cast(self._keys(seeds.fold_seed(seed, i)), tf.uint32)
        return state[0], tuple(leaves)

    def render(self, state: Nest) -> np.ndarray:
        raise SestetError(f"{self.name} is a JAX environment, which cannot be drawn.")


class Layout:
    """Flattens a state to plain arrays, whose shapes and dtypes stay fixed.

    Args:
        first: The types of an episode's first state.
        advance: A function from a state to the next.
    """

    def __init__(self, first: Any, advance: Callable[[Any], Any]) -> None:
        self._jax = jax = import_jax()
        self._types, self._tree = jax.tree.flatten(first)
        # A field may start as the integer 0 and go on to hold fractions.
        for _ in range(3):
            later = jax.eval_shape(advance, self._tree.unflatten(self._types))
            before = self._types
            self._types = list(map(self._wider, before, jax.tree.leaves(later)))
            if self._types == before:
                break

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

    @property
    def types(self) -> tuple[Any, ...]:
        """The shapes and dtypes of the arrays that `flatten` returns."""
        return self._jax.eval_shape(self.flatten, self._types)

    def flatten(self, state: Any) -> tuple[Any, ...]:
        jax = self._jax
        return tuple(
            jax.random.key_data(leaf)
            if self._is_key(like)
            else jax.numpy.broadcast_to(leaf, like.shape).astype(like.dtype)
            for leaf, like in zip(jax.tree.leaves(state), self._types, strict=True)
        )

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        return self._tree.unflatten(
            self._jax.random.wrap_key_data(leaf) if self._is_key(like) else leaf
            for leaf, like in zip(leaves, self._types, strict=True)
        )


def key_of(seed: Any) -> Any:
    """A pair of integers as a JAX key."""
    return import_jax().numpy.asarray(seed).astype(np.uint32)


def as_array(value: Any, dtype: Any = None) -> np.ndarray:
    """`value` in NumPy, with the dtype that JAX would give it."""
    array = np.asarray(value, dtype)
    return array.astype(import_jax().dtypes.canonicalize_dtype(array.dtype))


def plain(value: Any) -> Nest:
    """A nest with only dicts and tuples as containers."""
    if isinstance(value, Mapping):
        return {key: plain(child) for key, child in value.items()}
    return tuple(map(plain, value)) if isinstance(value, tuple | list) else value


def replace(holder: Any, **fields: Any) -> Any:
    """A copy of a named tuple, a dataclass or any object, with other values."""
    if not fields:
        return holder
    if isinstance(holder, tuple) and hasattr(holder, "_replace"):
        return holder._replace(**fields)
    if dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        return dataclasses.replace(holder, **fields)
    other = object.__new__(type(holder))  # `copy` would call a wrapper's __getattr__.
    vars(other).update(vars(holder) | fields)
    return other


def must_be_shared(task: str, option: str, reason: str) -> SestetError:
    return SestetError(
        f"{task}: {option} must have one value for all environments, since {reason}."
    )
