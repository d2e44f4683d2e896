"""Writes format_1, a tiny run directory that every later release must open.

    python -m tests.training.make_format_1

Once a release has that format, the folder is kept as it is: a new format gets a new
folder.
"""

import pathlib
import shutil
import sys

from sestet.cli import main

RUN = pathlib.Path(__file__).with_name("format_1")
STEPS = 200
_SETTINGS = (
    "DQN.hidden_sizes = (4,)",
    "ReplaySettings.capacity = 128",
    "ReplaySettings.batch_size = 8",
    "ReplaySettings.warmup_steps = 16",
    "ReplaySettings.priority_exponent = 0.5",
    "Trainer.log_every = 50",
    "Trainer.eval_every = 100",
    "Trainer.xla = False",
)

if __name__ == "__main__":
    shutil.rmtree(RUN, ignore_errors=True)
    words = ["train", "dqn", "CartPole-v1", f"--steps={STEPS}", f"--run_dir={RUN}"]
    status = main.main([*words, *(f"--gin_param={line}" for line in _SETTINGS)])
    (RUN / ".lock").unlink(missing_ok=True)
    sys.exit(status)
