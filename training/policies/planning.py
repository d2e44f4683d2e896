"""The extra functions in a planning agent's export: its search, and the rules."""

from typing import Any, NamedTuple

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.policies import inputs
from sestet.training.policies.signatures import named, traced
from sestet.utils import specs
from sestet.utils.errors import assert_none
from sestet.utils.nests import Nest
from sestet.utils.observation_checks import observation_faults


class Added(NamedTuple):
    """All the traced functions, and those that are signatures by name."""

    functions: list[Any]
    signatures: dict[str, Any]


def add_search(module: tf.Module, agent: Agent) -> Added:
    """Gives an export `search` and `rules`, if its agent has a simulator."""
    simulator = agent.simulator
    if simulator is None:
        return Added([], {})
    state = specs.tensor_specs(simulator.state_spec, None)
    action = specs.tensor_specs(simulator.action_spec, None)
    number = tf.TensorSpec([], tf.int32)
    rules = module.rules = tf.Module()
    rules.initial = traced(simulator.initial, number, number)
    rules.observe = traced(simulator.observe, state)
    rules.step = traced(simulator.step, state, action, number)

    def search(state: Nest) -> Nest:
        both = agent.observation_spec, agent.action_spec
        assert_none(observation_faults(rules.observe(state), *both))
        return agent.plan(simulator, state, simulator.FIXED_SEED, greedy=True)[0]

    module.search = traced(search, state)
    flat = {
        k: tf.TensorSpec(x.shape, x.dtype, k) for k, x in named("state", state).items()
    }

    def signature(*leaves: tf.Tensor) -> dict[str, tf.Tensor]:
        assert_none(inputs.shape_faults(dict(zip(flat, leaves, strict=True))))
        return named("action", module.search(tf.nest.pack_sequence_as(state, leaves)))

    functions = [module.search, rules.initial, rules.observe, rules.step]
    return Added(functions, {"search": traced(signature, *flat.values())})
