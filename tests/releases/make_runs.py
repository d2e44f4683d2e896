"""Writes the runs of a release, and the numbers that they give, with that release.

    python -m tests.releases.make_runs [CASE...]

It writes the cases of the installed Sestet's release, by default all of them, and a
copy of the public names. It writes only what is missing: what is there is kept for
good. Until the release is out, remove its folder to write it again.
"""

import contextlib
import importlib
import importlib.metadata
import pathlib
import shutil
import sys
import tempfile

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training
from tests import public_api_test
from tests.releases import cases, shrink, tables, uses
from tests.training import fakes

_TRAINER = {"xla": False, "eval_every": 32, "eval_episodes": 2}


def write_observations(name, case):
    """Four steps of 16 random observations. Each mask allows its first action."""
    rng = np.random.default_rng(0)

    def draw(spec):
        shape, dtype = (16, *spec.shape), spec.dtype.as_numpy_dtype
        if spec.dtype == tf.bool:
            return (rng.random(shape) < 0.5) | (np.arange(shape[-1]) == 0)
        if spec.dtype.is_integer:
            return rng.integers(spec.minimum, spec.maximum, shape, dtype, endpoint=True)
        return np.clip(rng.normal(size=shape), spec.minimum, spec.maximum).astype(dtype)

    with uses.load_env(case) as env:
        rows = [tf.nest.map_structure(draw, env.observation_spec) for _ in range(4)]
    path = uses.folder_of(name) / "observations"
    np.savez_compressed(path, **uses.named("observation", rows))
    return uses.stored_observations(name, case)


def untrained(case):
    with uses.load_env(case) as env:
        return uses.build(case, env, None, uses.SEED)


def write_run(name, case):
    run_dir = uses.folder_of(name) / "run"
    if case.bindings:
        settings = _TRAINER | {"log_every": uses.LOG_EVERY}
        with contextlib.chdir(uses.folder_of(name).parent):
            uses.train_command(
                case,
                run_dir,
                case.steps,
                f"--seed={uses.SEED}",
                f"--num_envs={uses.NUM_ENVS}",
                f"--backend={case.backend}",
                *case.flags,
                *fakes.params(*(f"Trainer.{k} = {v}" for k, v in settings.items())),
                *fakes.params(*case.bindings),
            )
    else:
        uses.train(case, untrained(case), run_dir, case.steps, eager=False, **_TRAINER)
    (run_dir / ".lock").unlink()
    observations = write_observations(name, case)
    parts = {"resumed": uses.trained_on}
    if name in shrink.KEEP_POLICIES:
        whole = uses.restored, uses.exported, uses.evaluated, uses.resumed
        parts = {use.__name__: use for use in whole}
    for part, use in parts.items():
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(run_dir, pathlib.Path(scratch, "run"))
            outputs = use(case, copy, observations)
        np.savez_compressed(uses.folder_of(name) / part, **outputs)


def write_recording(name, env_name):
    """Three episodes of an untrained agent."""
    with envs.load(env_name) as env:
        agent = agents.A2C(env.observation_spec, env.action_spec, hidden_sizes=(4,))
        training.record(agent, env, uses.folder_of(name), episodes=3, sample=True)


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


def cases_module(release):
    return importlib.import_module(f"tests.releases.cases_{release.replace('.', '_')}")


def write(name):
    if name in tables.CASES:
        write_table_run(name)
    elif name.endswith("plain"):
        write_plain_checkpoint(name, cases.PLAIN)
    elif "/" in name:
        release, case = name.split("/")
        module = cases_module(release)
        if case == "recording":
            write_recording(name, module.RECORDING)
        else:
            write_run(name, module.CASES[name])
    else:
        write_run(name, cases.CASES[name])


def main(names):
    release = importlib.metadata.version("sestet")
    folder = uses.FOLDER.with_name(release)
    folder.mkdir(exist_ok=True)
    if not (folder / "public_api.txt").exists():
        shutil.copy(public_api_test.LIST, folder)
    # The recording comes first, as a run may take it for its demonstrations.
    own = [f"{release}/recording", *cases_module(release).CASES]
    own += [name for name in tables.CASES if name.startswith(f"{release}/")]
    for name in names or own:
        if not uses.folder_of(name).exists():
            write(name)
            shrink.shrink(name)
            print(f"Wrote {name}, with Sestet {release}.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
