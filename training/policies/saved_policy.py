"""An agent's policy as a SavedModel that needs only TensorFlow."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import schema
from sestet.training.policies import inputs, policy_specs, table_policy
from sestet.utils import nests, specs
from sestet.utils.errors import assert_none
from sestet.utils.nests import Nest
from sestet.utils.observation_checks import observation_faults


def flat_names(root: str, nest: Nest) -> list[str]:
    """A distinct signature name for each leaf, such as `observation_arm_0`."""
    paths = nests.flatten_with_paths(nest)
    return inputs.signature_names(nests.path_name(root, path) for path, _ in paths)


def named(root: str, nest: Nest) -> dict[str, Any]:
    return dict(zip(flat_names(root, nest), tf.nest.flatten(nest), strict=True))


def _function(function: Callable[..., Any], *signature: Nest) -> Any:
    return tf.function(function, input_signature=signature, autograph=False)


def _depends(outputs: list[tf.Tensor], sources: list[tf.Tensor]) -> bool:
    """Whether data flows from any of a graph's `sources` to any of its `outputs`."""
    seen, frontier = set(), [tensor.op for tensor in outputs]
    while frontier:
        if (op := frontier.pop()) not in seen:
            seen.add(op)
            frontier += [tensor.op for tensor in op.inputs]
    return any(tensor.op in seen for tensor in sources)


class SavedPolicy:
    """Traces an agent's policy once, to save it with its weights of the moment.

    Attributes:
        variables: The agent's variables that acting reads: no critic or optimiser.
        functions: The export's by name, on the agent's specs even if it has a schema.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._observation = specs.tensor_specs(agent.observation_spec, None)
        self._state = specs.tensor_specs(specs.specs_of(agent.initial_state(1)), None)
        self._module = module = tf.Module()
        both = self._observation, self._state

        def initial_state(batch_size: tf.Tensor) -> Nest:
            return agent.initial_state(batch_size)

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
            return self.functions["step"](observation, agent.initial_state(size))[0]

        functions = {
            "initial_state": _function(initial_state, tf.TensorSpec([], tf.int32)),
            "reset_state": _function(
                reset_state, self._state, tf.TensorSpec([None], tf.bool)
            ),
            "step": _function(step, *both),
            "sample": _function(sample, *both, tf.TensorSpec(None, tf.int32)),
        }
        extras = agent.extra_policy_functions()
        for name, (function, spec) in extras.items():
            functions[name] = self._extra(function, specs.tensor_specs(spec, None))
        self._stateful = self._needs_state(functions["step"].get_concrete_function())
        if not self._stateful:
            functions["act"] = _function(act, self._observation)
        self.functions = functions
        if table := schema.schema_of(agent.action_spec):
            policy_specs.attach_schema(module, table, functions)
            functions = table_policy.on_columns(table, functions, _function)
        for name, function in functions.items():
            setattr(module, name, function)
        used = {
            id(variable): variable
            for function in functions.values()
            for variable in function.get_concrete_function().variables
        }
        # A function lists its variables in an order that differs from run to run.
        owned = [used.pop(id(v)) for v in agent.variables if id(v) in used]
        self.variables = module.weights = [*owned, *used.values()]
        of_actions = extras.get("log_prob", (None, None))[1]
        scores = tf.nest.flatten(of_actions) == tf.nest.flatten(agent.action_spec)
        self._signatures = self._make_signatures(functions, scores)
        self._refuse_lossy_pixels(functions)
        policy_specs.attach(module, policy_specs.leaves_of(agent))

    def _checked(self, observation: Nest) -> Nest:
        both = self._agent.observation_spec, self._agent.action_spec
        assert_none(observation_faults(observation, *both))
        return observation

    def _extra(self, function: Callable[..., Any], spec: Nest) -> Any:
        @functools.wraps(function)  # Callers may name the arguments.
        def checked(observation: Nest, *others: Nest) -> Any:
            return function(self._checked(observation), *others)

        return _function(checked, self._observation, self._state, spec)

    def _refuse_lossy_pixels(self, functions: dict[str, Any]) -> None:
        """`sample` keeps its signature: without it, each new seed would be a trace."""
        for name in functions.keys() & {"act", "step"}:
            spec = self._agent.observation_spec
            function = inputs.refusing_lossy_pixels(functions[name], spec)
            setattr(self._module, name, function)

    def _needs_state(self, step: Any) -> bool:
        first = len(tf.nest.flatten(self._observation))
        state = step.inputs[first : first + len(tf.nest.flatten(self._state))]
        return _depends(
            step.outputs[: len(tf.nest.flatten(self._agent.action_spec))], state
        )

    def _make_signatures(
        self, functions: dict[str, Any], scores: bool
    ) -> dict[str, Any]:
        """Flat, named forms of the policy, for TensorFlow Serving and LiteRT.

        There is a `sample` if it `scores` its actions.
        """
        module, state = self._module, self._state if self._stateful else ()
        seen = functions["step"].input_signature[0]
        wanted = named("observation", seen) | named("state", state)

        def unpack(leaves: Sequence[tf.Tensor]) -> tuple[Nest, Nest]:
            assert_none(inputs.shape_faults(dict(zip(wanted, leaves, strict=True))))
            return tf.nest.pack_sequence_as((seen, state), leaves)

        def serve(*leaves: tf.Tensor) -> dict[str, tf.Tensor]:
            observation, before = unpack(leaves)
            if not self._stateful:
                return named("action", functions["act"](observation))
            action, after = functions["step"](observation, before)
            return named("action", action) | named("next_state", after)

        def sample(*leaves: tf.Tensor) -> dict[str, tf.Tensor]:
            observation, before = unpack(leaves[:-1])
            if not self._stateful:
                before = functions["initial_state"](tf.shape(leaves[0])[0])
            action, after = functions["sample"](observation, before, leaves[-1])
            outputs = named("action", action)
            outputs["log_prob"] = functions["log_prob"](observation, before, action)
            return outputs | named("next_state", after if self._stateful else ())

        flat = [tf.TensorSpec(s.shape, s.dtype, name) for name, s in wanted.items()]
        signatures = {"serving_default": _function(serve, *flat)}
        if scores:
            seed = tf.TensorSpec(None, tf.int32, "seed")
            signatures["sample"] = _function(sample, *flat, seed)
        if self._stateful:
            signatures["initial_state"] = _function(
                lambda batch_size: named("state", module.initial_state(batch_size)),
                tf.TensorSpec([], tf.int32, "batch_size"),
            )
        return signatures

    def save(self, path: str | os.PathLike[str]) -> None:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(self._module, os.fspath(path), self._signatures, options)
