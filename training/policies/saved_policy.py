"""An agent's policy as a SavedModel that needs only TensorFlow."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import schema
from sestet.training.policies import (
    inputs,
    planning,
    policy_specs,
    scores,
    table_policy,
)
from sestet.training.policies.signatures import Signatures, traced
from sestet.utils import specs
from sestet.utils.errors import assert_none
from sestet.utils.nests import Nest
from sestet.utils.observation_checks import observation_faults
from sestet.utils.tracing import graphs


class SavedPolicy:
    """Traces an agent's policy once, and saves it with its current weights.

    Attributes:
        variables: The agent's variables that acting reads: no critic or optimiser.
        functions: The export's by name, on the agent's specs even if it has a schema.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._observation = specs.tensor_specs(agent.policy_observation_spec, None)
        first = agent.initial_policy_state(1)
        self._state = specs.tensor_specs(specs.specs_of(first), None)
        self._module = module = tf.Module()
        both = self._observation, self._state

        def initial_state(batch_size: tf.Tensor) -> Nest:
            return agent.initial_policy_state(batch_size)

        def reset_state(state: Nest, done: tf.Tensor) -> Nest:
            return agent.reset_state(state, done)

        def step(observation: Nest, state: Nest) -> tuple[Nest, Nest]:
            return agent.serve(self._checked(observation), state, 0, greedy=True)

        def sample(
            observation: Nest, state: Nest, seed: tf.Tensor
        ) -> tuple[Nest, Nest]:
            pair = tf.concat([[0], tf.reshape(seed, [-1])], 0)[-2:]
            pair = tf.reshape(pair, [2])
            return agent.serve(self._checked(observation), state, pair, greedy=False)

        def act(observation: Nest) -> Nest:
            size = tf.shape(tf.nest.flatten(observation)[0])[0]
            return self.functions["step"](observation, initial_state(size))[0]

        functions = {
            "initial_state": traced(initial_state, tf.TensorSpec([], tf.int32)),
            "reset_state": traced(
                reset_state, self._state, tf.TensorSpec([None], tf.bool)
            ),
            "step": traced(step, *both),
            "sample": traced(sample, *both, tf.TensorSpec(None, tf.int32)),
        }
        extras = agent.extra_policy_functions()
        for name, (function, spec) in extras.items():
            functions[name] = self._extra(function, specs.tensor_specs(spec, None))
        of_actions = tf.nest.flatten(extras.get("log_prob", (None, None))[1])
        has_propensities = of_actions == tf.nest.flatten(agent.action_spec)
        log_prob = functions["log_prob"] if has_propensities else None
        score = None if "scores" in extras else scores.function_for(agent, log_prob)
        if score:
            functions["scores"] = traced(
                lambda observation, state: score(self._checked(observation), state),
                *both,
            )
        stateful = self._needs_state(functions["step"].get_concrete_function())
        if not stateful:
            functions["act"] = traced(act, self._observation)
        self.functions = functions
        if table := schema.schema_of(agent.action_spec):
            policy_specs.attach_schema(module, table, functions)
            functions = table_policy.on_columns(table, functions, traced)
        for name, function in functions.items():
            setattr(module, name, function)
        search = planning.add_search(module, agent)
        used = {
            id(variable): variable
            for function in (*functions.values(), *search.functions)
            for variable in function.get_concrete_function().variables
        }
        # A function lists its variables in an order that differs from run to run.
        owned = [used.pop(id(v)) for v in agent.variables if id(v) in used]
        self.variables = module.weights = [*owned, *used.values()]
        initial = first if stateful else ()
        self._signatures = Signatures(
            functions, initial, has_propensities, bool(score), table
        ).by_name()
        self._signatures |= search.signatures
        self._refuse_lossy_pixels(functions)
        policy_specs.attach(module, policy_specs.leaves_of(agent))

    def _checked(self, observation: Nest) -> Nest:
        both = self._agent.policy_observation_spec, self._agent.action_spec
        assert_none(observation_faults(observation, *both))
        return observation

    def _extra(self, function: Callable[..., Any], spec: Nest) -> Any:
        @functools.wraps(function)  # Callers may pass arguments by name.
        def checked(observation: Nest, *others: Nest) -> Any:
            return function(self._checked(observation), *others)

        return traced(checked, self._observation, self._state, spec)

    def _refuse_lossy_pixels(self, functions: dict[str, Any]) -> None:
        """`sample` keeps its input signature, or each new seed would retrace it."""
        for name in functions.keys() & {"act", "step"}:
            spec = self._agent.policy_observation_spec
            function = inputs.refusing_lossy_pixels(functions[name], spec)
            setattr(self._module, name, function)

    def _needs_state(self, step: Any) -> bool:
        first = len(tf.nest.flatten(self._observation))
        state = step.inputs[first : first + len(tf.nest.flatten(self._state))]
        return graphs.depends(
            step.outputs[: len(tf.nest.flatten(self._agent.action_spec))], state
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(self._module, os.fspath(path), self._signatures, options)
