"""`sestet train` with the preset for a kind of task: TASK SEED [STEPS]."""

import sys
import tempfile

from benchmarks import untuned, workloads
from sestet.cli import main, startup


def run(folder: str) -> None:
    with startup.importing_tensorflow():
        import tensorflow as tf
    task, seed, steps = untuned.arguments()
    env = f"benchmarks.untuned:{task.make.__name__}"
    options = f"--seed={seed}", f"--steps={steps}", "--gin_param=Trainer.eval_every=0"
    for words in (
        ["train", task.agent, env, f"--run_dir={folder}/run", *options],
        ["export", f"{folder}/run", f"{folder}/policy"],
    ):
        if status := main.main(words):
            sys.exit(status)
    policy = tf.saved_model.load(f"{folder}/policy")
    scores = untuned.judge(task, policy.act)
    workloads.report(seed=seed, steps=steps, **scores)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run(scratch)
