"""The faults that only an in-graph environment can have."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.envs.host.environment import in_brief
from sestet.utils.errors import SestetError
from sestet.utils.specs import Spec

_NUM_ENVS = 13  # A size that no leaf is likely to have.
_TRACES = 6  # Two draws of a count, or of a coin, are often equal by chance.
# Random ops that XLA lacks, and the TFP distribution to use instead.
_SAMPLERS = {"Poisson": "Poisson(rate)", "Binomial": "Binomial(count, probs=p)"}

_FROZEN = (
    "It draws random numbers in Python or NumPy. That happens once, when the code is "
    "traced, so every step gets the same draw. Draw from `seed`, with "
    "utils.random_uniform and similar functions, or tfp.distributions' "
    "sample(seed=seed)."
)


def find_faults(
    env: GraphEnvironment, sample: Callable[[Spec, np.random.Generator], np.ndarray]
) -> tuple[dict[str, str], bool]:
    """The faults of a compiled reset and step, by kind, and whether they trace.

    Args:
        env: The environment.
        sample: Draws one member of a spec.
    """
    env = env.clone(_NUM_ENVS)
    action = tf.nest.map_structure(
        lambda spec: tf.constant(
            np.stack([sample(spec, np.random.default_rng(0))] * _NUM_ENVS), spec.dtype
        ),
        env.step_specs[1],
    )
    inputs = tf.constant([0, 0]), action

    def run(seed: tf.Tensor, action: Any) -> Any:
        return env.step(env.reset(seed)[0], action, seed)

    def trace() -> Any:
        # Use a new function each time, since TensorFlow caches traces.
        function = tf.function(lambda *x: run(*x), jit_compile=True, autograph=False)
        return function.get_concrete_function(*inputs)

    before = pickle.dumps(np.random.get_state())
    try:
        compiled = trace()
    except SestetError:
        raise
    except Exception as error:
        try:
            run(*inputs)
        except Exception as eager_error:
            return {
                "fatal": f"A reset and a step raised {in_brief(eager_error)}"
            }, False
        return {"compile": _does_not_compile(error)}, False
    faults = {}
    constants = _constants(compiled)
    if before != pickle.dumps(np.random.get_state()) or any(
        _constants(trace()) != constants for _ in range(_TRACES - 1)
    ):
        faults["frozen"] = _FROZEN
    try:
        compiled(*inputs)
    except tf.errors.OpError as error:
        faults["compile"] = _does_not_compile(error)
    return faults, True


def _constants(function: Any) -> list[bytes]:
    return [
        op.get_attr("value").SerializeToString()
        for op in function.graph.get_operations()
        if op.type == "Const"
    ]


def _does_not_compile(error: Exception) -> str:
    for name, call in _SAMPLERS.items():
        if f"Random{name}" in str(error):
            return (
                f"It does not compile with XLA, which lacks TensorFlow's {name} "
                f"sampler. Use tfp.distributions.{call}.sample(seed=seed)."
            )
    return (
        f"It does not compile with XLA: {in_brief(error)} Use TensorFlow ops of fixed "
        "shapes only, and tf.where in place of if."
    )
