"""A recurrent core that attends to its last steps."""

import math
from typing import Any

import gin
import sonnet as snt
import tensorflow as tf

from sestet.networks.actions import MASKED
from sestet.networks.layers import initializers
from sestet.networks.layers.mlp import layer_norm, linear
from sestet.utils import settings
from sestet.utils.nests import Nest


class _Gate(snt.Module):
    """GRU gating in place of a residual sum. It starts close to the identity."""

    def __init__(self, size: int) -> None:
        super().__init__(name="gate")
        self.gates, self.candidate = linear(2 * size), linear(size)

    def __call__(self, stream: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        reset, update = tf.split(self.gates(tf.concat([stream, change], 1)), 2, 1)
        candidate = self.candidate(tf.concat([tf.sigmoid(reset) * stream, change], 1))
        return stream + tf.sigmoid(update - 2.0) * (tf.tanh(candidate) - stream)


class _Layer(snt.Module):
    """Gated attention and a gated dense layer, each on a layer norm of the stream."""

    def __init__(self, size: int, heads: int, steps: int) -> None:
        super().__init__(name="layer")
        self._heads, self._steps = heads, steps
        self.norms, self.gates = (
            [layer_norm(), layer_norm()],
            [_Gate(size), _Gate(size)],
        )
        # With one query for each step, a head's key and value matrices fold into these
        # two layers, so the remembered steps need no projection.
        self.query, self.output = linear(heads * size), linear(size)
        self.dense = [linear(2 * size, math.sqrt(2.0)), linear(size)]

    @snt.once
    def _initialize(self, size: int) -> None:
        ages = initializers.normal([self._steps + 1, size], 0.1)
        self.ages = tf.Variable(ages, name="ages")

    def __call__(
        self, stream: tf.Tensor, memory: tf.Tensor, present: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        size = stream.shape[1]
        self._initialize(size)
        now = self.norms[0](stream)
        seen = tf.concat([now[:, None], memory], 1)
        keys = seen + self.ages
        queries = tf.reshape(self.query(now), [-1, self._heads, size]) / math.sqrt(size)
        scores = tf.matmul(queries, keys, transpose_b=True)
        shares = tf.nn.softmax(tf.where(present[:, None] > 0, scores, MASKED))
        read = tf.reshape(tf.matmul(shares, keys), [-1, self._heads * size])
        stream = self.gates[0](stream, tf.nn.relu(self.output(read)))
        change = self.dense[1](tf.nn.relu(self.dense[0](self.norms[1](stream))))
        return self.gates[1](stream, tf.nn.relu(change)), seen[:, :-1]


@gin.configurable(module="sestet.networks")
class GTrXL(snt.RNNCore):
    """A gated transformer over the present and the last steps (Parisotto et al., 2020).

    Its state is `layers * steps * size` floats, for each stored transition.

    Args:
        size: The width of each layer, and of the output.
        steps: How many earlier steps of the episode each layer sees.
        layers: How many layers there are.
        heads: The number of attention heads in each layer.
        name: The module's name.
    """

    def __init__(
        self,
        size: int = 32,
        steps: int = 32,
        layers: int = 1,
        heads: int = 4,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        settings.require(
            settings.Size, self, size=size, steps=steps, layers=layers, heads=heads
        )
        self._shape, self._input = (steps, size), linear(size)
        self._layers = [_Layer(size, heads, steps) for _ in range(layers)]

    def initial_state(self, batch_size: Any, **_: Any) -> Nest:
        """Which past steps exist, newest first, and each layer's memory."""
        memories = (tf.zeros([batch_size, *self._shape]) for _ in self._layers)
        return tf.zeros([batch_size, self._shape[0]]), *memories

    def __call__(self, inputs: tf.Tensor, prev_state: Nest) -> tuple[tf.Tensor, Nest]:
        present, *memories = prev_state
        present = tf.concat([tf.ones_like(present[:, :1]), present], 1)
        stream, kept = self._input(inputs), []
        for layer, memory in zip(self._layers, memories, strict=True):
            stream, memory = layer(stream, memory, present)
            kept.append(memory)
        return stream, (present[:, :-1], *kept)
