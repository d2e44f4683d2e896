"""A game in the terminal, between a person and a run's policy."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.envs.game import Game, board_text
from sestet.envs.roster import Roster
from sestet.training.evaluation import matches, scoring, searching
from sestet.training.policies import policy_specs
from sestet.training.runs import files
from sestet.training.runs.run_directory import read_policy
from sestet.training.runs.run_environment import load_environment
from sestet.utils import masks, nests, seeds, settings
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

_QUIT = ("q", "quit")


def _array_text(array: np.ndarray) -> str:
    """An array as text. Two binary planes that never overlap are drawn as a board."""
    is_flags = array.ndim == 3 and array.shape[2] == 2 and np.isin(array, (0, 1)).all()
    if is_flags and not array.all(2).any():
        cells = np.where(array[..., 0], "X", np.where(array[..., 1], "O", "."))
        return board_text(cells)
    array = array.astype(int) if array.dtype == bool else array
    planes = np.moveaxis(array, -1, 0) if array.ndim == 3 else array
    return np.array2string(planes, threshold=array.size)


def _observation_text(observation: Nest) -> str:
    leaves = nests.flatten_with_paths(masks.without_mask(observation))
    return "\n".join(
        f"{nests.path_name('observation', path)}:\n" * (len(leaves) > 1)
        + _array_text(np.asarray(leaf[0]))
        for path, leaf in leaves
    )


def _ask(observation: Nest, spec: Spec) -> int | None:
    """Asks for a legal move; None if the person quits."""
    legal = np.arange(int(spec.minimum), int(spec.maximum) + 1)
    if (allowed := masks.allowed_values(observation, (), spec)) is not None:
        legal = legal[np.asarray(allowed[0, 0])]
    moves = list(map(str, legal))
    while True:
        try:
            answer = input(f"Your move ({' '.join(moves)}; q to quit): ").strip()
        except EOFError:
            print()
            return None
        if answer.lower() in _QUIT:
            return None
        if answer in moves:
            return int(answer)
        print(f"{answer!r} is not one of your moves.")


def _seat_of(roster: Roster, seat: str | int) -> int:
    for index, player in enumerate(roster.players):
        if str(seat) == player:
            return index
    if str(seat) in map(str, range(len(roster.players))):
        return int(seat)
    raise SestetError(
        f"There is no seat {seat!r}. Give one of {', '.join(roster.players):.300}, or "
        "its place among them, from 0."
    )


def _game(
    policy: Any, env: Environment, seat: int, seed: int, sample: bool, search: bool
) -> float | None:
    roster = matches.roster_for_games(env)
    person, behaviour = (
        roster.players[seat],
        scoring.behaviour_in(env, policy, sample, search),
    )
    spec = roster.joint_specs[1][person]
    if not isinstance(spec, Spec) or spec.shape or masks.choice_counts(spec) is None:
        raise SestetError(
            f"In {env.name}, a move is not one whole number, so it cannot be typed. To "
            "record an episode, give --out."
        )

    def show(task: Nest, joint: Nest) -> None:
        text = env.show(task) if isinstance(env, Game) else None
        print(f"\n{text or _observation_text(joint['players'][person])}\n")

    print(f"You play {env.name} as {person}.")
    (world, joint), state = env.reset(seed), behaviour.initial_state(1)
    for step in range(scoring.most_steps(env)):
        act_seed, step_seed = seeds.split_seed(seeds.fold_seed(seed, step))
        acting, task = np.asarray(joint["acting"][0]), getattr(world, "task", None)
        act = behaviour.act
        if behaviour.plan and not acting[seat]:
            act = functools.partial(behaviour.plan, world)
        with scoring.plain_assertions(env):
            action, _, state = act(joint, state, act_seed)
        if acting[seat]:
            show(task, joint)
            if (move := _ask(joint["players"][person], spec)) is None:
                return None
            action[person] = tf.constant([move], spec.dtype)
        for other in set(np.flatnonzero(acting)) - {seat}:
            name = roster.players[other]
            print(f"{name} plays {np.asarray(action[name])[0]}.")
        world, result = env.step(world, action, step_seed)
        joint = result.next_observation
        if tf.logical_or(result.terminated, result.truncated)[0]:
            # `step` has already reset the game, so redo the last move to show the final
            # board.
            if isinstance(env, Game):
                last = action[roster.players[np.argmax(acting)]]
                task = env.transition(task, last, seeds.split_seed(step_seed)[0])[0]
            show(task, joint)
            break
    returns = np.asarray(joint["returns"][0])
    outcome = matches.outcomes(returns, np.arange(len(returns)) == seat)
    verdict = ("A draw", "You win", "You lose")[outcome]
    print(f"{verdict}. Your return is {returns[seat] + 0:g}.")
    return float(returns[seat])


def play_in_terminal(
    run_dir: files.PathLike,
    *,
    seat: str | int = 0,
    env: str | None = None,
    best: bool = False,
    seed: int = 0,
    sample: bool = False,
    search: bool | None = None,
) -> float | None:
    """Lets a person play one game against a run, with moves from standard input.

    Args:
        run_dir: The run whose policy takes all other seats.
        seat: The person's seat: a player's name, or its index.
        env: The environment's name; by default the run's own.
        best: Whether the best policy plays, and not the last.
        seed: The seed of the game.
        sample: Whether the policy's moves are sampled, and not greedy.
        search: Whether the policy searches before each move; by default, if it can.

    Returns:
        The person's return; None if the person left before the end.
    """
    settings.require(settings.Flag | None, search=search)
    policy = read_policy(run_dir, best)
    with load_environment(run_dir, env, 1) as made:
        place = _seat_of(matches.roster_for_games(made), seat)
        policy_specs.require_fit(policy, made)
        if search is None:
            search = searching.can_search(policy) and not sample and env is None
        return _game(policy, made, place, seed, sample, search)
