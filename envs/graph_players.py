"""The bases of in-graph environments with several players."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import tensorflow as tf

from sestet.envs import graph_parameters
from sestet.envs.base import TimeStep
from sestet.envs.graph import GraphEnvironment
from sestet.envs.roster import Roster, Seating, blanks, change_of_mean
from sestet.utils import nests, seeds, signals, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.simulator import Simulator, refuse


class JointState(NamedTuple):
    """All that a `MultiPlayerEnvironment` remembers between steps.

    Attributes:
        task: The state that `initial` and `transition` return.
        steps: [B] int32, the steps taken in the current episode.
        alive: [B, P] bool, who has joined and not ended.
        played: [B, P] bool, who has joined.
        sums: The episode's sums [B, P] so far, of the rewards and of each signal.
    """

    task: Nest
    steps: tf.Tensor
    alive: tf.Tensor
    played: tf.Tensor
    sums: Nest


class MultiPlayerEnvironment(GraphEnvironment):
    """An in-graph environment whose P players act at the same time.

    A subclass names its `players`, and sets `observation_spec` and `action_spec` to one
    player's specs. If players differ, it sets `observation_specs` and `action_specs`,
    by player. It writes `initial`, `observe` and `transition`, and may write `acting`.
    For critics and mixers, it may set `state_spec` and write `global_state`.
    """

    players: tuple[str, ...]
    observation_specs: Mapping[str, Nest] | None = None
    action_specs: Mapping[str, Nest] | None = None
    state_spec: Nest = None
    _takes_turns = False
    _seating: Seating | None = None

    @abc.abstractmethod
    def observe(self, state: Nest) -> Nest:
        """A dict of each player's observation [B]. An absent player's is not read."""

    @abc.abstractmethod
    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        """The next state, the rewards [B, P], and what has terminated.

        `action` is a dict by player. `terminated` is [B] for the whole episode, or
        [B, P] for each player. A dict of signals [B, P] may follow.
        """

    def acting(self, state: Nest) -> tf.Tensor:
        """[B, P] bool: who acts next. If none, the episode ends.

        A terminated player stays out until its flag turns false and then true again.
        """
        return tf.ones([self.num_envs, len(self.players)], tf.bool)

    def global_state(self, state: Nest) -> Nest:
        """What only critics and mixers see; by default, all of `state`."""
        return state

    @functools.cached_property
    def _declared(self) -> tuple[dict[str, Nest], dict[str, Nest]]:
        """Each player's specs, as the subclass gave them."""
        players = getattr(self, "players", ())
        if not players or len({x for x in players if isinstance(x, str)}) < len(
            players
        ):
            raise SestetError(f"{self.name}: set players to a tuple of distinct names.")

        def by_player(name: str) -> dict[str, Nest]:
            each = getattr(self, f"{name}s")
            if each is None and hasattr(self, name):
                return dict.fromkeys(players, getattr(self, name))
            if each is None or set(each) != set(players):
                raise SestetError(
                    f"{self.name}: set {name} to the spec that every player has, or "
                    f"{name}s to a dict with the keys {', '.join(players)}."
                )
            return {player: each[player] for player in players}

        return by_player("observation_spec"), by_player("action_spec")

    @functools.cached_property
    def roster(self) -> Roster:  # type: ignore[override]
        seating = self._seating or Seating()
        state = None if seating.hide_state else self.state_spec
        return Roster(
            *self._declared, state, self._takes_turns, self.signal_names, seating
        )

    @property
    def is_seated(self) -> bool:
        """Whether `load` has assigned the players to teams."""
        return self._seating is not None

    def seated(self, seating: Seating) -> Self:
        """A copy with these teams and options, whose specs are those of its roster."""
        if seating.max_players or seating.pad_to:
            raise SestetError(
                f"{self.name} is in the graph, where players and shapes are fixed, so "
                "max_players and pad_to cannot apply."
            )
        declared = self._declared
        other = graph_parameters.sharing(self, self.num_envs)
        vars(other).pop("roster", None)
        vars(other).update(_declared=declared, _seating=seating)
        other.observation_spec, other.action_spec = other.roster.own_specs()
        return other

    @functools.cached_property
    def signal_names(self) -> tuple[str, ...]:  # type: ignore[override]
        """The signals that `transition` returns, found by one eager step."""
        with tf.init_scope():
            seed, action = seeds.make_seed(0), blanks(self._declared[1], self.num_envs)
            return tuple(self._transition(self._initial(seed), action, seed)[3])

    def simulator(self) -> Simulator:
        refuse(self.name, "its players act at the same time, and a search needs turns.")

    def goal_rules(self) -> None:
        return None

    def with_observation_keys(self, keys: tuple[str, ...]) -> Self:
        raise SestetError(
            f"{self.name} is in the graph and has players, so it takes no "
            "observation_keys. Leave those entries out in its `observe`."
        )

    def reset(self, seed: Seed) -> tuple[Any, Nest]:
        task = self._initial(seeds.make_seed(seed))
        acting = self._acting(task)
        zeros, nobody = tf.zeros_like(acting, tf.float32), tf.zeros_like(acting)
        amounts = zeros, dict.fromkeys(self.signal_names, zeros)
        joined = ~nobody if self._takes_turns else acting
        steps = tf.zeros([self.num_envs], tf.int32)
        state = JointState(task, steps, joined, joined, amounts)
        return state, self._joint(state, joined, (acting, nobody, nobody), amounts)

    def step(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, TimeStep]:
        step_seed, reset_seed = seeds.split_seed(seed)
        task, reward, terminated, found = self._transition(
            state.task, action, step_seed
        )
        # A player who has ended rejoins only after `acting` has been false for it.
        is_out = terminated | (self._acting(state.task) & ~state.alive)
        steps, acting = state.steps + 1, self._acting(task) & ~is_out
        over = ~tf.reduce_any(acting, 1)
        cut = tf.zeros_like(over)
        if self.max_episode_steps is not None:
            cut = (steps >= self.max_episode_steps) & ~over
        there, done = state.alive | acting, over | cut
        terminated = there & (terminated | over[:, None])
        alive, amounts = there & ~terminated, (reward, found)
        played = state.played | acting | tf.not_equal(reward, 0)
        sums = tf.nest.map_structure(tf.add, state.sums, amounts)
        after = JointState(task, steps, alive, played, sums)
        flags = acting & ~cut[:, None], terminated, alive & cut[:, None]
        reached = self._joint(after, there, flags, amounts)

        counts = [
            tf.reduce_sum(tf.cast(x, tf.float32), 1) for x in (played, state.played)
        ]
        reward, found = tf.nest.map_structure(
            lambda *x: change_of_mean(*(tf.reduce_sum(y, 1) for y in x), *counts),
            amounts,
            state.sums,
        )
        after, shown = nests.select(done, self.reset(reset_seed), (after, reached))
        return after, TimeStep(reward, over, cut, reached, shown, found)

    def _joint(
        self, state: JointState, there: tf.Tensor, flags: Nest, amounts: Nest
    ) -> Nest:
        joint = dict(zip(("acting", "terminated", "truncated"), flags, strict=True))
        joint |= {"reward": amounts[0], "returns": state.sums[0]}
        joint["played"] = tf.cast(state.played, tf.float32)
        joint["players"] = self._seen(state.task, there)
        if self.signal_names:
            joint["signals"] = amounts[1]
        if self.roster.state_spec is not None:
            whole = self.global_state(state.task)
            joint["state"] = self._conform(whole, self.state_spec, "global_state")
        return joint

    def _seen(self, state: Nest, there: tf.Tensor) -> dict[str, Nest]:
        spec = self._declared[0]
        seen = self._conform(self.observe(state), spec, "observation")
        return {
            x: nests.select(there[:, i], seen[x], blanks(spec[x], self.num_envs))
            for i, x in enumerate(self.players)
        }

    def _acting(self, state: Nest) -> tf.Tensor:
        flags = tf.TensorSpec([len(self.players)], tf.bool)
        return self._conform(self.acting(state), flags, "acting")

    def _given(self, state: Nest, action: Nest) -> Nest:
        """The part of a joint action that `transition` receives."""
        return action

    def _transition(self, state: Nest, action: Nest, seed: Seed) -> Any:
        graph_parameters.note_trace(self)
        action = self._conform(action, self._declared[1], "action")
        result = self.transition(state, self._given(state, action), seed)
        fits = isinstance(result, tuple | list) and len(result) in (3, 4)
        if not (fits and all(isinstance(x, Mapping) for x in result[3:])):
            raise SestetError(
                f"{self.name}: transition must return (state, rewards, terminated), "
                "and may add a dict of signals."
            )
        count, terminated = len(self.players), tf.convert_to_tensor(result[2])
        if terminated.dtype.is_floating:
            raise SestetError(f"{self.name}: terminated: expected dtype bool.")
        if terminated.shape.rank == 1:
            terminated = nests.stack([terminated] * count, 1)
        found, each = dict(*result[3:]), tf.TensorSpec([count])
        wanted = dict.fromkeys(signals.checked_names(found), each)
        return (
            self._conform(result[0], specs.specs_of(state), "state"),
            self._conform(result[1], each, "rewards"),
            self._conform(terminated, tf.TensorSpec([count], tf.bool), "terminated"),
            self._conform(found, wanted, "signals"),
        )


class TurnBasedEnvironment(MultiPlayerEnvironment):
    """An in-graph environment in which one of P players moves in each step.

    A subclass names its `players`, sets `observation_spec` and `action_spec` to one
    player's specs, and writes `initial`, `to_move`, `observe` and `transition`. Turns
    need not alternate.
    """

    _takes_turns = True

    @abc.abstractmethod
    def to_move(self, state: Nest) -> tf.Tensor:
        """[B] integers: whose turn it is, as an index into `players`."""

    @abc.abstractmethod
    def observe(self, state: Nest) -> Nest:
        """What the player to move sees."""

    @abc.abstractmethod
    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        """The next state, every player's rewards [B, P], and what has terminated.

        `action` [B] is the moving player's. `terminated` is [B] for the whole episode,
        or [B, P] for each player. A dict of signals [B, P] may follow.
        """

    def observe_as(self, state: Nest, seat: int) -> Nest:
        """What the player in `seat` sees; needed only to bootstrap at a time limit."""
        raise SestetError(
            f"{self.name} has a time limit, at which every player needs a last "
            f"observation. Give {type(self).__name__} a method observe_as(state, seat)."
        )

    def acting(self, state: Nest) -> tf.Tensor:
        mover = self._conform(
            self.to_move(state), tf.TensorSpec([], tf.int32), "to_move"
        )
        return tf.equal(mover[:, None], tf.range(len(self.players)))

    def simulator(self) -> Simulator:
        if len(self.players) > 2 or not getattr(self, "zero_sum", True):
            refuse(self.name, "a search needs one player, or two in a zero-sum game.")
        if self.observation_spec != self._declared[0][self.players[0]]:
            refuse(
                self.name,
                "a search gives both players one policy, on what `observe` returns. "
                "Load it without teams and player_id. If it has a state_spec and hides "
                "nothing from its players, load it with hide_state=True.",
            )

        def to_move(state: Nest) -> tf.Tensor:
            return tf.cast(self._acting(state)[:, 1], tf.int32)

        has_turns = len(self.players) > 1
        return self._simulator(MultiPlayerEnvironment, to_move if has_turns else None)

    def _simulated(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        joint = dict.fromkeys(self.players, action)
        state, rewards, terminated, _ = self._transition(state, joint, seed)
        return state, rewards, ~tf.reduce_any(self._acting(state) & ~terminated, 1)

    def _seen(self, state: Nest, there: tf.Tensor) -> dict[str, Nest]:
        spec = self._declared[0][self.players[0]]
        seen = self._conform(self.observe(state), spec, "observation")
        if self.max_episode_steps is None:
            return dict.fromkeys(self.players, seen)
        acting = self._acting(state)
        return {
            player: nests.select(
                acting[:, seat],
                seen,
                self._conform(self.observe_as(state, seat), spec, "observe_as"),
            )
            for seat, player in enumerate(self.players)
        }

    def _given(self, state: Nest, action: Nest) -> Nest:
        acting, chosen = self._acting(state), action[self.players[0]]
        for seat, player in list(enumerate(self.players))[1:]:
            chosen = nests.select(acting[:, seat], action[player], chosen)
        return chosen
