"""The specs that a saved policy carries, and the check of an environment by them."""

import json
import re
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

Leaves = dict[str, Spec | tf.TensorSpec]
"""Specs by names such as `observation/arm`; a `TensorSpec` has unknown bounds."""

_ATTRIBUTE = "sestet_specs"
_DESCRIPTION = re.compile(r"(\w+) (\[.*?\])(?: from (.+) to (.+))?")


def _leaves(observation_spec: Nest, action_spec: Nest) -> Leaves:
    return {
        nests.path_name(root, path): spec
        for root, nest in (("observation", observation_spec), ("action", action_spec))
        for path, spec in nests.flatten_with_paths(nest)
    }


def leaves_of(holder: Agent | Environment) -> Leaves:
    return _leaves(holder.observation_spec, holder.action_spec)


def from_experiment(experiment: dict[str, Any]) -> Leaves:
    """What a run's record says, which leaves out the bounds of observations."""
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


def _brief(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if np.unique(bound).size == 1 else bound.tolist()


def attach(policy: Any, leaves: Leaves) -> None:
    """Gives a policy its specs, as JSON in a variable, unless it has them."""
    if hasattr(policy, _ATTRIBUTE):
        return
    record: dict[str, dict[str, Any]] = {}
    for name, spec in leaves.items():
        record[name] = {"shape": list(spec.shape), "dtype": spec.dtype.name}
        if isinstance(spec, Spec):
            record[name] |= {
                "minimum": _brief(spec.minimum),
                "maximum": _brief(spec.maximum),
                "categorical": spec.categorical,
            }
    setattr(policy, _ATTRIBUTE, tf.Variable(json.dumps(record), trainable=False))


def carried_by(policy: Any) -> Leaves:
    """A loaded export's specs. One of release 0.1.0 shows only shapes and dtypes."""
    if hasattr(policy, _ATTRIBUTE):
        record = json.loads(getattr(policy, _ATTRIBUTE).numpy())
        return {
            name: (Spec if "minimum" in fields else tf.TensorSpec)(**fields)
            for name, fields in record.items()
        }
    steps = getattr(getattr(policy, "step", None), "concrete_functions", None)
    if not steps:
        raise SestetError(f"Expected an agent or a loaded export, got {policy!r}.")
    both = steps[0].structured_input_signature[0][0], steps[0].structured_outputs[0]
    return _leaves(*specs.specs_of(both))


def _form(spec: Spec | tf.TensorSpec | None) -> str:
    return "nothing" if spec is None else f"{spec.dtype.name} {list(spec.shape)}"


def _bounds(spec: Spec) -> str:
    return f"from {_brief(spec.minimum)} to {_brief(spec.maximum)}"


def require_same(expected: Leaves, got: Leaves, prefix: str) -> None:
    """Raises an error that names the first leaf of another shape, dtype or bounds.

    Other bounds of an observed vector get a warning: they do not scale it.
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


def require_fit(policy: Any, env: Environment) -> None:
    """Raises an error unless `env` is what an agent or a loaded export is for."""
    if not isinstance(env, Environment):
        raise SestetError(f"Expected an environment from envs.load, got {env!r}.")
    if isinstance(policy, Agent):
        prefix = f"{env.name} does not fit the agent: "
        specs.assert_same_specs(
            policy.observation_spec, env.observation_spec, prefix + "observation"
        )
        specs.assert_same_specs(policy.action_spec, env.action_spec, prefix + "action")
    else:
        prefix = f"{env.name} does not fit the policy: "
        require_same(carried_by(policy), leaves_of(env), prefix)
