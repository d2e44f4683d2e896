"""The hyperparameters of Sonnet's and Keras's optimisers, some of them variables."""

import inspect
from typing import Any

import tensorflow as tf

from sestet.utils.variables import modules

# These are in a Keras optimiser's config, but do not affect its updates.
_INCIDENTAL = ("name", "jit_compile", "is_legacy_optimizer")


def _arguments(optimizer: Any) -> dict[str, Any]:
    """The optimiser's constructor arguments, with their current values."""
    held = vars(optimizer)
    found = {name: value for name, value in held.items() if isinstance(value, float)}
    if not hasattr(optimizer, "get_config"):
        names = inspect.signature(type(optimizer).__init__).parameters
        return found | {name: held[name] for name in names if name in held}
    try:
        config = optimizer.get_config()
    except NotImplementedError:  # Its learning rate is a schedule with no config.
        return found
    for name, value in config.items():
        # For a schedule, the attribute is only the current value, so keep its config.
        is_schedule = name == "learning_rate" and isinstance(value, dict)
        found[name] = value if is_schedule else getattr(optimizer, name, value)
    return found


def hyperparameters(optimizer: Any) -> dict[str, Any]:
    """An optimiser's hyperparameters by name, with variables read as floats."""
    return {
        # Through text, so that a float32 rate of 0.001 is not 0.0010000000475.
        name: value if modules.raw(value) is None else float(str(value.numpy()))
        for name, value in _arguments(optimizer).items()
        if name not in _INCIDENTAL
    }


def hyperparameter_variables(optimizer: Any) -> list[tf.Variable]:
    """Hyperparameters that are variables, such as a Keras learning rate.

    They are settings, so checkpoints leave them out.
    """
    found = [modules.raw(value) for value in _arguments(optimizer).values()]
    inner = getattr(optimizer, "inner_optimizer", None)
    found += hyperparameter_variables(inner) if inner is not None else []
    return [variable for variable in found if variable is not None]
