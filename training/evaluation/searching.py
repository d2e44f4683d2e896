"""Evaluating a planning policy with a search before each move."""

from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training.collecting.collection import Behaviour
from sestet.utils import specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest


def can_search(policy: Any) -> bool:
    """Whether an agent or a loaded export has a search."""
    if isinstance(policy, Agent):
        return policy.data_request.needs_simulator
    return hasattr(policy, "search")


def with_search(
    plain: Behaviour, policy: Any, env: Environment, sample: bool
) -> Behaviour:
    """`plain`, with its actions replaced by the results of the policy's search."""
    if not can_search(policy):
        raise SestetError(
            "This policy has no search; only a planning agent such as AlphaZero has "
            "one."
        )
    if sample:
        raise SestetError("A search takes its best action, and cannot also sample.")
    # Raises an error if the environment cannot be searched.
    simulator = env.simulator()
    if not isinstance(policy, Agent):
        known = policy.search.concrete_functions[0].structured_input_signature[0][0]
        if _forms(specs.specs_of(known)) != _forms(simulator.state_spec):
            raise SestetError(
                "The policy searches with the simulator that it trained with, whose "
                f"state differs from the state of {env.name}. Leave the search out."
            )

    def plan(world: Nest, observation: Nest, state: Nest, seed: tf.Tensor) -> Nest:
        _, extras, state = plain.act(observation, state, seed)
        if isinstance(policy, Agent):
            action = policy.plan(simulator, world.task, seed, greedy=True)[0]
        else:
            action = policy.search(world.task)
        action = tf.nest.map_structure(
            lambda x, spec: tf.ensure_shape(x, [env.num_envs, *spec.shape]),
            action,
            env.action_spec,
        )
        return (
            dict.fromkeys(env.roster.players, action) if env.roster else action,
            extras,
            state,
        )

    return plain._replace(plan=plan)


def _forms(spec: Nest) -> list[Any]:
    return [(x.dtype, x.shape.as_list()) for x in tf.nest.flatten(spec)]
