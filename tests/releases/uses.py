"""What a user does with a saved run, and the numbers that come of it.

The release and the present code both run these functions, so they use only the
release's public names. Each returns arrays by name.
"""

import json
import pathlib

import gin
import numpy as np
import tensorflow as tf

from sestet import envs, training
from tests.training import fakes

FOLDER = pathlib.Path(__file__).with_name("0.1.0")
RELEASES = sorted(FOLDER.parent.glob("[0-9]*"))
SEED, NUM_ENVS, LOG_EVERY = 3, 4, 8


def folder_of(name):
    """A case's name begins with its release and a slash, unless that is the first."""
    return (FOLDER.parent if "/" in name else FOLDER) / name


def command(*words):
    outcome = fakes.sestet(*words)
    assert outcome.status == 0, outcome
    return outcome.out


def load_env(case, num_envs=NUM_ENVS):
    return envs.load(case.env, num_envs, case.backend)


def build(case, env, run_dir, seed):
    """An untrained agent, with the case's arguments or the run's saved bindings."""
    tf.random.set_seed(seed)
    try:
        if case.bindings:
            gin.parse_config((run_dir / "config.gin").read_text(), skip_unknown=True)
        specs = env.observation_spec, env.action_spec
        return case.agent(*specs, seed=seed, **case.arguments())
    finally:
        gin.clear_config()


def train(case, agent, run_dir, steps, **settings):
    """Trains from Python, and returns the last line of metrics."""
    settings = {"eager": True, "eval_every": 0, "log_every": LOG_EVERY} | settings
    with load_env(case) as env:
        trainer = training.Trainer(agent, env, run_dir, progress=False, **settings)
        return trainer.run(steps)


def train_command(case, run_dir, steps, *flags):
    name = case.agent.__name__.lower()
    command("train", name, case.env, f"--run_dir={run_dir}", f"--steps={steps}", *flags)


def named(prefix, rows):
    """The leaves of a list of nests, each stacked over the list."""
    leaves = zip(*map(tf.nest.flatten, rows), strict=True)
    return {f"{prefix}/{i}": np.stack(leaf) for i, leaf in enumerate(leaves)}


def _play(prefix, step, state, observations):
    actions = []
    for seed, observation in enumerate(observations):
        action, *_, state = step(observation, state, seed)
        actions.append(action)
    return named(prefix, actions)


def _start(policy, observations):
    return policy.initial_state(len(tf.nest.flatten(observations)[0]))


def agent_outputs(agent, observations):
    """Along a sequence of observations, with the state carried on."""
    values = []

    def greedy(observation, state, seed):
        if type(agent).__name__ not in ("BC", "Teams"):  # They have none.
            values.append(agent.value(observation, state))
        return agent.act(observation, state, seed, greedy=True)

    start = _start(agent, observations)
    return (
        _play("greedy", greedy, start, observations)
        | _play("sampled", agent.act, start, observations)
        | named("value", values)
        | {"steps": agent.steps.numpy()}
    )


def _policy_outputs(name, policy, observations):
    start = _start(policy, observations)
    return _play(
        f"{name}/greedy", lambda *step: policy.step(*step[:2]), start, observations
    ) | _play(f"{name}/sampled", policy.sample, start, observations)


def _restore(case, run_dir):
    """From another seed than the run's, so that no weight is right by chance."""
    with load_env(case) as env:
        agent = build(case, env, run_dir, SEED + 1)
    return agent, training.restore(agent, run_dir)


def restored(case, run_dir, observations):
    agent, step = _restore(case, run_dir)
    return agent_outputs(agent, observations) | {"step": step}


def exported(case, run_dir, observations):
    outputs = {}
    for name, flags in (("last", []), ("best", ["--best"])):
        command("export", run_dir, run_dir.with_name(name), *flags)
        policy = tf.saved_model.load(str(run_dir.with_name(name)))
        outputs |= _policy_outputs(name, policy, observations)
    return outputs


def evaluated(case, run_dir, observations):
    result = json.loads(command("eval", run_dir, "--json", "--episodes=2"))
    return {key: x for key, x in result.items() if not isinstance(x, dict)}


def resume(case, run_dir):
    """Trains on as the run was begun: by the command, or by the user's program."""
    steps = case.steps + case.more_steps
    if case.bindings:
        flags = fakes.params("Trainer.eval_every = 0")
        train_command(case, run_dir, steps, "--eager", *flags)
    else:
        with load_env(case) as env:
            train(case, build(case, env, run_dir, SEED), run_dir, steps)


def metrics(run_dir):
    lines = fakes.untimed(training.read_metrics(run_dir))
    return {f"metrics/{x['step']}/{key}": x[key] for x in lines for key in x}


def trained_on(case, run_dir, observations):
    """Trains on, then reads the agent and the metrics that that has saved."""
    resume(case, run_dir)
    return restored(case, run_dir, observations) | metrics(run_dir)


def resumed(case, run_dir, observations):
    """Also reads the policies."""
    outputs = trained_on(case, run_dir, observations)
    for name in ("last", "best"):
        policy = training.load_policy(run_dir, best=name == "best")
        outputs |= _policy_outputs(name, policy, observations)
    return outputs


def plain_checkpoint(case, path, observations):
    """Reads a `tf.train.Checkpoint`, and trains on from it with an empty replay."""
    with load_env(case) as env:
        agent = build(case, env, None, SEED + 1)
    checkpoint = tf.train.Checkpoint(agent=agent)
    if "0.1.0" in path.parts and hasattr(training, "warm_start"):
        training.restore(checkpoint, path)  # The upgrade step of release 0.2.0.
    else:
        checkpoint.read(str(path)).expect_partial().assert_existing_objects_matched()
    before = agent_outputs(agent, observations)
    (line,) = fakes.untimed([train(case, agent, None, case.more_steps)])
    after = agent_outputs(agent, observations) | line
    return before | {f"after/{key}": value for key, value in after.items()}


def stored(name, part):
    """The arrays that the release stored for a case, from one of these functions."""
    with np.load(folder_of(name) / f"{part}.npz") as arrays:
        return dict(arrays)


def stored_observations(name, case):
    with load_env(case) as env:
        spec = env.observation_spec
    steps = zip(*stored(name, "observations").values(), strict=True)
    return [tf.nest.pack_sequence_as(spec, list(map(tf.constant, x))) for x in steps]
