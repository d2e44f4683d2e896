"""Measuring how often a converted policy's actions differ from its SavedModel's."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged.logged_data import Specs
from sestet.envs.base import Environment
from sestet.training.collecting.collection import Behaviour
from sestet.training.collecting.lineup import joint_behaviour
from sestet.training.collecting.ownership import Claim
from sestet.training.deployment.metadata import Description
from sestet.training.policies import policy_specs
from sestet.training.policies.signatures import named
from sestet.training.policies.teams import require_team
from sestet.utils import masks, seeds
from sestet.utils.nests import Nest

_OBSERVATIONS = 2_000
_MOST_STEPS = 10_000  # A team may seldom act.
_TOLERANCE = 0.01  # As a fraction of a continuous action's range.

_Batch = dict[str, Any]


def _bounds(leaf: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """A leaf's minimum and maximum, with NaN for a missing bound."""
    return np.array(leaf.get("minimum"), float), np.array(leaf.get("maximum"), float)


def _draw(leaf: dict[str, Any], count: int, random: np.random.Generator) -> np.ndarray:
    """Random values that fit the description of an input."""
    shape, dtype = (count, *leaf["shape"]), tf.as_dtype(leaf["dtype"])
    if leaf.get("labels"):
        values = random.choice(leaf["labels"], shape)
    elif "initial" in leaf:
        values = np.broadcast_to(leaf["initial"], shape)
    elif leaf["path"].lower().split("/")[1:2] == [masks.MASK_KEY]:
        values = np.ones(shape)
    elif dtype == tf.string:
        values = np.full(shape, "")
    else:
        low, high = _bounds(leaf)
        values = random.normal(leaf.get("centre", 0), leaf.get("scale", 1), shape)
        is_narrow = high - low < 1e6
        within = low + random.random(shape) * (high - low + (not dtype.is_floating))
        values = np.where(is_narrow, within, np.fmin(np.fmax(values, low), high))
        if not dtype.is_floating:
            values = np.floor(values if np.all(is_narrow) else np.fmax(values, 0))
    return np.array(values, dtype.as_numpy_dtype, order="C")


def _drawn(description: Description, count: int) -> Iterator[_Batch]:
    random, leaves = np.random.default_rng(0), description["inputs"]
    for _ in range(0, count, 50):
        yield {name: _draw(leaf, 50, random) for name, leaf in leaves.items()}


def _played(policy: Any, env: Environment, count: int) -> Iterator[_Batch]:
    """The observations and policy states from the policy's own episodes."""
    Claim(env).take()
    (world, observation), state = env.reset(0), policy.initial_state(env.num_envs)
    view = policy_specs.view_of(policy)
    for number in range(-(-count // env.num_envs)):
        observation = view(observation)
        yield named("observation", observation) | named("state", state)
        action, state = policy.step(observation, state)
        world, step = env.step(world, action, seeds.fold_seed(1, number))
        done = step.terminated | step.truncated
        observation, state = step.observation, policy.reset_state(state, done)


def _played_by_team(
    policy: Any, env: Environment, team: str, count: int
) -> Iterator[_Batch]:
    """`_played`, for the players of one team. The other teams act at random."""
    roster, view = env.roster, policy_specs.view_of(policy)
    assert roster

    def act(name: str, seen: Nest, state: Nest, seed: tf.Tensor) -> Any:
        if name != team:
            return masks.random_action(roster.action_spec(name), seen, seed), (), state
        action, state = policy.step(view(seen), state)
        return action, (), state

    memory = policy.initial_state, policy.reset_state
    each = {x: Behaviour(*memory, functools.partial(act, x)) for x in roster.teams}
    all_teams = joint_behaviour(roster, each)
    Claim(env).take()
    (world, joint), state = env.reset(0), all_teams.initial_state(env.num_envs)
    for number in range(_MOST_STEPS):
        acting = np.asarray(joint["acting"])[:, roster.seats(team)]
        seen = view(roster.view(team, joint))
        if acting.any():
            both = named("observation", seen) | named("state", state[team])
            yield {name: np.asarray(x)[acting] for name, x in both.items()}
        if (count := count - acting.sum()) <= 0:
            return
        act_seed, step_seed = seeds.split_seed(seeds.fold_seed(1, number))
        action, _, state = all_teams.act(joint, state, act_seed)
        world, step = env.step(world, action, step_seed)
        done = step.terminated | step.truncated
        joint, state = step.observation, all_teams.reset_state(state, done)


def _differs(expected: Any, got: Any, leaf: dict[str, Any]) -> np.ndarray:
    """For each batch entry, whether one leaf of the two actions differs."""
    dtype = tf.as_dtype(leaf["dtype"])
    if dtype.is_floating and "labels" not in leaf:
        low, high = _bounds(leaf)
        allowed = _TOLERANCE * np.nan_to_num(high - low, nan=1.0)
        unequal = ~(np.abs(np.asarray(expected) - got) <= allowed)
    else:
        unequal = np.asarray(expected != tf.constant(got, dtype))
    return unequal.reshape(len(unequal), -1).any(1)


def measure(
    policy: Any,
    description: Description,
    converted: Callable[..., _Batch],
    env: Environment | None = None,
    count: int = _OBSERVATIONS,
) -> dict[str, Any]:
    """Compares the two policies' actions, on episodes of `env` or random inputs."""
    roster = env and env.roster
    if env and roster:
        team = description.get("team") or next(iter(roster.teams))
        require_team(team, list(roster.teams))
        both = Specs(roster.observation_spec(team), roster.action_spec(team))
        policy_specs.require_specs(policy, both, env.name)
    elif env:
        policy_specs.require_fit(policy, env)
    if env is None or policy_specs.schema_in(policy):
        batches, source = _drawn(description, count), "random values"
    else:
        source = f"episodes of {env.name}"
        batches = (
            _played_by_team(policy, env, team, count)
            if roster
            else _played(policy, env, count)
        )
    actions = {k: x for k, x in description["outputs"].items() if "path" in x}
    rows: list[bool] = []
    for batch in batches:
        batch = {name: np.asarray(batch[name]) for name in description["inputs"]}
        tensors = tf.nest.map_structure(tf.constant, batch)
        expected = policy.signatures["serving_default"](**tensors)
        got = converted(**batch)
        leaves = [_differs(expected[k], got[k], x) for k, x in actions.items()]
        rows.extend(np.any(leaves, 0))
    return {"differing": float(np.mean(rows)), "observations": len(rows), "on": source}
