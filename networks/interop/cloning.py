"""Copies of networks: independent copies, and copies that use given weights."""

import copy
import functools
import textwrap
from typing import Any

import tensorflow as tf

from sestet.networks.interop import calls
from sestet.networks.layers import initializers
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names, modules


def clone(network: Any) -> Any:
    """An independent copy of a network or an optimiser, Sonnet's or Keras's.

    The copy has the original's weights, if the original has been built.
    """
    if isinstance(network, type):
        return network
    if checkpoint_names.is_optimizer(network) and hasattr(network, "from_config"):
        return type(network).from_config(network.get_config())
    layers = modules.keras_layers(network)
    return copy.deepcopy(network, {id(layer): _clone_keras(layer) for layer in layers})


def _clone_keras(layer: Any) -> Any:
    try:
        twin = _rebuilt(layer)
        weights = modules.keras_weights(layer)
        if weights:
            if len(modules.keras_weights(twin)) != len(weights):
                twin.build_from_config(layer.get_build_config())
            twin.set_weights(layer.get_weights())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise SestetError(
            f"The Keras layer {type(layer).__name__} is needed more than once, and "
            "cannot be copied. Give it a get_config that returns its constructor's "
            "arguments, such as `def get_config(self): return {'width': self.width}`. "
            f"({textwrap.shorten(str(error), 200)})"
        ) from error
    return twin


def _rebuilt(layer: Any) -> Any:
    keras = modules.keras_of(layer)
    if isinstance(layer, keras.layers.Lambda):
        return layer  # It has no weights, and its function may not survive a config.
    if type(layer).__name__ in ("Functional", "Sequential"):
        return keras.models.clone_model(layer, clone_function=_rebuilt)
    return type(layer).from_config(layer.get_config())


def set_apart(replica: Any, original: Any) -> None:
    """Shuffles each trainable matrix of `replica` that equals that of `original`.

    The replica then looks like an independent draw from the same initialiser, whatever
    that initialiser was.
    """
    if not tf.executing_eagerly():
        return
    pairs = (modules.variables_in(x, trainable=True) for x in (replica, original))
    for own, other in zip(*pairs, strict=True):
        if own.shape.rank >= 2 and tf.reduce_all(tf.equal(own, other)):
            own.assign(initializers.shuffled(own.numpy()))


def on_weights(root: Any, substitutes: dict[int, Any]) -> Any:
    """A copy of `root` for inference, with some variables or modules substituted.

    Args:
        root: Built networks.
        substitutes: Maps the `id` of a variable or a module to its replacement.
    """
    memo = dict(substitutes)
    for layer in modules.keras_layers(root):
        own = [x for x in layer.weights if id(modules.raw(x)) in substitutes]
        others = [substitutes[id(modules.raw(x))] for x in own]
        memo[id(layer)] = _Borrowed(_OnWeights(layer, own), others)
    twin = copy.deepcopy(root, memo)
    calls.leave_unexamined(twin)
    return twin


class _OnWeights:
    """Runs a Keras layer in inference mode, with other values for its `weights`."""

    def __init__(self, layer: Any, weights: list[Any]) -> None:
        self.layer, self._weights = layer, weights
        self._traced = tf.function(functools.partial(layer), autograph=False)

    def __call__(self, others: list[tf.Variable], *inputs: Any, **options: Any) -> Any:
        keras = modules.keras_of(self.layer)
        pairs = list(zip(self._weights, others, strict=True))
        if hasattr(keras, "StatelessScope"):
            with keras.StatelessScope(pairs):
                return self.layer(*inputs, training=False, **options)
        # tf_keras has no such scope, so swap the variables that its graph captures.
        inputs = tf.nest.map_structure(tf.convert_to_tensor, inputs)
        traced = self._traced.get_concrete_function(*inputs, training=False, **options)
        handles = {
            id(old.handle): new.handle
            for pair in pairs
            for old, new in zip(*map(_on_each_device, pair), strict=True)
        }
        traced.set_external_captures(
            [handles.get(id(x), x) for x in traced.captured_inputs]
        )
        return traced(*inputs, training=False, **options)


def _on_each_device(variable: Any) -> tuple[tf.Variable, ...]:
    strategy = getattr(variable, "distribute_strategy", tf.distribute.get_strategy())
    return strategy.experimental_local_results(modules.raw(variable))


class _Borrowed(tf.Module):
    """Replaces a Keras layer in a target network, as some layers cannot be copied.

    It owns the target's weights, and none of the layer's.
    """

    def __init__(self, function: _OnWeights, weights: list[tf.Variable]) -> None:
        super().__init__(name="borrowed")
        self._function, self._weights = function, weights

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function.layer, name)

    def __call__(self, *inputs: Any, training: bool = False, **options: Any) -> Any:
        return self._function(self._weights, *inputs, **options)
