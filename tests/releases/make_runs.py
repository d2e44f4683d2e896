"""Writes the runs of a release, and the numbers that they give, with that release.

    python -m tests.releases.make_runs CASE...

Run it where that release is the installed Sestet. It writes only the cases that have
no folder yet: what is there is kept for good.
"""

import contextlib
import importlib
import pathlib
import shutil
import sys
import tempfile

import numpy as np
import tensorflow as tf

from sestet import utils
from tests.releases import cases, shrink, tables, uses
from tests.training import fakes

_TRAINER = {"xla": False, "eval_every": 32, "eval_episodes": 2}


def write_observations(name, case):
    """Four steps of 16 environments, under the actions of an untrained agent."""
    with uses.load_env(case, 16) as env:
        agent = uses.build(case, env, uses.folder_of(name) / "run", 0)
        (world, observation), state, rows = env.reset(0), agent.initial_state(16), []
        for i in range(4):
            act_seed, env_seed = utils.split_seed(i)
            action, _, state = agent.act(observation, state, act_seed)
            world, step = env.step(world, action, env_seed)
            rows.append(observation := step.observation)
    np.savez(uses.folder_of(name) / "observations", **uses.named("observation", rows))
    return uses.stored_observations(name, case)


def untrained(case):
    with uses.load_env(case) as env:
        return uses.build(case, env, None, uses.SEED)


def write_run(name, case):
    run_dir = uses.folder_of(name) / "run"
    if case.bindings:
        settings = _TRAINER | {"log_every": uses.LOG_EVERY}
        uses.train_command(
            case,
            run_dir,
            case.steps,
            f"--seed={uses.SEED}",
            f"--num_envs={uses.NUM_ENVS}",
            f"--backend={case.backend}",
            *fakes.params(*case.bindings),
            *fakes.params(*(f"Trainer.{k} = {v}" for k, v in settings.items())),
        )
    else:
        uses.train(case, untrained(case), run_dir, case.steps, eager=False, **_TRAINER)
    (run_dir / ".lock").unlink()
    observations = write_observations(name, case)
    for use in uses.restored, uses.exported, uses.evaluated, uses.resumed:
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(run_dir, pathlib.Path(scratch, "run"))
            outputs = use(case, copy, observations)
        np.savez_compressed(uses.folder_of(name) / use.__name__, **outputs)


def write_plain_checkpoint(name, case):
    agent, path = untrained(case), uses.folder_of(name) / "agent"
    uses.train(case, agent, None, case.steps)
    tf.train.Checkpoint(agent=agent).write(str(path))
    outputs = uses.plain_checkpoint(case, path, write_observations(name, case))
    np.savez_compressed(uses.folder_of(name) / "plain_checkpoint", **outputs)


def write_table_run(name):
    folder = uses.folder_of(name)
    folder.mkdir()
    with contextlib.chdir(folder):
        tables.write_run(name)
    (folder / "run" / ".lock").unlink()
    (folder / "table.csv").unlink()
    for use in (tables.exported, tables.resumed):
        with tempfile.TemporaryDirectory() as scratch:
            outputs = use(name, shutil.copytree(folder, pathlib.Path(scratch, "case")))
        np.savez_compressed(folder / use.__name__, **outputs)


def write(name):
    if name in tables.CASES:
        write_table_run(name)
    elif name.endswith("plain"):
        write_plain_checkpoint(name, cases.PLAIN)
    elif "/" in name:
        module = "tests.releases.cases_" + name.split("/")[0].replace(".", "_")
        write_run(name, importlib.import_module(module).CASES[name])
    else:
        write_run(name, cases.CASES[name])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if not uses.folder_of(name).exists():
            write(name)
            shrink.shrink(name)
            print(f"Wrote {name}.", flush=True)
