"""`sestet train` in a race, with its preset and logs."""

import functools
import sys
import tempfile
from typing import Any

from sestet.cli import main, startup


def race(folder: str) -> None:
    with startup.importing_tensorflow():
        import gin
        import tensorflow as tf

        from benchmarks import finish_line
        from sestet import training
    judge = finish_line.Judge(sys.exit)  # The cache is completed as Python exits.

    @functools.cache
    def greedy(agent: Any) -> Any:
        state = agent.initial_state(finish_line.EPISODES)
        return tf.function(lambda x: agent.serve(x, state, 0)[0], autograph=False)

    def callback(line: dict[str, float], trainer: training.Trainer) -> None:
        judge(trainer.step, greedy(trainer.agent))

    gin.external_configurable(callback, "judge")
    settings = "callbacks=[@judge]", "eval_every=0", f"log_every={judge.race.period}"
    words = ["train", judge.race.agent, judge.race.env, f"--seed={judge.seed}"]
    words += [f"--gin_param=Trainer.{x}" for x in settings]
    if not main.main([*words, f"--run_dir={folder}/run", *sys.argv[5:]]):
        judge.end()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        race(scratch)
