"""Finding the modules, Keras layers and variables that an object holds."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf


class HasReferences:
    """A mixin for a module with attributes that are not parts of it.

    A subclass lists in `__slots__` what it uses and does not own. Those attributes are
    not in its `vars`, so they are not saved, trained or among its `variables`.
    TensorFlow does not track them, nor attributes whose names end in `_spec`, in which
    it would swap dicts for wrappers.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        is_slot = inspect.ismemberdescriptor(getattr(type(self), name, None))
        if is_slot or name.endswith("_spec"):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)


def keras_of(layer: Any) -> Any:
    """The package, `keras` or `tf_keras`, that `layer` is a layer of; else None."""
    for package in map(sys.modules.get, ("keras", "tf_keras")):
        if package and isinstance(layer, package.layers.Layer):
            return package
    return None


def is_network(value: Any) -> bool:
    return isinstance(value, tf.Module) or keras_of(value) is not None


def raw(variable: Any) -> tf.Variable | None:
    """The `tf.Variable` that a value is, or that a variable of Keras wraps."""
    if isinstance(variable, tf.Variable):
        # In mixed precision, tf_keras wraps each weight in a variable that casts it. A
        # method that the wrapper lacks is bound to the weight itself, so `__self__`
        # finds the weight.
        casts = type(variable).__name__ == "AutoCastVariable"
        return variable.is_initialized.__self__ if casts else variable
    keras = sys.modules.get("keras")
    return variable.value if keras and isinstance(variable, keras.Variable) else None


def attributes(holder: Any) -> dict[str, Any]:
    """The entries of a container, or the attributes of a module that is not Keras's."""
    if isinstance(holder, Mapping):
        return {str(key): value for key, value in holder.items()}
    if isinstance(holder, list | tuple):
        keys = getattr(holder, "_fields", range(len(holder)))
        return dict(zip(map(str, keys), holder, strict=True))
    if isinstance(holder, tf.Module) and not keras_of(holder):
        return {k: v for k, v in vars(holder).items() if not k.startswith("_self_")}
    return {}


def parts(root: Any) -> Iterator[Any]:
    """`root` and all that it holds, once each. Keras layers are not entered."""
    seen, stack = set(), [root]
    while stack:
        part = stack.pop()
        if id(part) not in seen:
            seen.add(id(part))
            yield part
            stack += [x for _, x in sorted(attributes(part).items(), reverse=True)]


def keras_layers(root: Any) -> list[Any]:
    """The outermost Keras layers in `root`."""
    return [part for part in parts(root) if keras_of(part)]


def keras_weights(layer: Any, trainable: bool = False) -> list[Any]:
    """The weights that a Keras layer has so far."""
    try:
        return layer.trainable_weights if trainable else layer.weights
    except ValueError:  # An unbuilt tf_keras model.
        return []


def variables_in(root: Any, trainable: bool = False) -> list[tf.Variable]:
    """The variables in `root`, or the trainable ones, with those of Keras layers."""
    found = []
    for part in parts(root):
        if keras_of(part):
            found += keras_weights(part, trainable)
        elif raw(part) is not None and (part.trainable or not trainable):
            found.append(part)
    return list({id(variable): variable for variable in map(raw, found)}.values())
