"""Combining the policies of an environment's teams into one joint policy."""

from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from sestet.envs.roster import Roster, blanks
from sestet.training.collecting.collection import Behaviour
from sestet.utils import nests, privileged, seeds, specs
from sestet.utils.nests import Nest

LEARNS = "learns"
"""The key of a joint extra, [P] bool: the players whose actions are learned from."""


def _by_player(nest: Nest, count: int) -> Nest:
    """Reshapes every leaf from [N * count, ...] to [N, count, ...]."""
    return tf.nest.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] // count, count, *x.shape[1:]]), nest
    )


def beside_state(seen: Nest, joint: Nest) -> Nest:
    """Adds the global state in `joint` [N] to `seen` [N, M], as `privileged`."""
    count = tf.nest.flatten(seen)[0].shape[1]
    return privileged.joined(seen, nests.stack([joint["state"]] * count, 1))


def joint_behaviour(
    roster: Roster, teams: Mapping[str, Behaviour], with_state: Collection[str] = ()
) -> Behaviour:
    """Each player acts with its team's behaviour, and has its own policy state.

    A player's state changes only when it acts, and is reset when its episode ends. The
    joint state maps each team's name to its states [B, M], for M players. The joint
    extras hold `LEARNS`, and under "teams" each team's extras in the same layout.

    Args:
        roster: The environment's roster.
        teams: The behaviour of each of its teams.
        with_state: The teams whose observations have the global state as `privileged`.
    """
    sizes = {team: len(players) for team, players in roster.teams.items()}

    def initial_state(size: int) -> Nest:
        return {
            team: _by_player(teams[team].initial_state(size * count), count)
            for team, count in sizes.items()
        }

    def forget(team: str, state: Nest, ended: tf.Tensor) -> Nest:
        state = teams[team].reset_state(*nests.merge_time((state, ended)))
        return _by_player(state, sizes[team])

    def reset_state(state: Nest, done: tf.Tensor) -> Nest:
        return {
            team: forget(team, state[team], nests.stack([done] * count, 1))
            for team, count in sizes.items()
        }

    def act_as(team: str, joint: Nest, state: Nest, seed: tf.Tensor) -> Nest:
        seats, count = roster.seats(team), sizes[team]
        acting = tf.gather(joint["acting"], seats, axis=1)
        # Blank the observations of players who do not act. A policy may reject them, as
        # for an empty action mask.
        absent = blanks(roster.observation_spec(team), *acting.shape)
        seen = nests.select(acting, roster.view(team, joint), absent)
        if team in with_state:
            seen = beside_state(seen, joint)
        if roster.takes_turns:  # Run the policy only for the player to move.
            mover = tf.argmax(tf.cast(acting, tf.int32), 1)
            seen, own = tf.nest.map_structure(
                lambda x: tf.gather(x, mover, batch_dims=1), (seen, state)
            )
            chosen = teams[team].act(seen, own, seed)
            action, extras, after = nests.stack([chosen] * count, 1)
        else:
            seen, own = nests.merge_time((seen, state))
            action, extras, after = _by_player(teams[team].act(seen, own, seed), count)
        ended = tf.gather(joint["terminated"] | joint["truncated"], seats, axis=1)
        return action, extras, forget(team, nests.select(acting, after, state), ended)

    def act(joint: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
        actions, extras, after = {}, {}, {}
        for index, (team, players) in enumerate(roster.teams.items()):
            own_seed = seeds.fold_seed(seed, index)
            action, extras[team], after[team] = act_as(
                team, joint, state[team], own_seed
            )
            for place, player in enumerate(players):
                actions[player] = nests.index(action, (slice(None), place))
        return actions, {"teams": extras, LEARNS: joint["acting"]}, after

    extras_spec = {
        "teams": {x: specs.tensor_specs(teams[x].extras_spec, sizes[x]) for x in sizes},
        LEARNS: tf.TensorSpec([len(roster.players)], tf.bool),
    }
    signals = sorted({name for team in teams.values() for name in team.signals})
    return Behaviour(initial_state, reset_state, act, extras_spec, tuple(signals))


def team_returns(roster: Roster, team: str, joint: Nest) -> tuple[Any, Any]:
    """The mean return so far over a team's players who played, and if any played."""
    returns, played = (
        tf.reduce_sum(tf.gather(joint[name], roster.seats(team), axis=-1), -1)
        for name in ("returns", "played")
    )
    return tf.math.divide_no_nan(returns, played), played > 0
