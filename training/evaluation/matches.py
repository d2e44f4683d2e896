"""Scoring a policy by games against a fixed opponent, from every seat."""

import os
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.envs.roster import Roster
from sestet.training.compiling.compilation import Mode
from sestet.training.evaluation import scoring
from sestet.training.opponents import sides
from sestet.training.policies import policy_specs
from sestet.training.runs.run_directory import read_policy
from sestet.utils import seeds, settings
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError, suggest
from sestet.utils.transition import Transition

RANDOM = "random"
_OPENING = 2


class SeatRecord(NamedTuple):
    """How the games that a policy played from one seat, or for one team, ended."""

    wins: int
    draws: int
    losses: int


class Match(scoring.Evaluation):
    """An `Evaluation` against an opponent, whose returns are the policy's own.

    A game is won if that return is above the mean of the other sides', and lost if it
    is below.

    Attributes:
        seats: The `wins`, `draws` and `losses` in each seat, by the name of the player
            or, with several teams, of the team.
        opening: How many of each game's first moves were random.
    """

    seats: Mapping[str, SeatRecord] = types.MappingProxyType({})
    opening: int = 0

    @property
    def wins(self) -> int:
        return sum(x.wins for x in self.seats.values())

    @property
    def draws(self) -> int:
        return sum(x.draws for x in self.seats.values())

    @property
    def losses(self) -> int:
        return sum(x.losses for x in self.seats.values())


def roster_for_games(env: Environment) -> Roster:
    """The environment's roster. Raises an error unless it has two players or more."""
    if not isinstance(env, Environment):
        raise SestetError(f"Expected an environment from envs.load, got {env!r}.")
    if env.roster is None or len(env.roster.players) < 2:
        raise SestetError(
            f"{env.name} has one player, so it has no seat for an opponent."
        )
    return env.roster


def built_in_opponents(env: Environment) -> dict[str, Any]:
    """The random player and the game's scripted players, by name."""
    return {RANDOM: None, **getattr(env, "scripted_players", dict)()}


def find_opponent(opponent: Any, env: Environment) -> Any:
    """Resolves a name or a path to a policy or a script; None is the random player."""
    known = built_in_opponents(env)
    if isinstance(opponent, str) and opponent in known:
        return known[opponent]
    if isinstance(opponent, str | os.PathLike):
        if not os.path.isdir(opponent):
            raise SestetError(
                f"Unknown opponent {str(opponent)!r}.{suggest(str(opponent), known)} "
                f"Give {', '.join(known)}, or the folder of a run or an export."
            )
        opponent = read_policy(opponent)
    if not _is_script(opponent):
        try:
            policy_specs.require_fit(opponent, env)
        except SestetError as error:
            raise SestetError(f"The opponent cannot play: {error}") from error
    return opponent


def _is_script(opponent: Any) -> bool:
    return opponent is None or (
        callable(opponent) and not hasattr(opponent, "initial_state")
    )


class _Side(scoring.Evaluator):
    """An evaluator that scores only the players in `seats`.

    Attributes:
        seats: [P] bool.
        outcomes: For each game so far, 1 for a win, 0 for a draw and -1 for a loss.
        endings: The distinct final joint observations of those games.
    """

    def take(self, seats: np.ndarray) -> None:
        """Begins a series of games in these seats."""
        self.seats = seats
        self.outcomes: list[int] = []
        self.endings: set[bytes] = set()

    def _play(self) -> tuple[Transition, np.ndarray]:
        batch, successes = super()._play()
        joint = batch.next_observation
        reward, signals = tf.nest.map_structure(
            lambda x: tf.constant(np.asarray(x)[..., self.seats].mean(-1)),
            (joint["reward"], {name: joint["signals"][name] for name in batch.signals}),
        )
        return batch._replace(reward=reward, signals=signals), successes

    def _note_ends(self, batch: Transition, ends: np.ndarray) -> None:
        last = tf.nest.map_structure(
            lambda x: np.asarray(x)[ends], batch.next_observation
        )
        self.outcomes.extend(outcomes(last["returns"], self.seats))
        for leaves in zip(*tf.nest.flatten(last), strict=True):
            self.endings.add(b"".join(x.tobytes() for x in leaves))


def outcomes(returns: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """From returns [..., P], whether `seats` won (1), drew (0) or lost (-1)."""
    own, others = returns[..., seats].mean(-1), returns[..., ~seats].mean(-1)
    return np.where(np.isclose(own, others), 0, np.sign(own - others)).astype(int)


class Matches:
    """Plays repeated matches between one policy and one opponent, traced once.

    Every side's games start from the same seed, so that luck cancels out. It takes
    the arguments of an `Evaluator`, and an opponent from `find_opponent`.
    """

    success_rate = None

    def __init__(
        self,
        policy: Any,
        env: Environment,
        mode: Mode,
        sample: bool,
        needs_cost: bool = False,
        *,
        opponent: Any,
        search: bool = False,
    ) -> None:
        roster = roster_for_games(env)
        policy_specs.require_fit(policy, env)
        self._sides = sides.sides_of(roster)
        self._side, self._opening = (
            tf.Variable(0, trainable=False, dtype=tf.int64) for _ in range(2)
        )
        self._may_repeat = roster.takes_turns and not (sample or _is_script(opponent))
        if _is_script(opponent):
            away = sides.scripted(roster, opponent)
        else:
            away = scoring.behaviour_in(env, opponent, sample)
            # The opponent may have ops that XLA rejects, or be on another device.
            mode = Mode.GRAPH if mode is Mode.XLA else mode

        def choose_side(size: int, _: tf.Tensor) -> tf.Tensor:
            return tf.fill([size], tf.cast(self._side, tf.int32))

        both = sides.versus(
            roster, scoring.behaviour_in(env, policy, sample, search), away, choose_side
        )
        both = sides.after_opening(roster, both, self._opening)
        self._evaluator = _Side(policy, env, mode, sample, needs_cost, both)
        self.compile = self._evaluator.compile

    def _series(
        self, episodes: int, seed: seeds.Seed, opening: int
    ) -> tuple[Match, bool]:
        """The result, and whether every side only repeated the same game."""
        self._opening.assign(opening)
        evaluator, repeats = self._evaluator, episodes > len(self._sides)
        parts, records, costs = [], {}, {}
        for index, (name, seats) in enumerate(self._sides.items()):
            self._side.assign(index)
            evaluator.take(seats)
            if games := len(range(index, episodes, len(self._sides))):
                parts.append(evaluator(games, seed))
                if name in parts[-1].team_costs:
                    costs[name] = parts[-1].team_costs[name]
            wins, losses = map(evaluator.outcomes.count, (1, -1))
            records[name] = SeatRecord(wins, games - wins - losses, losses)
            repeats &= len(evaluator.endings) <= 1
        returns = tuple(x for part in parts for x in part.returns)
        lengths = tuple(x for part in parts for x in part.lengths)
        result = Match(float(np.mean(returns)), float(np.mean(lengths)), episodes)
        result.returns, result.lengths = returns, lengths
        result.signals = {
            name: tuple(x for part in parts for x in part.signals.get(name, ()))
            for name in parts[0].signals
        }
        result.seats, result.opening, result.team_costs = records, opening, costs
        return result, repeats

    def __call__(
        self, episodes: int, seed: seeds.Seed, opening: int | None = None
    ) -> Match:
        episodes = settings.count(episodes, "episodes")
        result, repeats = self._series(episodes, seed, opening or 0)
        is_long = min(result.lengths) > 2 * _OPENING
        if opening is None and self._may_repeat and repeats and is_long:
            return self._series(episodes, seed, _OPENING)[0]
        return result


def play_match(
    policy: Any,
    env: Environment,
    opponent: Any = RANDOM,
    episodes: int = 100,
    *,
    seed: int = 0,
    sample: bool = False,
    search: bool = False,
    opening: int | None = None,
) -> Match:
    """Plays a policy against an opponent, in an equal share of games from each seat.

    Args:
        policy: An agent, a frozen copy, a loaded export or a run directory.
        env: An environment with players. It is reset.
        opponent: Anything that `policy` may be; "random"; the name of one of the game's
            `scripted_players`; or a function in TensorFlow ops from a batch of
            observations and a seed to actions.
        episodes: The total number of games.
        seed: The seed of the games.
        sample: Whether both policies sample their actions, instead of acting greedily.
        search: Whether `policy` searches before each move, as AlphaZero can.
        opening: How many of each game's first moves are random. By default none; but
            2 if two policies would otherwise play the same game every time.
    """
    settings.require(settings.Flag, sample=sample, search=search)
    settings.require(settings.Whole | None, opening=opening)
    roster_for_games(env)
    if isinstance(policy, str | os.PathLike):
        policy = read_policy(policy)
    opponent = find_opponent(opponent, env)
    with devices.scope(policy.steps.device if isinstance(policy, Agent) else None):
        matches = Matches(
            policy, env, Mode.GRAPH, sample, opponent=opponent, search=search
        )
        return matches(episodes, seed, opening)
