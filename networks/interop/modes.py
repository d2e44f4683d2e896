"""Telling a network whether it is training, by the keyword that it takes."""

import copy
import functools
import inspect
import weakref
from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.utils.variables import modules

_KEYWORDS = ("training", "is_training")
_TAKEN: weakref.WeakKeyDictionary[snt.Module, list[str]] = weakref.WeakKeyDictionary()


def call_in_mode(network: Any, training: bool, *inputs: Any) -> Any:
    """`network(*inputs)`, with `training` or `is_training` if it takes either."""
    if modules.keras_of(network):
        return network(*inputs, training=training and network.trainable)
    if type(network) is snt.Sequential:
        # `Sequential` passes keywords to its first layer only, so call a copy whose
        # layers have the mode bound to them.
        layers = filter(callable, tf.nest.flatten(modules.attributes(network)))
        bound = {id(x): functools.partial(call_in_mode, x, training) for x in layers}
        return copy.deepcopy(network, bound)(*inputs)
    if not isinstance(network, snt.Module):
        keywords = _in_signature(network)
    elif network in _TAKEN:
        keywords = _TAKEN[network]
    else:
        return _first_call(network, training, inputs)
    return network(*inputs, **dict.fromkeys(keywords, training))


def _in_signature(function: Any) -> list[str]:
    try:
        return [x for x in _KEYWORDS if x in inspect.signature(function).parameters]
    except ValueError:  # A built-in function.
        return []


def _first_call(module: snt.Module, training: bool, inputs: Any) -> Any:
    """Finds the keywords that a module takes by trial, as Sonnet hides signatures."""
    keywords = list(_KEYWORDS)
    while True:
        try:
            outputs = module(*inputs, **dict.fromkeys(keywords, training))
        except (TypeError, ValueError) as error:
            refused = [x for x in keywords if _refuses(x, error)]
            if not refused:
                raise
            keywords.remove(refused[0])
        else:
            _TAKEN[module] = keywords
            return outputs


def _refuses(keyword: str, error: Exception) -> bool:
    by_python = f"unexpected keyword argument '{keyword}'"
    by_sonnet_mlp = f"`{keyword}` argument should only be used with dropout"
    return by_python in str(error) or by_sonnet_mlp in str(error)
