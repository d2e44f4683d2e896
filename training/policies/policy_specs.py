"""The specs that a saved policy carries, and checking an environment against them."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import schema
from sestet.data.logged.logged_data import Specs
from sestet.envs.base import Environment
from sestet.training.policies import teams
from sestet.utils import nests, privileged, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.spaces import as_specs
from sestet.utils.specs import Spec

Leaves = dict[str, Spec | tf.TensorSpec]
"""Specs by names such as `observation/arm`; a `TensorSpec` has unknown bounds."""

_ATTRIBUTE, SCHEMA, _ON_SPECS = "sestet_specs", "sestet_columns", "sestet_encoded"
_DESCRIPTION = re.compile(r"(\w+) (\[.*?\])(?: from (.+) to (.+))?")


def _leaves(observation_spec: Nest, action_spec: Nest) -> Leaves:
    return {
        nests.path_name(root, path): spec
        for root, nest in (("observation", observation_spec), ("action", action_spec))
        for path, spec in nests.flatten_with_paths(nest)
    }


def leaves_of(agent: Agent) -> Leaves:
    """The specs that an agent's export carries."""
    return _leaves(agent.policy_observation_spec, agent.action_spec)


def from_experiment(experiment: dict[str, Any]) -> Leaves:
    """The specs in a run's record, which has no bounds for observations."""
    leaves: Leaves = {}
    for name, text in experiment.items():
        is_leaf = name.split("/")[0] in ("observation", "action")
        if is_leaf and (match := _DESCRIPTION.fullmatch(text)):
            dtype, *parts = filter(None, match.groups())
            shape, *bounds = (
                json.loads(part.lower().replace("inf", "Infinity")) for part in parts
            )
            leaves[name] = (Spec if bounds else tf.TensorSpec)(shape, dtype, *bounds)
    return leaves


def attach(policy: Any, leaves: Leaves) -> None:
    """Gives a policy its specs, as JSON in a variable, unless it has them."""
    if hasattr(policy, _ATTRIBUTE):
        return
    record = {name: specs.to_record(spec) for name, spec in leaves.items()}
    setattr(policy, _ATTRIBUTE, tf.Variable(json.dumps(record), trainable=False))


def carried_by(policy: Any) -> Leaves:
    """A loaded export's specs. Exports of 0.1.0 have only shapes and dtypes."""
    if hasattr(policy, _ATTRIBUTE):
        record = json.loads(getattr(policy, _ATTRIBUTE).numpy())
        return {
            name: (Spec if "minimum" in fields else tf.TensorSpec)(**fields)
            for name, fields in record.items()
        }
    return _leaves(*_traced_specs(policy))


def _traced_specs(policy: Any) -> Specs:
    if isinstance(policy, Mapping):
        raise SestetError(
            "This needs a single policy, and got one for each of several teams. Choose "
            "one with load_policy(run_dir)[TEAM], or with `sestet export --team`."
        )
    steps = getattr(getattr(policy, "step", None), "concrete_functions", None)
    if not steps:
        raise SestetError(f"Expected an agent or a loaded export, got {policy!r}.")
    both = steps[0].structured_input_signature[0][0], steps[0].structured_outputs[0]
    return Specs(*specs.specs_of(both))


def attach_schema(policy: Any, table: schema.Schema, functions: dict[str, Any]) -> None:
    """Gives a table policy its schema, and its `functions` on encoded inputs."""
    setattr(policy, SCHEMA, tf.Variable(table.to_json(), trainable=False))
    setattr(policy, _ON_SPECS, inner := tf.Module())
    for name, function in functions.items():
        setattr(inner, name, function)


def schema_in(policy: Any) -> schema.Schema | None:
    """The schema of a loaded export that takes raw columns; otherwise None."""
    text = getattr(policy, SCHEMA, None)
    return None if text is None else schema.Schema.from_json(text.numpy())


def on_specs(policy: Any) -> Any:
    """The part of an export that takes the agent's own inputs, not raw columns."""
    return getattr(policy, _ON_SPECS, policy)


def nests_of(policy: Any) -> Specs:
    """A loaded export's specs, as its agent had them."""
    if table := schema_in(policy):
        return table.specs()
    traced, known = _traced_specs(policy), carried_by(policy)
    found = tf.nest.pack_sequence_as(traced, [known[x] for x in _leaves(*traced)])
    return as_specs(found, "policy")


def _form(spec: Spec | tf.TensorSpec | None) -> str:
    return "nothing" if spec is None else f"{spec.dtype.name} {list(spec.shape)}"


def _bounds(spec: Spec) -> str:
    return f"from {specs.brief(spec.minimum)} to {specs.brief(spec.maximum)}"


def require_same(expected: Leaves, got: Leaves, prefix: str) -> None:
    """Raises an error naming the first leaf whose shape, dtype or bounds differ.

    Different bounds on an observed vector only get a warning, since they do not scale
    it.
    """
    for name in expected | got:
        wanted, came = expected.get(name), got.get(name)
        if _form(wanted) != _form(came):
            raise SestetError(
                f"{prefix}{name}: expected {_form(wanted)}, got {_form(came)}."
            )
        if not (isinstance(wanted, Spec) and isinstance(came, Spec)):
            continue
        if np.any((wanted.minimum != came.minimum) | (wanted.maximum != came.maximum)):
            message = (
                f"{prefix}{name}: expected values {_bounds(wanted):.200}, got "
                f"{_bounds(came):.200}."
            )
            if name.startswith("action") or wanted.categorical or len(wanted.shape) > 1:
                raise SestetError(message)
            warnings.warn(message, stacklevel=2)


def _seen_spec(policy: Any) -> Nest:
    """The observation spec of an agent's policy or frozen copy; None for an export."""
    own = getattr(policy, "observation_spec", None)
    return getattr(policy, "policy_observation_spec", own)


def view_of(policy: Any) -> Callable[[Nest], Nest]:
    """A function that keeps what a policy takes of an observation or its spec.

    It drops `privileged`, unless the policy was trained to see that too.
    """
    if (spec := _seen_spec(policy)) is None:
        spec = _traced_specs(on_specs(policy)).observation
    return (lambda x: x) if privileged.is_in(spec) else privileged.without


def require_specs(policy: Any, wanted: Specs, name: str) -> None:
    """Raises an error unless an agent, a copy or an export can act on these specs."""
    observation = view_of(policy)(wanted.observation)
    if (seen := _seen_spec(policy)) is not None:
        prefix = f"{name} does not fit the agent: "
        specs.assert_same_specs(seen, observation, prefix + "observation")
        specs.assert_same_specs(policy.action_spec, wanted.action, prefix + "action")
    else:
        prefix = f"{name} does not fit the policy: "
        require_same(carried_by(policy), _leaves(observation, wanted.action), prefix)


def require_fit(policy: Any, env: Environment) -> None:
    """Raises an error unless an agent, a copy or an export can act in `env`."""
    if not isinstance(env, Environment):
        raise SestetError(f"Expected an environment from envs.load, got {env!r}.")
    if roster := env.roster:
        for team, own in teams.by_team(policy, env, shared=True).items():
            wanted = Specs(roster.observation_spec(team), roster.action_spec(team))
            require_specs(own, wanted, teams.name_in(env, team))
    elif isinstance(policy, teams.Teams | Mapping):
        raise SestetError(f"{env.name} has one player, and the policy is for teams.")
    else:
        require_specs(policy, Specs(env.observation_spec, env.action_spec), env.name)


def require_fit_to_learn(agent: Agent, env: Environment) -> None:
    """Like `require_fit`, but `privileged` must match the agent's spec too."""
    require_fit(agent, env)
    if env.roster is not None:
        for team, own in teams.by_team(agent, env).items():
            given = env.roster.observation_spec(team)
            if teams.takes_state(own, env.roster, team):
                if env.roster.state_spec is None:
                    raise SestetError(
                        f"{type(own).__name__} was built for a global state, which "
                        f"{env.name} does not give. Build it from its observation_spec."
                    )
                given = privileged.joined(given, env.roster.state_spec)
            _require_observation(own, given, teams.name_in(env, team))
    elif agent.data_request.team_update:
        raise SestetError(
            f"{type(agent).__name__} learns a team's value, and {env.name} has one "
            "player. Set its mixer to None."
        )
    else:
        _require_observation(agent, env.observation_spec, env.name)


def _require_observation(agent: Agent, given: Nest, name: str) -> None:
    prefix = f"{name} does not fit the agent: observation"
    specs.assert_same_specs(agent.observation_spec, given, prefix)
