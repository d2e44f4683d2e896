"""Copies of networks: independent ones, and ones on weights that are given."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from sestet.networks.interop import calls
from sestet.networks.layers import initializers
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names, modules


def clone(network: Any) -> Any:
    """An independent copy of a network or an optimiser, Sonnet's or Keras's.

    It has the original's weights, if that has any yet.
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
            f"arguments. ({str(error).strip().splitlines()[0][:200]})"
        ) from error
    return twin


def _rebuilt(layer: Any) -> Any:
    keras = modules.keras_of(layer)
    if isinstance(layer, keras.layers.Lambda):
        return layer  # It has no weights, and its function may not survive a config.
    if type(layer).__name__ in ("Functional", "Sequential"):
        return keras.models.clone_model(layer, clone_function=_rebuilt)
    try:
        return type(layer).from_config(layer.get_config())
    except (NotImplementedError, TypeError):
        return _by_attributes(layer)


def _by_attributes(layer: Any) -> Any:
    """For a class with no config, as in Keras 3 is any `Model` that takes arguments."""
    keras, twin = modules.keras_of(layer), layer.__new__(type(layer))
    base = keras.Model if isinstance(layer, keras.Model) else keras.layers.Layer
    base.__init__(twin, trainable=layer.trainable, dtype=layer.dtype_policy)
    copies: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        variable = modules.raw(value)
        if id(value) in copies:
            pass
        elif modules.keras_of(value):
            copies[id(value)] = _clone_keras(value)
        elif variable is not None:
            copies[id(value)] = twin.add_weight(
                shape=value.shape,
                dtype=variable.dtype.name,
                trainable=value.trainable,
                regularizer=getattr(value, "regularizer", None),
                constraint=value.constraint,
            )
        elif isinstance(value, dict):
            return {key: copied(part) for key, part in value.items()}
        elif isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return (list if isinstance(value, list) else tuple)(map(copied, value))
        elif _reaches_a_layer(value):
            raise TypeError(f"{value!r} would go on using the original's layers.")
        return copies.get(id(value), value)

    for name, value in vars(layer).items():
        if name not in vars(twin) and not name.startswith("_self_"):
            setattr(twin, name, copied(value))
    twin.built = layer.built
    return twin


def _reaches_a_layer(function: Any) -> bool:
    held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    return any(map(modules.keras_of, [getattr(function, "__self__", None), *held]))


def set_apart(replica: Any, original: Any) -> None:
    """Shuffles each trainable matrix of `replica` that equals that of `original`.

    So it starts as a draw from the same distribution would, whatever made the weights.
    """
    if not tf.executing_eagerly():
        return
    pairs = (modules.variables_in(x, trainable=True) for x in (replica, original))
    for own, other in zip(*pairs, strict=True):
        if own.shape.rank >= 2 and tf.reduce_all(tf.equal(own, other)):
            own.assign(initializers.shuffled(own.numpy()))


def on_weights(root: Any, substitutes: dict[int, Any]) -> Any:
    """A copy of `root` for inference, with others in place of some of its parts.

    Args:
        root: Built networks.
        substitutes: By the id of a variable or a module, what stands for it.
    """
    memo = dict(substitutes)
    for layer in modules.keras_layers(root):
        own = [x for x in layer.weights if id(modules.raw(x)) in substitutes]
        pairs = [(x, substitutes[id(modules.raw(x))]) for x in own]
        memo[id(layer)] = _Borrowed(layer, pairs)
    twin = copy.deepcopy(root, memo)
    calls.leave_unexamined(twin)
    return twin


class _Borrowed(tf.Module):
    """Calls a Keras layer on other weights, since not every one can be copied."""

    def __init__(self, layer: Any, pairs: list[tuple[Any, tf.Variable]]) -> None:
        super().__init__(name="borrowed")
        self._weights = [substitute for _, substitute in pairs]
        self._original = lambda: (layer, [weight for weight, _ in pairs])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original()[0], name)

    def __call__(self, *inputs: Any, training: bool = False, **options: Any) -> Any:
        layer, weights = self._original()
        keras, pairs = modules.keras_of(layer), zip(weights, self._weights, strict=True)
        if hasattr(keras, "StatelessScope"):
            scope = keras.StatelessScope(list(pairs))
        else:
            scope = _swapped(layer, {id(weight): other for weight, other in pairs})
        with scope:
            return layer(*inputs, training=False, **options)


@contextlib.contextmanager
def _swapped(layer: tf.Module, substitutes: dict[int, tf.Variable]) -> Iterator[None]:
    """What `keras.StatelessScope` does, for a layer of `tf_keras`."""

    def swap(value: Any, dtype: str) -> Any:
        if id(value) not in substitutes:
            return value
        casts = type(value).__name__ == "AutoCastVariable"
        return (
            tf.cast(substitutes[id(value)], dtype) if casts else substitutes[id(value)]
        )

    with contextlib.ExitStack() as stack:
        for part in (layer, *layer.submodules):
            dtype = getattr(part, "compute_dtype", "float32")
            for name, value in list(vars(part).items()):
                if name.endswith("trainable_weights") or name.startswith("_self_"):
                    continue
                leaves = (
                    list(modules.attributes(value).values())
                    if isinstance(value, list | tuple | dict)
                    else [value]
                )
                if any(id(leaf) in substitutes for leaf in leaves):
                    stack.callback(vars(part).update, {name: value})
                    vars(part)[name] = tf.nest.map_structure(
                        lambda leaf, dtype=dtype: swap(leaf, dtype), value
                    )
        yield
