"""The players of an environment, their teams, and the form of a joint step."""

import dataclasses
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils import masks, nests, settings, specs
from sestet.utils.errors import SestetError, suggest
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

ID_KEY = "player_id"


@dataclasses.dataclass(frozen=True)
class Seating:
    """The arguments of `load` that concern players."""

    teams: Mapping[str, Any] | None = None
    player_id: bool = False
    hide_state: bool = False
    max_players: int | None = None
    pad_to: Sequence[int] | None = None

    def __post_init__(self) -> None:
        flags = {"player_id": self.player_id, "hide_state": self.hide_state}
        settings.require(settings.Flag, **flags)
        settings.require(settings.Size | None, max_players=self.max_players)
        if self.pad_to is not None:
            if not (isinstance(self.pad_to, list | tuple) and len(self.pad_to) == 2):
                raise SestetError(
                    "pad_to must be a pair: the largest observation size, and the "
                    f"largest number of actions; got {self.pad_to!r}."
                )
            for size in self.pad_to:
                settings.require(settings.Size, pad_to=size)
        if not isinstance(self.teams, Mapping | None):
            raise SestetError(
                'teams must be a dict such as {"red": ["red_0", "red_1"], "blue": '
                f'"blue_*"}}; got {self.teams!r}.'
            )
        for name in self.teams or ():
            if not (isinstance(name, str) and name.isidentifier()):
                raise SestetError(
                    f"A team's name is made of letters, digits and _; got {name!r}."
                )


def blank(spec: Nest) -> Nest:
    """Placeholder arrays for the observation of an absent player."""
    value = tf.nest.map_structure(
        lambda x: np.clip(np.zeros_like(x.minimum), x.minimum, x.maximum)[...], spec
    )
    if isinstance(value, dict) and MASK_KEY in value:
        value[MASK_KEY] = tf.nest.map_structure(np.ones_like, value[MASK_KEY])
    return value


def blanks(spec: Nest, *outer_shape: int) -> Nest:
    """`blank`, as tensors with leading axes."""
    return tf.nest.map_structure(
        lambda x, leaf: tf.broadcast_to(
            tf.constant(x, leaf.dtype), [*outer_shape, *leaf.shape]
        ),
        blank(spec),
        spec,
    )


def ledger_spec(count: int, signals: Sequence[str]) -> dict[str, Nest]:
    """The entries of a joint observation that have a value for each of the players."""
    flags, numbers = Spec([count], tf.bool), Spec([count])
    ledger: dict[str, Nest] = {
        **dict.fromkeys(("acting", "terminated", "truncated"), flags),
        **dict.fromkeys(("reward", "returns", "played"), numbers),
    }
    return ledger | ({"signals": dict.fromkeys(signals, numbers)} if signals else {})


def change_of_mean(added: Any, earlier: Any, players: Any, players_before: Any) -> Any:
    """The change in a step of the mean return over all players so far.

    These changes sum to the episode's mean, even if players join during the episode.
    """
    return added / players + earlier * (1 / players - 1 / players_before)


class Roster:
    """Who plays in an environment, and which players share a policy.

    Such an environment steps all its players at once. Its joint action is a dict by
    player, of which only the actions of those who are acting count. Its joint
    observation has these entries, each but the first two with a value for each player:

    - "players": each one's own observation, by name.
    - "state": the global state, if there is one.
    - "acting": who acts next.
    - "reward", "signals", "terminated", "truncated": the outcome of the last step.
    - "returns": the rewards so far in the episode.
    - "played": how many have taken that place so far in the episode.

    Attributes:
        players: Their names, in the order of those values.
        teams: The players of each team, by the team's name.
        takes_turns: Whether exactly one player acts in each step.
        state_spec: The spec of the global state, or None.
        joint_specs: The specs of the joint observation and the joint action.
    """

    def __init__(
        self,
        observation_specs: Mapping[str, Nest],
        action_specs: Mapping[str, Nest],
        state_spec: Nest,
        takes_turns: bool,
        signals: Sequence[str],
        seating: Seating,
    ) -> None:
        self.players, self.takes_turns = tuple(observation_specs), takes_turns
        self.state_spec, self._has_ids = state_spec, seating.player_id
        self._specs = {x: (observation_specs[x], action_specs[x]) for x in self.players}
        joint = ledger_spec(len(self.players), signals)
        joint["players"] = dict(observation_specs)
        if state_spec is not None:
            joint["state"] = state_spec
        self.joint_specs = joint, dict(action_specs)
        self.teams = self._named_teams(seating.teams or {})
        self._add_other_teams()

    def _named_teams(self, wanted: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
        teams, taken = {}, set()
        for team, names in wanted.items():
            listed = names if isinstance(names, list | tuple) else [names]
            found = {x for name in listed for x in self._matching(team, str(name))}
            members = teams[team] = tuple(x for x in self.players if x in found)
            if not members:
                raise SestetError(f"The team {team} has no players.")
            for player in members:
                if player in taken:
                    raise SestetError(f"{player} is in two teams.")
                if self._specs[player] != self._specs[members[0]]:
                    raise SestetError(
                        f"{members[0]} and {player} have different spaces, so they "
                        f"cannot share the policy of the team {team}."
                    )
            taken |= found
        return teams

    def _matching(self, team: str, pattern: str) -> list[str]:
        if pattern in self.players:
            return [pattern]
        if found := fnmatch.filter(self.players, pattern):
            return found
        raise SestetError(
            f"The team {team} names {pattern!r}, which is not a "
            f"player.{suggest(pattern, self.players)} They are "
            f"{', '.join(self.players):.300}."
        )

    def _add_other_teams(self) -> None:
        """Players in no named team share a policy where their spaces are equal."""
        taken = {player for team in self.teams.values() for player in team}
        left = [x for x in self.players if x not in taken]
        while left:
            members = tuple(x for x in left if self._specs[x] == self._specs[left[0]])
            left = [x for x in left if x not in members]
            name = re.sub(r"^[\W\d]+|[\W\d_]+$", "", members[0]) or "players"
            name = stem = re.sub(r"\W+", "_", name)
            for number in range(2, len(self.teams) + 2):
                name = f"{stem}_{number}" if name in self.teams else name
            self.teams[name] = members

    def seats(self, team: str) -> list[int]:
        """Where a team's players are among `players`."""
        return [self.players.index(x) for x in self.teams[team]]

    def observation_spec(self, team: str) -> Nest:
        """One team member's observation spec, offering any global state to critics."""
        members = self.teams[team]
        spec = self._specs[members[0]][0]
        if self._has_ids:
            spec = _with_id(spec, Spec([], tf.int32, 0, len(members) - 1, True))
        return specs.offering(spec, self.state_spec)

    def action_spec(self, team: str) -> Nest:
        """The action spec of one of the team's players."""
        return self._specs[self.teams[team][0]][1]

    def own_specs(self) -> tuple[Nest, Nest]:
        """Both specs of one player; with several teams, dicts of them by team."""
        observations = {x: self.observation_spec(x) for x in self.teams}
        actions = {x: self.action_spec(x) for x in self.teams}
        if len(self.teams) > 1:
            return observations, actions
        (team,) = self.teams
        return observations[team], actions[team]

    def empty_masks(self, joint: Nest) -> dict[str, tf.Tensor]:
        """`masks.empty_masks`, for those who act on joint observations [N]."""
        faults: dict[str, tf.Tensor] = {}
        for team in self.teams:
            acting = tf.gather(joint["acting"], self.seats(team), axis=1)
            absent = blanks(self.observation_spec(team), *acting.shape)
            seen = nests.merge_time(
                nests.select(acting, self.view(team, joint), absent)
            )
            found = masks.empty_masks(seen, self.action_spec(team))
            faults |= {f"{team}: {complaint}": x for complaint, x in found.items()}
        return faults

    def view(self, team: str, joint: Nest) -> Nest:
        """What a team's M players see, [N, M], in joint observations [N]."""
        each = [joint["players"][x] for x in self.teams[team]]
        seen = nests.stack(each, 1)
        if self._has_ids:
            size = nests.shape_of(joint["acting"])[0]
            seen = _with_id(seen, tf.tile(tf.range(len(each))[None], [size, 1]))
        return seen


def _with_id(observation: Nest, number: Any) -> dict[str, Nest]:
    if not isinstance(observation, Mapping):
        observation = {"observation": observation}
    if ID_KEY in observation:
        raise SestetError(f"The players' observations already have a {ID_KEY!r}.")
    return {**observation, ID_KEY: number}


def require_one_player(env: Any, what: str) -> None:
    """Raises an error if `env` has several players, which `what` does not support."""
    if env.roster is not None:
        raise SestetError(
            f"{env.name} has several players, and {what} supports only one player."
        )
