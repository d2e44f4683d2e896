"""The faults of an environment with several players."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.envs.host.arrays import Layout
from sestet.envs.roster import Roster
from sestet.utils import masks, nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest

_REPLAYED_STEPS = 50

Choose = Callable[[Nest, Nest], Nest]


def find_faults(
    env: Environment, choose: Choose, episodes: int, max_steps: int
) -> dict[Any, str]:
    """Plays joint steps, and returns the first fault of each kind.

    Args:
        env: A batch, of which the first environment is judged.
        choose: Given an action spec and an observation [1] or None, returns a random
            action that any mask allows.
        episodes: How many to play.
        max_steps: A longer episode is a fault, unless there is a known time limit.
    """
    game = _Game(env.clone(1) if isinstance(env, GraphEnvironment) else env, choose)
    for team in game.roster.teams:
        try:
            both = game.roster.observation_spec(team), game.roster.action_spec(team)
            masks.check_mask_spec(*both)
        except SestetError as error:
            return {"mask spec": f"{team}: {error}"}
    opening, actions, ended = game.play(0, max_steps)
    for seed in range(1, episodes):
        ended = ended and game.play(seed, max_steps)[2]
    if not ended and not env.max_episode_steps:
        game.faults["endless"] = (
            f"An episode did not end within {max_steps} steps of random actions. It "
            "ends when every player has terminated or been truncated."
        )
    replayed = game.play(0, len(actions), actions)[0]
    same = functools.partial(np.array_equal, equal_nan=True)
    if len(replayed) != len(opening) or not all(map(same, opening, replayed)):
        game.faults["seed"] = (
            "The same seed and actions gave two different episodes. Draw every random "
            "number from the seed, and let reset clear all state."
        )
    return game.faults


class _Game:
    def __init__(self, env: Environment, choose: Choose) -> None:
        assert env.roster
        self.roster: Roster = env.roster
        self.faults: dict[Any, str] = {}
        self._env, self._choose, self._step = env, choose, env.step
        if isinstance(env, GraphEnvironment):
            self._step = tf.function(env.step, autograph=False)

    def play(
        self, seed: int, steps: int, script: list[Nest] | None = None
    ) -> tuple[list[Any], list[Nest], bool]:
        """Plays an episode. Returns its first outputs and actions, and if it ended."""
        state, joint = self._env.reset(seed)
        record = self._inspect(joint)
        actions: list[Nest] = []
        for step in range(steps):
            action = self._act(joint) if script is None else script[step]
            state, result = self._step(state, action, tf.constant([seed, step]))
            joint = result.next_observation
            seen = self._inspect(joint)
            if step < _REPLAYED_STEPS:
                record, actions = record + seen, [*actions, action]
            if result.terminated[0] or result.truncated[0]:
                return record, actions, True
        return record, actions, False

    def _act(self, joint: Nest) -> Nest:
        action = {}
        for player, acts in zip(self.roster.players, joint["acting"][0], strict=True):
            seen = nests.index(joint["players"][player], slice(1)) if acts else None
            action[player] = self._choose(self.roster.joint_specs[1][player], seen)
        return action

    def _inspect(self, joint: Nest) -> list[Any]:
        """Notes a joint observation's faults, and returns its arrays."""
        spec, joint = self.roster.joint_specs[0], tf.nest.map_structure(np.array, joint)
        parts: dict[str, Any] = {
            x: (spec[x], joint[x]) for x in ("reward", "state") if x in spec
        }
        shown = (joint["acting"] | joint["truncated"])[0]
        for player in np.array(self.roster.players)[shown].tolist():
            both = spec["players"][player], joint["players"][player]
            parts[f"{player}: observation"] = both
        for name, (own, value) in parts.items():
            leaves = Layout(name, own, 1).leaves
            for leaf, array in zip(leaves, tf.nest.flatten(value), strict=True):
                try:
                    leaf.require_finite(array[:1])
                    leaf.require_in_bounds(array[:1])
                except SestetError as error:
                    kind = leaf.name.rpartition(": ")[2]
                    text = str(error).replace(" in environment 0", "")
                    self.faults.setdefault(kind, text)
        tensors = tf.nest.map_structure(tf.constant, joint)
        for complaint, found in self.roster.empty_masks(tensors).items():
            if found:
                self.faults[complaint] = f"{complaint}. Allow one, or end that player."
        return tf.nest.flatten(joint)
