"""The presets for mpe2's tasks. Each export plays 200 episodes of mpe2 itself.

python -m benchmarks.players ppo_spread|pqn_spread|listener [--copy] [--seeds N]

With --copy, the preset trains on the in-graph copy of its task in `particles`.
"""

import argparse
import importlib
import pathlib
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import records
from sestet import experiments, training
from sestet.training.configuration import presets

COPIES = {"simple_spread_v4": "Spread", "simple_speaker_listener_v4": "SpeakerListener"}
ROWS = {
    "ppo_spread": ("ppo", "simple_spread_v4"),
    "pqn_spread": ("pqn", "simple_spread_v4"),
    "listener": ("ppo", "simple_speaker_listener_v4"),
}
EPISODES, TOUCHING = 200, 0.075 + 0.04


def play(export: pathlib.Path, games: list[Any]) -> tuple[float, dict[str, Any]]:
    """A player's mean return, and each player's observations [steps, episodes]."""
    seen = [game.reset(seed=seed)[0] for seed, game in enumerate(games)]
    players, history, rewards = games[0].possible_agents, [], []
    folders = {x: export / x.rpartition("_")[0] for x in players}
    folders = {k: x if x.is_dir() else export for k, x in folders.items()}
    loaded = {x: tf.saved_model.load(str(x)) for x in set(folders.values())}
    while games[0].agents:
        actions = {
            player: loaded[folder].act(np.stack([x[player] for x in seen])).numpy()
            for player, folder in folders.items()
        }
        results = [
            game.step({player: x[i] for player, x in actions.items()})
            for i, game in enumerate(games)
        ]
        history.append(seen := [x[0] for x in results])
        rewards.append([list(x[1].values()) for x in results])
    stacked = {x: np.array([[y[x] for y in step] for step in history]) for x in players}
    return float(np.sum(rewards, 0).mean()), stacked


def arrivals(seen: dict[str, Any]) -> dict[str, float]:
    """The shares of episodes in which the listener gets to its goal."""
    # The speaker sees the goal's colour; the listener, where each landmark is.
    goal = np.argmax(seen["speaker_0"][0], 1)
    offsets = np.reshape(seen["listener_0"][..., 2:8], [-1, EPISODES, 3, 2])
    distances = np.linalg.norm(offsets, axis=-1)
    touches = distances[:, np.arange(EPISODES), goal] < TOUCHING
    return {
        "ends_nearest_to_it": float(np.mean(distances[-1].argmin(1) == goal)),
        "touches_it": float(touches.any(0).mean()),
        "ends_touching_it": float(touches[-1].mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--copy", action="store_true")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=2000)
    given = parser.parse_args()
    agent, task = ROWS[given.row]
    name = f"pettingzoo:mpe2.{task}"
    make = importlib.import_module(f"mpe2.{task}").parallel_env
    row = given.row + "_copy" * given.copy
    members = experiments.sweep(
        agent,
        f"benchmarks.particles:{COPIES[task]}" if given.copy else name,
        run_dir=records.RUNS / "players" / row,
        seeds=given.seeds,
        seed=given.seed,
        jobs=1,
        gin_files=[presets.for_environment(agent, name)],
        gin_params=["Trainer.eval_every=0"],
        preset=False,
    )
    games, found = [make() for _ in range(EPISODES)], {}
    for member in members:
        with tempfile.TemporaryDirectory() as folder:
            training.export(member.run_dir, export := pathlib.Path(folder, "policy"))
            mean, seen = play(export, games)
        found[member.seed] = {"return": round(mean, 2)}
        found[member.seed] |= arrivals(seen) if given.row == "listener" else {}
    steps = training.read_metrics(members[0].run_dir)[-1]["step"]
    records.store("players", row, {"steps": steps, "seeds": found})
    print(found)


if __name__ == "__main__":
    main()
