"""Checks that weights from another algorithm give the same policy in the new agent.

Matching shapes are not enough: two networks may differ in an activation, or in
squashing.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.policies import policy_specs
from sestet.utils import masks, nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.variables import checkpoint_names

_OBSERVATIONS = 128
_TOLERANCE = 1e-3
_MOST_DIFFERING = 0.02  # Rounding may break a tie between two actions.


def _observations(agent: Agent) -> Nest:
    """Random observations within the bounds, with every action allowed."""
    random, leaves = np.random.default_rng(0), []
    for path, spec in nests.flatten_with_paths(agent.policy_observation_spec):
        shape = (_OBSERVATIONS, *spec.shape)
        low, high = np.float64(spec.minimum), np.float64(spec.maximum)
        if path[:1] == (masks.MASK_KEY,):
            values = np.ones(shape)
        elif spec.dtype.is_floating:
            values = np.clip(random.normal(size=shape), low, high)
        else:
            low = np.maximum(low, np.minimum(high, -1000))
            width = np.minimum(high - low, 2000) + 1
            values = np.floor(low + random.random(shape) * width)
        leaves.append(tf.constant(values.astype(spec.dtype.as_numpy_dtype)))
    return tf.nest.pack_sequence_as(agent.policy_observation_spec, leaves)


def _differing(agent: Agent, policy: Any) -> float:
    """The fraction of observations for which the greedy actions differ."""
    policy, observation = policy_specs.on_specs(policy), _observations(agent)
    expected, _ = policy.step(observation, policy.initial_state(_OBSERVATIONS))
    got, _ = agent.serve(observation, agent.initial_state(_OBSERVATIONS), 0)
    same = [
        np.isclose(a, b, _TOLERANCE, _TOLERANCE).reshape(_OBSERVATIONS, -1).all(1)
        for a, b in zip(tf.nest.flatten(expected), tf.nest.flatten(got), strict=True)
    ]
    return float(1 - np.all(same, 0).mean())


@contextlib.contextmanager
def requiring(agent: Agent, policy: Any | None) -> Iterator[None]:
    """On exit, checks that the agent acts like the loaded export `policy`, if given.

    If it does not, its earlier weights are restored and an error is raised.
    """
    weights = checkpoint_names.weights(agent).values() if policy else ()
    before = [(x, x.numpy()) for x in weights]
    yield
    if policy and (differing := _differing(agent, policy)) > _MOST_DIFFERING:
        for variable, value in before:
            variable.assign(value)
        raise SestetError(
            f"with the run's weights, {type(agent).__name__} acts differently on "
            f"{differing:.0%} of observations. Give it the run's `distribution` and "
            "networks, with the same activations; or take only the encoder"
        )
