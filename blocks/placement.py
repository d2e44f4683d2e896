"""Which device an agent's variables go on."""

import math
from typing import Any

import tensorflow as tf

from sestet.blocks import optimizer_adapters
from sestet.utils.distribute import devices, replicas
from sestet.utils.errors import SestetError
from sestet.utils.variables import modules

# From this layer width, or this many values in an image, a GPU is preferred.
_HEAVY = 1024


def choose_device(given: dict[str, Any], steps: tf.Variable) -> str:
    """Chooses an agent's device, and checks that the user's networks are on it.

    Args:
        given: The agent's settings, by name.
        steps: A variable that was made in the caller's scope.
    """
    if replicas.is_mirror(steps):
        weights = modules.variables_in([x for x in given.values() if _has_network(x)])
        if not all(map(replicas.is_mirror, weights)):
            raise SestetError(
                "The agent is built in the scope of a MirroredStrategy, but a "
                "network of yours was built outside it. Build both there."
            )
    if tf.distribute.has_strategy():  # The strategy places all variables.
        return devices.short_name(steps.device)
    variables, optimizer = modules.variables_in(given), given["optimizer"]
    if optimizer_adapters.is_instance(optimizer) and hasattr(optimizer, "iterations"):
        variables.append(modules.raw(optimizer.iterations))
    held = {devices.short_name(x.device) for x in variables}
    heavy = max(given["hidden_sizes"], default=0) >= _HEAVY or any(
        len(x.shape) >= 3 and math.prod(x.shape) >= _HEAVY
        for x in tf.nest.flatten(given["observation_spec"])
    )
    device = devices.requested() or min(held, default=devices.default(heavy))
    device = device if given["device"] is None else devices.find(given["device"])
    if held - {device}:
        raise SestetError(
            f"The agent is on {device}, but a network or optimiser of yours is on "
            f"{min(held - {device})}. Make them under the same tf.device."
        )
    return device


def _has_network(setting: Any) -> bool:
    parts = modules.parts(setting)
    return any(
        modules.is_network(x) and not optimizer_adapters.is_instance(x) for x in parts
    )
