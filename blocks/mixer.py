"""Team values: VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018)."""

from typing import Any, NamedTuple

import sonnet as snt
import tensorflow as tf

from sestet import networks
from sestet.networks.layers.mlp import linear
from sestet.utils import nests, settings, specs
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition

_MIXING_UNITS, _HIDDEN_UNITS = 32, 64
# A player's index in its team is given to the hypernetwork in this many bits.
_BITS = 14


class TeamBatch(NamedTuple):
    """A batch of B teams of M players, seen both by player and by team.

    Attributes:
        players: Transitions [T, B * M] of single players, with the team's outcome.
        state: Their policy state at the first time step.
        team: Transitions [T, B]. Their observations are for a `Mixer`.
    """

    players: Transition
    state: Nest
    team: Transition

    @classmethod
    def of(cls, batch: Transition, state: Nest) -> "TeamBatch":
        """Builds the batch from the arguments of a `DataRequest.team_update`."""
        length, count, size = nests.shape_of(batch.observation["present"])
        observations = batch.observation, batch.next_observation
        seen, action, reached = tf.nest.map_structure(
            lambda x: tf.reshape(x, [length, count * size, *x.shape[3:]]),
            (observations[0]["players"], batch.action, observations[1]["players"]),
        )
        reward, terminated, truncated = (tf.repeat(x, size, 1) for x in batch[2:5])
        now, later = (
            {key: part for key, part in x.items() if key != "players"}
            for x in observations
        )
        return cls(
            Transition(seen, action, reward, terminated, truncated, reached),
            nests.merge_time(state),
            batch._replace(observation=now, action=(), next_observation=later),
        )


class Mixer(snt.Module):
    """Combines players' values into a team's value that rises with each of them.

    The team's best joint action is therefore each player's own best action. "vdn" sums
    the values. "qmix" is a network with one hidden layer. Hypernetworks make its
    weights from the global state or, without one, from the players' mean features. A
    player's weights also depend on its index, so a mixer fits a team of any size.

    Args:
        kind: "vdn" or "qmix".
        trunk: The players' trunk.
        state_spec: The spec of the global state, or None.
        normalize: Whether to standardise the state.
    """

    def __init__(
        self,
        kind: str,
        trunk: networks.Trunk,
        state_spec: Nest = None,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        self._is_a_sum, self.encoder = kind == "vdn", None
        if kind not in ("vdn", "qmix"):
            raise SestetError(f'mixer must be None, "vdn" or "qmix"; got {kind!r}.')
        if self._is_a_sum:
            return
        team = {"present": tf.ones([1, 1], tf.bool)}
        if state_spec is not None:
            self.encoder = networks.Encoder(state_spec, None, normalize)
            team["state"] = specs.zeros(state_spec, 1)
        self.first_weights = _hypernetwork(_MIXING_UNITS)
        self.first_biases = _hypernetwork(_MIXING_UNITS, hidden=0)
        self.second_weights = _hypernetwork(_MIXING_UNITS)
        self.state_value = _hypernetwork(1, _MIXING_UNITS)
        self(tf.zeros([1]), tf.zeros([1, trunk.size]), team)

    @classmethod
    def for_agent(cls, agent: Any, base: Any) -> "Mixer | None":
        """The mixer that `agent.mixer` names, for an agent derived from `base`."""
        if agent.mixer is None:
            return None
        if agent.mixer not in ("vdn", "qmix"):
            settings.refuse(agent, "mixer", 'None, "vdn" or "qmix"')

        def overrides(*names: str) -> bool:
            own = type(agent)
            return any(getattr(own, x, 0) is not getattr(base, x, 0) for x in names)

        if overrides("loss", "learn_from", "update") and not overrides(
            "team_loss", "team_update"
        ):
            settings.refuse(
                agent,
                "mixer",
                "None, as the agent overrides its loss or update and defines no "
                "`team_loss`",
            )
        both = agent.global_state_spec, agent.normalize_observations
        return cls(agent.mixer, agent.trunk, *both)

    def __call__(self, values: tf.Tensor, features: tf.Tensor, team: Nest) -> tf.Tensor:
        """The values [N] of teams, in which absent players count for nothing.

        Args:
            values: [N * M], of each player's action.
            features: [N * M, F], of each player's observation.
            team: Observations [N] of a `TeamBatch.team`.
        """
        present = team["present"]
        count, size = nests.shape_of(present)
        values = tf.where(present, tf.reshape(values, [count, size]), 0.0)
        if self._is_a_sum:
            return tf.reduce_sum(values, 1)
        state = self._context(features, team)
        bits = tf.cast(tf.range(size)[:, None] // 2 ** tf.range(_BITS) % 2, tf.float32)
        each = tf.concat([tf.repeat(state, size, 0), tf.tile(bits, [count, 1])], 1)
        first = nests.split_time(tf.abs(self.first_weights(each)), count, size)
        hidden = tf.reduce_sum(values[..., None] * first, 1) + self.first_biases(state)
        mixed = tf.nn.elu(hidden) * tf.abs(self.second_weights(state))
        return tf.reduce_sum(mixed, 1) + self.state_value(state)[:, 0]

    def _context(self, features: tf.Tensor, team: Nest) -> tf.Tensor:
        if self.encoder is None:
            shares = tf.cast(team["present"], tf.float32)[..., None]
            each = nests.split_time(features, *nests.shape_of(team["present"]))
            total = tf.reduce_sum(tf.stop_gradient(each) * shares, 1)
            return tf.math.divide_no_nan(total, tf.reduce_sum(shares, 1))
        if "state" not in team:
            raise SestetError(
                "The mixer was built for a global state, which the environment does "
                "not give. Build the agent from this environment's observation_spec."
            )
        return self.encoder(team["state"])

    def update(self, team: Nest, reducer: Reducer) -> None:
        """Adds observations of a `TeamBatch.team` to the state's statistics."""
        if self.encoder is not None:
            self.encoder.update(team["state"], reducer)


def _hypernetwork(size: int, hidden: int = _HIDDEN_UNITS) -> snt.Module:
    layers = [networks.MLP([hidden])] if hidden else []
    return snt.Sequential([*layers, linear(size, 0.3)])
