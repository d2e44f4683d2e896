"""What a policy would have done at each row of some logged episodes."""

import types
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import store
from sestet.data.logged.arrays import Actions, Logs, Reader
from sestet.data.logged.store import Rows
from sestet.networks import trunk
from sestet.networks.actions import ActionCodec
from sestet.training.policies import policy_specs
from sestet.training.policies.saved_policy import SavedPolicy
from sestet.utils import nests, seeds
from sestet.utils.nests import Nest

GREEDY, SERVED = "greedy", "served"

_DRAWS, _MOST_LISTED = 16, 8


class Played(NamedTuple):
    """K weighted actions that represent a policy at each of N rows.

    Attributes:
        options: The actions [N, K].
        chances: Their probabilities, [N, K].
        likelihood: The probability or density [N] of the logged action. It is `()` for
            a deterministic policy, which has one option.
    """

    options: Actions
    chances: np.ndarray
    likelihood: Any = ()


def deterministic(action: Actions) -> Played:
    """The policy that takes these actions [N]."""
    return Played(nests.index(action, np.s_[:, None]), np.ones([len(action.choice), 1]))


class Replayed(NamedTuple):
    """Logged rows [N] of whole episodes, and what the policies would have done.

    Attributes:
        observation: As the policy sees it.
        logs: The same rows as plain arrays.
        age: The step number within the episode, from 0.
        fold: The episode's fold, for cross-fitting.
        policies: The `GREEDY` policy's actions, and those of the `SERVED` one.
    """

    observation: Nest
    logs: Logs
    age: np.ndarray
    fold: np.ndarray
    policies: dict[str, Played]


class Replayer:
    """Runs an agent or a loaded export on logged data, greedily and with `sample`.

    Attributes:
        samples: False if the policy has no `log_prob`, without which its `sample`
            cannot be judged.
    """

    def __init__(self, policy: Any, reader: Reader, seed: int) -> None:
        if isinstance(policy, Agent):
            policy = types.SimpleNamespace(**SavedPolicy(policy).functions)
        self._policy = policy_specs.on_specs(policy)
        self._reader, self._seed = reader, seed
        self._codec = ActionCodec(reader.actions.spec)
        self.samples = hasattr(self._policy, "log_prob")

    def __call__(self, rows: Rows, fold: np.ndarray) -> Replayed:
        """Runs the policy on `rows`, which must be whole episodes."""
        steps, specs = rows.steps, self._codec.spec
        age = np.arange(len(rows.episode)) - np.searchsorted(rows.episode, rows.episode)
        action = tf.nest.map_structure(
            lambda x, spec: np.clip(x, spec.minimum, spec.maximum), steps.action, specs
        )
        seen = steps.observation, self._states(steps.observation, action, age)
        logs, flatten = self._reader(rows), self._reader.actions.flatten
        policies = {GREEDY: deterministic(flatten(self._policy.step(*seen)[0]))}
        if self.samples:
            options, chances = self._spread(seen, int(rows.episode[0]), len(age))
            log_prob = self._policy.log_prob(*seen, action)
            likelihood = np.exp(np.asarray(log_prob, np.float64))
            policies[SERVED] = Played(
                tf.nest.map_structure(
                    lambda *x: np.stack(x, 1), *map(flatten, options)
                ),
                np.asarray(chances, np.float64),
                likelihood * (logs.action.choice >= 0),
            )
        return Replayed(steps.observation, logs, age, fold, policies)

    def _spread(self, seen: Any, number: int, size: int) -> tuple[list[Nest], Any]:
        """All actions and their probabilities if they are few; else some samples."""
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
