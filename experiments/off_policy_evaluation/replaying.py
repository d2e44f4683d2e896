"""What a policy would have done at each row of some logged episodes."""

import types
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import store
from sestet.data.logged.store import Rows
from sestet.networks import trunk
from sestet.networks.actions import ActionCodec
from sestet.training.policies import policy_specs
from sestet.training.policies.saved_policy import SavedPolicy
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

_DRAWS, _MOST_LISTED = 16, 8


class Replayed(NamedTuple):
    """Logged rows [N], and K actions that stand for the policy at each.

    Attributes:
        observation: As logged.
        action: Likewise, but moved inside the policy's actions.
        known: False where it had to be moved.
        reward: As logged.
        age: The steps of the episode that came before.
        weight: The policy's chance of the logged action over its propensity, or NaN.
        options: The policy's actions [N, K].
        chances: Theirs, [N, K].
    """

    observation: Nest
    action: Nest
    known: np.ndarray
    reward: np.ndarray
    age: np.ndarray
    weight: np.ndarray
    options: Nest
    chances: np.ndarray


class Replayer:
    """Plays an agent or a loaded export over logs, greedily or with `sample`."""

    def __init__(self, policy: Any, action_spec: Nest, sample: bool, seed: int) -> None:
        if isinstance(policy, Agent):
            policy = types.SimpleNamespace(**SavedPolicy(policy).functions)
        self._policy = policy_specs.on_specs(policy)
        self._codec, self._sample, self._seed = ActionCodec(action_spec), sample, seed
        if sample and not hasattr(self._policy, "log_prob"):
            raise SestetError(
                "This policy has no log_prob, so only its greedy form can be judged. "
                "A run of release 0.1.0 gains one if it is trained for a step more."
            )

    def __call__(self, rows: Rows) -> Replayed:
        """`rows` are of whole episodes."""
        steps, specs = rows.steps, self._codec.spec
        age = np.arange(len(rows.episode)) - np.searchsorted(rows.episode, rows.episode)
        action = tf.nest.map_structure(
            lambda x, spec: np.clip(x, spec.minimum, spec.maximum), steps.action, specs
        )
        seen = steps.observation, self._states(steps.observation, action, age)
        if self._sample:
            options, chances = self._spread(seen, int(rows.episode[0]), len(age))
            chance = np.exp(np.float64(self._policy.log_prob(*seen, action)))
        else:
            options, chances = [self._policy.step(*seen)[0]], np.ones([len(age), 1])
            chance = _same(options[0], action) * 1.0
            if self._codec.continuous:  # One point has no density.
                chance *= np.nan
        known = _same(action, steps.action)
        return Replayed(
            steps.observation,
            action,
            known,
            steps.reward,
            age,
            chance * known / rows.propensity,
            tf.nest.map_structure(lambda *x: np.stack(x, 1), *options),
            chances.astype(np.float32),
        )

    def _spread(self, seen: Any, number: int, size: int) -> tuple[list[Nest], Any]:
        """All actions with their chances if they are few, and otherwise some draws."""
        codec, policy = self._codec, self._policy
        if codec.continuous or codec.num_choices > _MOST_LISTED:
            draws = seeds.split_seed(seeds.fold_seed(self._seed, number), _DRAWS)
            options = [policy.sample(*seen, seed)[0] for seed in draws]
            return options, np.full([size, _DRAWS], 1 / _DRAWS)
        options = [
            codec.decode(codec.from_parts(None, tf.fill([size], choice)))
            for choice in range(codec.num_choices)
        ]
        return options, np.exp(
            np.stack([policy.log_prob(*seen, x) for x in options], 1)
        )

    def _states(self, observation: Nest, action: Nest, age: np.ndarray) -> Nest:
        """The policy's state at each row, had it taken the logged actions."""
        if not (age.any() and tf.nest.flatten(self._policy.initial_state(1))):
            return self._policy.initial_state(len(age))
        places, goes_on = [np.flatnonzero(age == 0)], np.append(age[1:] > 0, False)
        states = [self._policy.initial_state(len(places[0]))]
        while (kept := goes_on[places[-1]]).any():
            now = places[-1]
            state = self._policy.step(nests.index(observation, now), states[-1])[1]
            if isinstance(state, dict) and "previous_action" in state:
                state = trunk.with_action(self._codec, state, nests.index(action, now))
            states.append(nests.index(state, kept))
            places.append(now[kept] + 1)
        order = np.argsort(np.concatenate(places))
        return nests.index(store.concatenate(states), order)


def _same(first: Nest, second: Nest) -> np.ndarray:
    """[N]: the rows that are equal in every leaf."""
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return np.all([np.equal(a, b).reshape(len(b), -1).all(1) for a, b in pairs], 0)
