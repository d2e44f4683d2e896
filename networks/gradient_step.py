"""What networks share within one gradient step: a seed, and Keras's own losses."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from sestet.utils import seeds
from sestet.utils.errors import SestetError

_CURRENT: contextvars.ContextVar["GradientStep | None"] = contextvars.ContextVar(
    "sestet_gradient_step", default=None
)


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


class GradientStep:
    """Hands out seeds and collects losses.

    Attributes:
        draws: How many seeds it has handed out.
        losses: Each Keras layer's regularisation losses, by the layer's id.
    """

    def __init__(self, seed: seeds.Seed) -> None:
        self._seed, self.draws = seed, 0
        self.losses: dict[int, list[tf.Tensor]] = {}
        self._graph = tf.compat.v1.get_default_graph()

    def note_losses(self, layers: Sequence[Any], training: bool) -> None:
        """Keeps the losses of a layer's call in training mode, or of its first call."""
        # Skip calls inside a loop's body, since their tensors cannot leave it. A
        # recurrent core is also called once before its loop.
        if tf.compat.v1.get_default_graph() is self._graph:
            for layer in layers:
                if training or id(layer) not in self.losses:
                    self.losses[id(layer)] = list(layer.losses)

    def next_seed(self) -> tf.Tensor:
        if self._seed is None:
            raise SestetError("A network has dropout, so `minimize` needs a seed.")
        self.draws += 1
        return seeds.fold_seed(seeds.fold_seed(self._seed, -1), self.draws)

    def reseed(self, generators: Sequence[tf.Variable]) -> None:
        """Sets the state of each random generator, Keras's or TensorFlow's."""
        for state in generators:
            seed = tf.cast(tf.abs(self.next_seed() // 2), state.dtype)
            state.assign(tf.pad(seed, [[state.shape[0] - 2, 0]]))
