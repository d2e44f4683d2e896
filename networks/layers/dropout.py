"""Dropout that follows the seed of the update."""

import gin
import sonnet as snt
import tensorflow as tf

from sestet.networks import gradient_step
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError


@gin.configurable(module="sestet.networks")
class Dropout(snt.Module):
    """`snt.Dropout`, with masks that follow the seed of `blocks.Optimizer.minimize`.

    Outside `minimize`, the masks come from TensorFlow's global generator.
    """

    def __init__(self, rate: float, name: str | None = None) -> None:
        super().__init__(name=name)
        if not 0 <= rate < 1:
            raise SestetError(f"Dropout.rate must be from 0 to below 1; got {rate!r}.")
        self._rate = rate

    def __call__(self, inputs: tf.Tensor, is_training: bool) -> tf.Tensor:
        if not is_training:
            return inputs
        step = gradient_step.current()
        if step is None:
            return tf.nn.dropout(inputs, self._rate)
        draws = seeds.random_uniform(step.next_seed(), nests.shape_of(inputs))
        scaled = inputs / (1 - self._rate)
        return tf.where(draws >= self._rate, scaled, tf.zeros_like(scaled))
