"""Scores the export of an AlphaZero run on a board game.

sestet train alphazero TicTacToe-v0 --run_dir RUN
python -m benchmarks.alphazero RUN

For tic-tac-toe, it plays the network alone against every sequence of answers. For
Connect Four, it plays the search against OpenSpiel's MCTS, which needs `pip install
open_spiel`, and against any other run that is given with --opponent.
"""

import argparse
import itertools
import json
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import records
from sestet import training, utils

Player = Callable[[utils.Nest, list[list[int]]], Any]
"""From states and the moves that led to each, to the next moves."""


def _rows(state: utils.Nest, rows: Any) -> utils.Nest:
    return tf.nest.map_structure(lambda x: tf.gather(x, rows), state)


def every_line(policy: Any) -> dict[str, int]:
    """The outcomes of all games that an opponent can force, from both seats."""
    rules, found = policy.rules, {"wins": 0, "draws": 0, "losses": 0}
    for seat in (0, 1):
        state = rules.initial(1, 0)
        for turn in itertools.count():
            observation, is_ours = rules.observe(state), turn % 2 == seat
            if is_ours:
                moves = policy.act(observation)
            else:
                rows, moves = np.nonzero(observation["action_mask"])
                state = _rows(state, rows)
            state, reward, discount = rules.step(state, moves, 0)
            outcomes = np.asarray(reward)[discount == 0] * (1 if is_ours else -1)
            for name, value in zip(found, (1, 0, -1), strict=True):
                found[name] += int(np.sum(outcomes == value))
            if not np.any(discount):
                break
            state = _rows(state, np.flatnonzero(discount))
    return found


def match(
    rules: Any, ours: Player, theirs: Player, openings: list[list[int]]
) -> dict[str, float]:
    """Plays on from each opening, once from each seat. Openings have one length."""
    outcomes: list[float] = []
    for seat in (0, 1):
        state, lines = rules.initial(len(openings), 0), [[] for _ in openings]  # type: ignore[var-annotated]
        for turn in itertools.count():
            is_ours = turn % 2 == seat
            if turn < len(openings[0]):
                moves = [opening[turn] for opening in openings]
            else:
                moves = (ours if is_ours else theirs)(state, lines)
            state, reward, discount = rules.step(state, np.int64(moves), 0)
            outcomes += list(np.asarray(reward)[discount == 0] * (1 if is_ours else -1))
            rows = np.flatnonzero(discount)
            if not rows.size:
                break
            state, lines = (
                _rows(state, rows),
                [[*lines[i], int(moves[i])] for i in rows],
            )
    counts = {"wins": 1, "draws": 0, "losses": -1}
    points = {"points": round(float(np.mean(outcomes) + 1) / 2, 3)}
    return {name: outcomes.count(x) for name, x in counts.items()} | points


def open_spiel(rollouts: int = 1000) -> Player:
    """Its MCTS as its own examples set it up: random rollouts, with its solver."""
    import pyspiel

    game = pyspiel.load_game("connect_four")
    evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
    bot = pyspiel.MCTSBot(game, evaluator, 2.0, rollouts, 1000, True, 0, False)

    def move(line: list[int]) -> int:
        state = game.new_initial_state()
        for action in line:
            state.apply_action(action)
        return bot.step(state)

    return lambda _, lines: list(map(move, lines))


def store(run_dir: str, result: dict[str, Any]) -> None:
    run = json.loads(pathlib.Path(run_dir, "run.json").read_text())["experiment"]
    records.store("alphazero", f"{run['environment']}, seed {run['seed']}", result)
    print(json.dumps(result, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dir")
    parser.add_argument("--games", type=int, default=200, help="against OpenSpiel")
    parser.add_argument("--opponent", help="a run on ConnectFour-v0, such as PPO's")
    flags = parser.parse_args()
    policy = training.load_policy(flags.run_dir)
    rules = policy.rules
    if rules.initial(1, 0)["board"].shape[1:] == (3, 3):
        store(flags.run_dir, every_line(policy))
        return

    def search(state: utils.Nest, _: Any) -> Any:
        return policy.search(state).numpy()

    def network(policy: Any) -> Player:
        return lambda state, _: policy.act(rules.observe(state)).numpy()

    opponents: dict[str, tuple[Player, list[list[int]]]] = {}
    if flags.games:
        opponents["OpenSpiel"] = open_spiel(), [[]] * (flags.games // 2)
    if flags.opponent:  # Both are deterministic, so the games begin in all 49 ways.
        openings = [list(x) for x in itertools.product(range(7), repeat=2)]
        opponents["opponent"] = network(training.load_policy(flags.opponent)), openings
    found = {
        f"{own} against {name}": match(rules, player, *opponent)
        for name, opponent in opponents.items()
        for own, player in (("search", search), ("network", network(policy)))
    }
    store(flags.run_dir, found)


if __name__ == "__main__":
    main()
