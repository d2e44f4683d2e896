"""An export's functions for a table: raw columns in, the table's action labels out."""

import contextlib
import functools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged.schema import Schema
from sestet.utils.errors import SestetError, suggest
from sestet.utils.nests import Nest


def raw_specs(schema: Schema) -> tuple[Nest, tf.TensorSpec]:
    """The raw specs of the observation's columns and of the action."""
    return {x.name: x.raw_spec for x in schema.features}, schema.action.raw_spec


def on_columns(
    schema: Schema, functions: dict[str, Any], trace: Callable[..., Any]
) -> dict[str, Any]:
    """Wraps `functions` to take raw columns, tracing each with `trace`."""
    columns, labels = raw_specs(schema)
    # Traced once, since a wide table has many ops.
    encode = trace(schema.encode, columns)

    def step(observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        action, state = functions["step"](encode(observation), state)
        return schema.decode_action(action), state

    def sample(observation: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest]:
        action, state = functions["sample"](encode(observation), state, seed)
        return schema.decode_action(action), state

    def act(observation: Nest) -> Nest:
        return schema.decode_action(functions["act"](encode(observation)))

    def log_prob(observation: Nest, state: Nest, action: tf.Tensor) -> tf.Tensor:
        if schema.action.labels is None:
            return functions["log_prob"](encode(observation), state, action)
        index = schema.action.find(action)
        logs = functions["log_prob"](encode(observation), state, tf.maximum(index, 0))
        is_unknown = tf.reduce_any(index < 0, 1) if schema.action.shape else index < 0
        return tf.where(is_unknown, -np.inf, logs)

    def extra(function: Any) -> Callable[..., Any]:
        # Callers may pass arguments by name.
        @functools.wraps(function.python_function)
        def encoding(observation: Nest, *others: Nest) -> Any:
            return function(encode(observation), *others)

        return encoding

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


class NamingColumns:
    """Wraps a loaded function of raw columns, so that errors name the bad column.

    TensorFlow refuses a value of the wrong type before any check in the graph can run.
    """

    def __init__(self, function: Any, schema: Schema) -> None:
        self._function, self._schema = function, schema

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __call__(self, observation: Any, *others: Any, **named: Any) -> Any:
        try:
            return self._function(observation, *others, **named)
        except (TypeError, ValueError) as error:
            if complaint := _fault(self._schema, observation):
                raise SestetError(complaint) from error
            raise


def _fault(schema: Schema, observation: Any) -> str | None:
    names = [x.name for x in schema.features]
    if not isinstance(observation, Mapping):
        return f"Expected a dict of the columns {', '.join(names):.400}."
    for name in sorted(set(names) ^ set(observation), key=str):
        lack = "is missing" if name in names else "is not one that the policy sees"
        return f"The column {name!r} {lack}.{suggest(str(name), set(names) - {name})}"
    for column in schema.features:
        value = observation[column.name]
        with contextlib.suppress(TypeError, ValueError):
            if column.raw_spec.is_compatible_with(
                tf.convert_to_tensor(value, column.dtype)
            ):
                continue
        missing = ", with NaN for a missing one" * column.flagged
        return (
            f"The column {column.name!r} must be a batch of {column.dtype} values"
            f"{missing}; got {reprlib.repr(value)}."
        )
    return None
