"""What networks share within one gradient step: a seed, and Keras's own losses."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.variables import modules

_CURRENT: contextvars.ContextVar["GradientStep | None"] = contextvars.ContextVar(
    "sestet_gradient_step", default=None
)
_REPLACING = threading.RLock()


def current() -> "GradientStep | None":
    return _CURRENT.get()


@contextlib.contextmanager
def running(seed: seeds.Seed) -> Iterator["GradientStep"]:
    step = GradientStep(seed)
    token = _CURRENT.set(step)
    try:
        yield step
    finally:
        _CURRENT.reset(token)


def generator_states(layers: Sequence[Any]) -> list[tf.Variable]:
    """The states of the seed generators in some layers of Keras 3."""
    weights = set(map(id, modules.variables_in(layers)))
    variables = modules.variables_in([layer.variables for layer in layers])
    return [v for v in variables if id(v) not in weights and v.dtype.is_integer]


class GradientStep:
    """Hands out seeds and collects losses.

    Attributes:
        draws: How many seeds it has handed out.
        losses: By the id of a Keras layer, its losses.
    """

    def __init__(self, seed: seeds.Seed) -> None:
        self._seed, self.draws = seed, 0
        self.losses: dict[int, list[tf.Tensor]] = {}
        self._graph = tf.compat.v1.get_default_graph()

    def note_losses(self, layers: Sequence[Any], training: bool) -> None:
        """Keeps those of a layer's call in training mode, or else of its first call."""
        # Nothing can leave the body of a loop; a core is also called once before it.
        if tf.compat.v1.get_default_graph() is self._graph:
            for layer in layers:
                if training or id(layer) not in self.losses:
                    self.losses[id(layer)] = list(layer.losses)

    def _next_seed(self) -> tf.Tensor:
        if self._seed is None:
            raise SestetError("A network has dropout, so `minimize` needs a seed.")
        self.draws += 1
        return seeds.fold_seed(seeds.fold_seed(self._seed, -1), self.draws)

    @contextlib.contextmanager
    def seeding(self, layers: Sequence[Any]) -> Iterator[None]:
        """Makes the draws of a network, which has these Keras layers, follow the seed.

        Sonnet and `tf_keras` take no seed, and call TensorFlow's stateful functions. So
        those are replaced while the network is called, for this caller alone.
        """
        for state in generator_states(layers):
            state.assign(tf.cast(tf.abs(self._next_seed() // 2), state.dtype))
        with _REPLACING, contextlib.ExitStack() as stack:
            for root in (tf, tf.compat.v2):
                for module, name, ours in (
                    (root.nn, "dropout", self._dropout),
                    (root.random, "normal", self._normal),
                    (root.random, "uniform", self._uniform),
                ):
                    theirs = getattr(module, name)
                    stack.callback(setattr, module, name, theirs)
                    setattr(module, name, self._either(ours, theirs))
            yield

    def _either(self, ours: Callable, theirs: Callable) -> Callable:
        return lambda *a, **k: (ours if current() is self else theirs)(*a, **k)

    def _dropout(
        self,
        x: Any,
        rate: Any,
        noise_shape: Any = None,
        seed: Any = None,
        name: Any = None,
    ) -> tf.Tensor:
        x = tf.convert_to_tensor(x)
        shape = nests.shape_of(x)
        if tf.is_tensor(noise_shape):
            shape = noise_shape
        elif noise_shape is not None:
            shape = [
                b if a is None else a for a, b in zip(noise_shape, shape, strict=True)
            ]
        kept = seeds.random_uniform(self._next_seed(), shape) >= tf.cast(
            rate, tf.float32
        )
        return tf.where(kept, x / (1 - tf.cast(rate, x.dtype)), tf.zeros_like(x))

    def _normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = tf.float32,
        seed: Any = None,
        name: Any = None,
    ) -> tf.Tensor:
        return (
            tf.cast(seeds.random_normal(self._next_seed(), shape), dtype) * stddev
            + mean
        )

    def _uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = tf.float32,
        seed: Any = None,
        name: Any = None,
    ) -> tf.Tensor:
        return tf.random.stateless_uniform(
            shape, self._next_seed(), minval, maxval, dtype, alg="philox"
        )
