"""Running TensorFlow's ops on one thread when a run's networks are small.

Spreading small ops over cores costs more than it saves. The thread count applies to the
whole process and is fixed by its first op, so it is chosen from the settings alone.
"""

import contextlib
import inspect
import math
import os
from typing import Any

import gin
import tensorflow as tf

from sestet.agents.base import ReplaySettings
from sestet.envs.base import Environment

_MOST_PRODUCTS = 2**22  # Multiplications in one layer, for one batch.
_NETWORKS = ("encoder", "actor", "critic", "head", "recurrent")

_chosen: int | None = None


def _settings(configurable: type) -> dict[str, Any]:
    parameters = inspect.signature(configurable).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return defaults | gin.get_bindings(configurable, resolve_references=False)


def is_light(agent_class: type, env: Environment) -> bool:
    """Whether the agent that gin describes has only small default networks."""
    try:
        own = _settings(agent_class)
        leaves = tf.nest.flatten((env.observation_spec, env.action_spec))
        if any(map(own.get, _NETWORKS)) or any(len(x.shape) > 1 for x in leaves):
            return False
        sizes = [
            x.maximum.max() if x.categorical else math.prod(x.shape) for x in leaves
        ]
        width = max([*own["hidden_sizes"], *map(int, sizes)])
        rows = own.get("minibatch_size") or own["rollout_length"] * env.num_envs
        if "replay" in own:
            rows = _settings(ReplaySettings)["batch_size"]
        return rows * (width * own.get("critic_widening", 1)) ** 2 <= _MOST_PRODUCTS
    except (KeyError, TypeError, ValueError):  # The settings are not plain numbers.
        return False


def choose(agent_class: type, env: Environment) -> bool:
    """Sets the thread count for a run. False if an earlier run set another count."""
    global _chosen
    # To TensorFlow, 0 means one thread per core.
    wanted = int(is_light(agent_class, env))
    if "TF_NUM_INTRAOP_THREADS" in os.environ:
        return True
    if _chosen is None and not tf.config.threading.get_intra_op_parallelism_threads():
        with contextlib.suppress(RuntimeError):  # Raised if an op has already run.
            tf.config.threading.set_intra_op_parallelism_threads(wanted)
            _chosen = wanted
    return _chosen in (None, wanted)
