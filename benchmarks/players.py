"""The presets for mpe2's tasks, each scored on 300 episodes of mpe2 itself.

python -m benchmarks.players ppo_spread|pqn_spread|listener [--copy] [--seed N]

With --copy, simple_spread's preset trains on the in-graph copy in `particles`.
"""

import argparse
import time
from typing import Any

import numpy as np

from benchmarks import records
from sestet import envs, training
from sestet.training import experiment
from sestet.training.evaluation import scoring

SPREAD = "pettingzoo:mpe2.simple_spread_v4"
LISTENER = "pettingzoo:mpe2.simple_speaker_listener_v4"
ROWS = {
    "ppo_spread": ("ppo", SPREAD),
    "pqn_spread": ("pqn", SPREAD),
    "listener": ("ppo", LISTENER),
}
EPISODES = 300


def arrivals(policy: Any) -> dict[str, float]:
    """The shares of episodes that the listener ends near its goal."""
    with envs.load(LISTENER, EPISODES) as env:
        behaviour = scoring.behaviour_in(env, policy, sample=False)
        joint, state = env.reset(1)[1], behaviour.initial_state(EPISODES)
        for _ in range(25):
            action, _, state = behaviour.act(joint, state, 0)
            joint = env.step((), action, 0)[1].next_observation
    # The speaker sees the goal's colour; the listener, where each landmark is.
    goal = np.argmax(joint["players"]["speaker_0"], 1)
    offsets = np.reshape(joint["players"]["listener_0"][:, 2:8], [-1, 3, 2])
    distances = np.linalg.norm(offsets, axis=-1)
    to_goal = distances[np.arange(EPISODES), goal]
    return {
        "nearest_is_the_goal": float(np.mean(distances.argmin(1) == goal)),
        "touches_the_goal": float(np.mean(to_goal < 0.075 + 0.04)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--copy", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gin_param", action="append", default=[])
    given = parser.parse_args()
    agent, task = ROWS[given.row]
    if given.copy and task != SPREAD:
        parser.error("only simple_spread has a copy")
    flags: dict[str, Any] = {
        "Run.seed": given.seed,
        "Trainer.eval_every": 0,
        "Trainer.progress": False,
    }
    experiment.configure(agent, task, None, (), given.gin_param, flags)
    trained_on = "benchmarks.particles:Spread" if given.copy else task
    flags = {"Run.preset": False}  # The task's own is bound already.
    experiment.configure(agent, trained_on, None, overrides=flags)
    trainer, steps = experiment.make_trainer(agent, trained_on, None)
    began = time.process_time()
    with experiment.closing(trainer):
        trainer.run(steps)
    found = {"steps": trainer.step, "cpu_seconds": round(time.process_time() - began)}
    with envs.load(task, 10) as env:
        score = training.evaluate(trainer.agent, env, EPISODES, seed=1)
    found |= {"return": score.mean_return, "standard_error": score.standard_error}
    found |= arrivals(trainer.agent) if task == LISTENER else {}
    if not given.gin_param:
        name = f"{given.row}{'_copy' * given.copy}_seed_{given.seed}"
        records.store("players", name, found)
    print(found)


if __name__ == "__main__":
    main()
