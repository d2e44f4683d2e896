"""Games between two policies: assigning seats, and choosing each seat's action."""

import functools
import warnings
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.envs.roster import Roster
from sestet.training.collecting import lineup
from sestet.training.collecting.collection import Behaviour, Collector
from sestet.training.collecting.ownership import Claim
from sestet.training.compiling.compilation import Mode
from sestet.utils import masks, nests, seeds, specs
from sestet.utils.nests import Nest

_NO_NOTE = -1
_TRIAL_CHUNK, _TRIAL_STEPS, _TRIAL_GAMES, _ENOUGH_GAMES = 50, 5_000, 50, 5


def sides_of(roster: Roster) -> dict[str, np.ndarray]:
    """The seats [P] bool of each team; or where there is one team, of each player."""
    groups = roster.teams
    if len(groups) == 1:
        groups = {player: (player,) for player in roster.players}
    return {name: np.isin(roster.players, group) for name, group in groups.items()}


def scripted(roster: Roster, script: Callable[..., Nest] | None = None) -> Behaviour:
    """All players act by a function of observations and a seed, or else at random."""

    def of_team(team: str) -> Behaviour:
        spec = roster.action_spec(team)
        choose = script or functools.partial(masks.random_action, spec)

        def act(observation: Nest, state: Nest, seed: tf.Tensor) -> Nest:
            action = specs.conform(choose(observation, seed), spec, 1, "action")
            return action, (), state

        return Behaviour(lambda size: (), lambda state, done: state, act)

    return lineup.joint_behaviour(roster, {x: of_team(x) for x in roster.teams})


def _sharing_seats(
    roster: Roster,
    home: Behaviour,
    away: Behaviour,
    key: str,
    assign: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
) -> Behaviour:
    """Splits the seats between two joint behaviours. Only `home` is learned from.

    Args:
        roster: The environment's roster.
        home: Gives the extras. Its policy state stays at the top of the joint state.
        away: Acts in the other seats.
        key: The key for the rest of the policy state. It must not be an identifier, so
            that it cannot clash with a team's name.
        assign: Given a note (an integer [B] kept between steps) and a seed, returns
            `home`'s seats [B, P] and the next note. An episode's first note is
            `_NO_NOTE`.
    """

    def split(state: Nest) -> tuple[Nest, Nest, tf.Tensor]:
        own = {name: part for name, part in state.items() if name != key}
        return own, state[key]["away"], state[key]["note"]

    def joined(own: Nest, other: Nest, note: tf.Tensor) -> Nest:
        return {**own, key: {"away": other, "note": note}}

    def initial_state(size: int) -> Nest:
        note = tf.fill([size], _NO_NOTE)
        return joined(home.initial_state(size), away.initial_state(size), note)

    def reset_state(state: Nest, done: tf.Tensor) -> Nest:
        own, other, note = split(state)
        own, other = home.reset_state(own, done), away.reset_state(other, done)
        return joined(own, other, tf.where(done, _NO_NOTE, note))

    def plan(world: Nest, joint: Nest, state: Nest, seed: tf.Tensor) -> Nest:
        own, other, note = split(state)
        own_seed, other_seed, seating_seed = seeds.split_seed(seed, 3)
        at_home, note = assign(note, seating_seed)
        act = functools.partial(home.plan, world) if home.plan else home.act
        action, extras, own = act(joint, own, own_seed)
        answer, _, other = away.act(joint, other, other_seed)
        action = {
            player: nests.select(at_home[:, seat], action[player], answer[player])
            for seat, player in enumerate(roster.players)
        }
        extras = {**extras, lineup.LEARNS: extras[lineup.LEARNS] & at_home}
        return action, extras, joined(own, other, note)

    return home._replace(
        initial_state=initial_state,
        reset_state=reset_state,
        act=functools.partial(plan, None),
        plan=home.plan and plan,
    )


def versus(
    roster: Roster,
    home: Behaviour,
    away: Behaviour,
    choose_side: Callable[[int, tf.Tensor], tf.Tensor],
) -> Behaviour:
    """Has `home` play one side for a whole episode, and `away` all the others.

    `choose_side` takes B and a seed, and returns that side's index [B] in `sides_of`.
    An index one past the last side gives `home` every seat.
    """
    seats = np.stack([*sides_of(roster).values(), np.ones(len(roster.players), bool)])

    def assign(side: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        side = tf.where(
            tf.equal(side, _NO_NOTE), choose_side(side.shape[0], seed), side
        )
        return tf.gather(seats, side), side

    return _sharing_seats(roster, home, away, "other-side", assign)


def after_opening(roster: Roster, play: Behaviour, steps: tf.Variable) -> Behaviour:
    """`play`, except that the first `steps` moves of each episode are random."""

    def assign(last: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_over = last + 1 >= tf.cast(steps, tf.int32)
        return tf.tile(is_over[:, None], [1, len(roster.players)]), last + 1

    return _sharing_seats(roster, play, scripted(roster), "random-opening", assign)


def _are_opposed(returns: np.ndarray) -> bool | None:
    """Whether returns [games, sides] have a constant sum; None if it is unclear."""
    sums, scale = returns.sum(1), np.abs(returns).max(initial=0)
    if np.any(np.abs(sums - sums[:1]) > 1e-4 * scale):
        return False
    if len(returns) < _ENOUGH_GAMES or not scale:
        return None
    is_contested = np.ptp(returns, axis=0).any() or abs(sums[0]) <= 1e-4 * scale
    return True if is_contested else None


def _random_games(env: Environment, roster: Roster) -> tuple[bool | None, bool]:
    """Plays random games: `_are_opposed`'s verdict, and if any return was not 0."""
    sides = np.stack(list(sides_of(roster).values()), 1)
    collector = Collector(scripted(roster), env, _TRIAL_CHUNK, Mode.GRAPH)
    Claim(env).take()
    collector.start(0)
    returns, verdict = np.zeros([0, len(roster.players)]), None
    for _ in range(_TRIAL_STEPS // _TRIAL_CHUNK):
        batch = collector.next_batch()
        ended = np.asarray(batch.next_observation["returns"])[np.asarray(batch.done)]
        returns = np.concatenate([returns, ended])
        # A team's players may split its reward or each get all of it, so try both the
        # sum and the mean.
        verdicts = [_are_opposed(returns @ x) for x in (sides, sides / sides.sum(0))]
        verdict = any(verdicts) or (None if None in verdicts else False)
        if verdict is not None or len(returns) >= _TRIAL_GAMES:
            break
    return verdict, bool(returns.any())


def is_zero_sum(env: Environment) -> bool:
    """Whether the players' returns have the same sum in every episode.

    An in-graph environment may declare this as `zero_sum`. Otherwise, random games are
    played until the answer is clear.
    """
    roster = env.roster
    if roster is None or len(roster.players) < 2:
        return False
    if (declared := getattr(env, "zero_sum", None)) is not None:
        return bool(declared)
    if env.backend == "graph" or (copy := env.clone(1)) is None:
        verdict, paid = _random_games(env, roster)
    else:
        with copy:
            verdict, paid = _random_games(copy, roster)
    if roster.takes_turns and not paid:
        warnings.warn(
            f"{env.name} gave no reward in random games, so it is not known to be "
            "zero-sum, and is trained without self-play. Set Trainer.self_play to True "
            "or False.",
            stacklevel=2,
        )
    return bool(verdict)
