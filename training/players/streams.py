"""A team's part of a joint rollout: a stream for each player, or one for the team."""

import tensorflow as tf

from sestet.envs.roster import Roster
from sestet.training.collecting.lineup import LEARNS, beside_state
from sestet.training.players.turns import Streams
from sestet.utils import nests
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition


class TeamRollout:
    """Reads joint transitions [K, B] and their policy states, for a team of M."""

    def __init__(
        self, roster: Roster, team: str, batch: Transition, states: Nest
    ) -> None:
        self._roster, self._team, self._batch = roster, team, batch
        self._states, self._shape = states[team], batch.reward.shape
        self._extras = batch.extras["teams"][team]
        actions = [batch.action[player] for player in roster.teams[team]]
        self._action = nests.stack(actions, 2)
        self._acted = self._own(batch.observation["acting"] & batch.extras[LEARNS])

    def _own(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, self._roster.seats(self._team), axis=2)

    def _outcome(self, name: str) -> tf.Tensor:
        return self._own(self._batch.next_observation[name])

    def _signals(self, names: Nest) -> dict[str, tf.Tensor]:
        return {x: self._own(self._batch.next_observation["signals"][x]) for x in names}

    def _seen(self, joint: Nest, with_state: bool = False) -> Nest:
        joint = nests.merge_time(joint)
        seen = self._roster.view(self._team, joint)
        seen = beside_state(seen, joint) if with_state else seen
        return nests.split_time(seen, *self._shape)

    def apart(self, signal_names: Nest, with_state: bool) -> Streams:
        """Its B * M players' streams."""
        steps = Transition(
            self._seen(self._batch.observation, with_state),
            self._action,
            self._outcome("reward"),
            self._outcome("terminated"),
            self._outcome("truncated"),
            self._seen(self._batch.next_observation, with_state),
            self._extras,
            self._signals(signal_names),
        )
        return tf.nest.map_structure(
            lambda x: tf.reshape(
                x, [x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]]
            ),
            Streams(steps, self._states, self._acted, self._outcome("acting")),
        )

    def together(self, signal_names: Nest) -> Streams:
        """The B teams' streams, as `DataRequest.team_update` describes them.

        The reward is the mean over the M players. The team's episode continues while
        any player acts or may still join, and it bootstraps from the players who were
        truncated.
        """
        batch, acts_next = self._batch, self._outcome("acting")
        cut = self._outcome("truncated")
        goes_on = tf.reduce_any(acts_next, 2)
        truncated = tf.reduce_any(cut, 2) & ~goes_on
        reward, signals = tf.nest.map_structure(
            lambda x: tf.reduce_mean(x, 2),
            (self._outcome("reward"), self._signals(signal_names)),
        )
        steps = Transition(
            self._of_team(batch.observation, self._acted),
            self._action,
            reward,
            batch.done & ~truncated,
            truncated,
            self._of_team(batch.next_observation, acts_next | cut),
            self._extras,
            signals,
        )
        return Streams(steps, self._states, tf.reduce_any(self._acted, 2), goes_on)

    def _of_team(self, joint: Nest, present: tf.Tensor) -> Nest:
        # Give an absent player a teammate's observation, so that blanks stay out of the
        # normaliser's statistics.
        first = tf.argmax(tf.cast(present, tf.int32), 2, tf.int32)[..., None]
        shown = tf.where(present, tf.range(present.shape[2]), first)
        players = tf.nest.map_structure(
            lambda x: tf.gather(x, shown, batch_dims=2), self._seen(joint)
        )
        state = {"state": joint["state"]} if "state" in joint else {}
        return {"players": players, "present": present} | state
