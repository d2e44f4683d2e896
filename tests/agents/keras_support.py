"""Networks as users of Keras 3 and of tf_keras write them."""

import functools

import keras
import sonnet as snt
import tensorflow as tf
import tf_keras
from absl.testing import parameterized

from sestet.utils.variables import modules

PACKAGES = {"keras": keras, "tf_keras": tf_keras}
each_package = parameterized.named_parameters(PACKAGES.items())


def sequential(k, *first):
    return k.Sequential([*first, k.layers.Dense(6, "tanh"), k.layers.Dense(6, "tanh")])


def functional(k, shapes):
    """A model that takes a dict of vectors."""
    inputs = {name: k.Input(shape, name=name) for name, shape in shapes.items()}
    joined = k.layers.Concatenate()(list(inputs.values()))
    return k.Model(inputs, k.layers.Dense(6, "tanh")(joined))


@functools.cache
def _subclass(k):
    class Subclassed(k.Model):
        def __init__(self, width):
            super().__init__()
            self.parts = [k.layers.Dense(width, "tanh") for _ in range(2)]

        def get_config(self):
            return {"width": self.parts[0].units}

        def call(self, inputs):
            return self.parts[1](self.parts[0](inputs))

    return Subclassed


def subclassed(k):
    return _subclass(k)(6)


class Holder(snt.Module):
    """A Sonnet module with a Keras layer in it."""

    def __init__(self, k):
        super().__init__()
        self.theirs, self.ours = k.layers.Dense(6, "tanh"), snt.Linear(6)

    def __call__(self, inputs):
        return tf.tanh(self.ours(self.theirs(inputs)))


def weights(*networks):
    """The trainable variables of networks of any kind."""
    return modules.variables_in(networks, trainable=True)
