"""Self-play with the presets, scored against a random player from both seats.

python -m benchmarks.games [ROW...] [--seeds N]

The tic-tac-toe rows are scored on PettingZoo's own game, by the exported policy, and
exactly: every line of play is followed, with the chance that a random player takes it.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pettingzoo.classic.tictactoe_v3
import tensorflow as tf

from benchmarks import records
from sestet import envs, experiments, training

ROWS = {
    "ppo_pettingzoo": ("ppo", "pettingzoo:classic.tictactoe_v3"),
    "ppo_tictactoe": ("ppo", "TicTacToe-v0"),
    "dqn_tictactoe": ("dqn", "TicTacToe-v0"),
    "ppo_connect_four": ("ppo", "ConnectFour-v0"),
}
FIRST_SEED = 2000  # The presets were tuned on lower ones.


def exact_chances(choose: Callable[[Any], int], seat: int) -> np.ndarray:
    """Those of a win, a draw and a loss in that seat, against a random player."""
    game = pettingzoo.classic.tictactoe_v3.env()

    @functools.cache
    def after(moves: tuple[int, ...]) -> np.ndarray:
        game.reset()
        for move in moves:
            game.step(move)
        if any(game.terminations.values()):
            return np.eye(3)[1 - int(game.rewards[game.possible_agents[seat]])]
        seen = game.observe(game.agent_selection)
        is_own = len(moves) % 2 == seat
        options = [choose(seen)] if is_own else np.flatnonzero(seen["action_mask"])
        return np.mean([after((*moves, int(x))) for x in options], 0)

    return after(())


def score(agent: str, name: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run_dir:
        began = time.process_time()
        _, env, trainer, steps = experiments.prepare(agent, name, run_dir, seed=seed)
        with env:
            trainer.run(steps)
        found: dict[str, Any] = {"steps": steps}
        found["cpu_seconds"] = round(time.process_time() - began)
        policy = training.load_policy(run_dir)
        if name == "ConnectFour-v0":
            for opponent in ("random", "careful"):
                games = training.play_match(
                    policy, envs.load(name, 100), opponent, 2000
                )
                found[opponent] = [games.wins, games.draws, games.losses]
            return found
        dtype = env.observation_spec["observation"].dtype

        def choose(seen: Any) -> int:
            return int(
                policy.act({k: tf.cast(x[None], dtype) for k, x in seen.items()})[0]
            )

        for seat, label in enumerate(("first", "second")):
            found[label] = exact_chances(choose, seat).round(5).tolist()
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    for row in flags.rows:
        results = {}
        for seed in range(FIRST_SEED, FIRST_SEED + flags.seeds):
            results[str(seed)] = score(*ROWS[row], seed)
            print(row, seed, results[str(seed)], flush=True)
            records.store("games", row, results)


if __name__ == "__main__":
    main()
