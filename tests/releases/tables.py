"""The runs on tables that releases have made, and the numbers that come of them.

The release and the present code both run these functions, so they use only the
release's public names. A run names its table by a relative path, so they all work in
the folder that holds a copy of the case.
"""

import contextlib
import pathlib
import random

import numpy as np
import tensorflow as tf

from sestet import training
from tests.releases import uses
from tests.training import fakes

CASES = {
    "0.2.0/table_LinUCB": ("LinUCB", 2, ("epsilon = 0.1", "ridge = 2.0")),
    "0.2.0/table_LinUCB_600_stores": ("LinUCB", 2, ("epsilon = 0.1",)),
    "0.2.0/table_LinearThompson": ("LinearThompson", 2, ("ridge = 0.5",)),
    "0.2.0/table_NeuralLinear": (
        "NeuralLinear",
        2,
        ("hidden_sizes = (4, 3)", "memory_size = 64", "batch_size = 8"),
    ),
    "0.2.0/table_IQL": ("IQL", 8, ("hidden_sizes = (4,)", "learning_rate = 0.01")),
    "0.3.0/table_LinUCB": ("LinUCB", 2, ()),
}
"""For each case: the agent, the steps that the release took, and its settings."""

ROWS = {
    "age": [23.0, 41.0, np.nan, 67.0, 35.0, 52.0],
    "plan": ["free", "Pro", "team", "Pro", "unseen", "free"],
    "store_id": [3, 17, 40, 999, 17, 40],
}
_OFFERS = ("coupon", "nothing", "upgrade")


def write_table(path, episodes, many_stores):
    """Text and whole-number labels, a number that may be missing, and text actions."""
    draw = random.Random(0).random  # Python promises the same numbers for good.
    lines = ["plan,store_id,age,action,propensity,reward" + ",episode" * episodes]
    for row in range(120 if episodes else 2500):
        plan, store, offer = (int(3 * draw()) for _ in range(3))
        age = "" if row % 17 == 0 else f"{18 + 50 * draw():.1f}"
        reward = 2 + (offer == plan) + 0.4 * (offer == store) + 0.5 * draw()
        cells = [("free", "Pro", "team")[plan], (3, 17, 40)[store], age, _OFFERS[offer]]
        cells[1] = row % 600 if many_stores else cells[1]
        cells += [0.3333, f"{reward:.2f}", *[row // 4] * episodes]
        lines.append(",".join(map(str, cells)))
    pathlib.Path(path).write_text("\n".join(lines) + "\n")


def train(name, steps, *flags):
    write_table("table.csv", CASES[name][0] == "IQL", name.endswith("_stores"))
    words = "train", CASES[name][0], "--data=table.csv", "--run_dir=run"
    uses.command(*words, f"--steps={steps}", *flags)


def write_run(name):
    agent, steps, settings = CASES[name]
    bindings = [f"{agent}.{x}" for x in settings]
    bindings += ["Trainer.xla = False", "Trainer.log_every = 1", "Run.preset = False"]
    if agent == "IQL":
        bindings += ["ReplaySettings.capacity = 256", "ReplaySettings.batch_size = 8"]
    train(name, steps, f"--seed={uses.SEED}", *fakes.params(*bindings))


def _outputs(policy):
    """The greedy actions for `ROWS`, and how likely each offer is to be served."""
    columns = {
        "age": tf.constant(ROWS["age"]),
        "plan": tf.constant(ROWS["plan"]),
        "store_id": tf.constant(ROWS["store_id"], tf.int64),
    }
    state = policy.initial_state(6)
    chances = [policy.log_prob(columns, state, tf.fill([6], x)) for x in _OFFERS]
    actions = policy.act(columns).numpy().astype(str)
    return {"action": actions, "probability": np.exp(chances)}


def exported(name, folder):
    with contextlib.chdir(folder):
        uses.command("export", "run", "policy")
        return _outputs(tf.saved_model.load("policy"))


def resumed(name, folder):
    """A bandit goes on to the end of its table, and IQL for four more updates."""
    with contextlib.chdir(folder):
        once = fakes.params("Trainer.log_every = 12", "Trainer.eval_every = 12")
        train(name, 12, "--eager", *once)
        step = training.read_metrics("run")[-1]["step"]
        return _outputs(training.load_policy("run")) | {"step": step}
