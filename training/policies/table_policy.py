"""An export's functions in terms of a table: raw columns in, its own labels out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged.schema import Schema
from sestet.utils.nests import Nest


def raw_specs(schema: Schema) -> tuple[Nest, tf.TensorSpec]:
    """Those of the observation and of the action."""
    return {x.name: x.raw_spec for x in schema.features}, schema.action.raw_spec


def on_columns(
    schema: Schema, functions: dict[str, Any], trace: Callable[..., Any]
) -> dict[str, Any]:
    """`functions` for raw columns, each as `trace(function, *specs)` gives it."""
    columns, labels = raw_specs(schema)

    def step(observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        action, state = functions["step"](schema.encode(observation), state)
        return schema.decode_action(action), state

    def sample(observation: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest]:
        action, state = functions["sample"](schema.encode(observation), state, seed)
        return schema.decode_action(action), state

    def act(observation: Nest) -> Nest:
        return schema.decode_action(functions["act"](schema.encode(observation)))

    def log_prob(observation: Nest, state: Nest, action: tf.Tensor) -> tf.Tensor:
        if schema.action.labels is None:
            return functions["log_prob"](schema.encode(observation), state, action)
        index = schema.action.find(action)
        logs = functions["log_prob"](
            schema.encode(observation), state, tf.maximum(index, 0)
        )
        return tf.where(index < 0, -np.inf, logs)

    def extra(function: Any) -> Callable[..., Any]:
        return lambda observation, *others: function(
            schema.encode(observation), *others
        )

    own = {x.__name__: x for x in (step, sample, act, log_prob)}
    raw = {}
    for name, function in functions.items():
        if name in ("initial_state", "reset_state"):
            raw[name] = function
            continue
        others = list(function.input_signature[1:])
        if name == "log_prob":
            others[1] = labels
        raw[name] = trace(own.get(name) or extra(function), columns, *others)
    return raw
