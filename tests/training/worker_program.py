"""The workers of workers_test.py. Each writes what it found to a folder."""

import functools
import os
import pathlib
import pickle
import sys

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, envs, training, utils
from sestet.cli import launcher
from sestet.training.distribution import workers
from sestet.utils.processes import child
from tests.training import fakes

SPECS = utils.Spec([2]), utils.Spec([], tf.int64, 0, 2, categorical=True)
SGD = {"optimizer": snt.optimizers.SGD, "learning_rate": 0.1, "hidden_sizes": (4,)}
UPDATED = {
    "PPO": functools.partial(
        agents.PPO, epochs=2, minibatch_size=None, kl_target=1e-5, kl_limit=9.0, **SGD
    ),
    "VMPO": functools.partial(agents.VMPO, **SGD),
    "DQN": functools.partial(agents.DQN, max_gradient_norm=None, **SGD),
}


def values(agent):
    """All variables but the count of steps, which a replay's agent scales itself."""
    variables = [v for v in agent.variables if v is not agent.steps]
    return {f"{i}/{v.name}": np.asarray(v) for i, v in enumerate(variables)}


def joined_batch(agent):
    """[3, 4] transitions, whose two halves differ in scale."""
    generator, scale = np.random.default_rng(0), np.float32([1, 1, 5, 5])
    observation = np.float32(generator.normal(size=[4, 4, 2])) * scale[:, None]
    steps = [agent.act(observation[t], {}, t)[:2] for t in range(3)]
    action, extras = tf.nest.map_structure(lambda *rows: tf.stack(rows), *steps)
    reward = np.float32(generator.normal(size=[3, 4])) * scale
    ends = generator.random([2, 3, 4]) < 0.2
    return utils.Transition(
        observation[:3], action, reward, *ends, observation[1:], extras
    )


def one_update(make, reducer):
    alone, together = make(*SPECS), make(*SPECS)
    before, batch, first = values(alone), joined_batch(alone), 2 * reducer.index
    together.reducer = reducer
    half = tf.nest.map_structure(lambda leaf: leaf[:, first : first + 2], batch)
    together.update(half, {}, 0)
    alone.update(batch, {}, 0)
    return {"before": before, "alone": values(alone), "together": values(together)}


def bandit_logs():
    rng, ends = np.random.default_rng(0), np.ones(2501, bool)
    seen, action = np.float32(rng.normal(size=[2501, 2])), rng.integers(3, size=2501)
    return utils.Transition(seen, action, seen[:, 0], ends, ~ends, seen)


def refusal(trainer, steps):
    try:
        trainer.run(steps)
    except utils.SestetError as error:
        return str(error)


def means(reducer):
    """Of two messages, eagerly and in a loop. The second is longer than a slot."""
    own = tf.constant(reducer.index + 1.0)
    messages = {"short": tf.cast(own, tf.float64), "long": own * tf.range(3e5)}

    @tf.function(autograph=False, jit_compile=reducer.compiles)
    def twice():
        def step(i, values):
            return i + 1, reducer.mean(
                {k: x * (reducer.index + 1) for k, x in values.items()}
            )

        return tf.while_loop(lambda i, _: i < 2, step, (0, messages))[1]

    results = {"eager": reducer.mean(messages), "loop": twice()}
    return tf.nest.map_structure(np.asarray, results) | {"compiles": reducer.compiles}


def train(folder, reducer):
    found = {name: one_update(make, reducer) for name, make in UPDATED.items()}

    # On the host IMPALA reduces in a thread, and this actor's weights have no seed.
    tf.random.set_seed(reducer.index)
    impala = functools.partial(
        agents.IMPALA, actor=snt.nets.MLP([3]), hidden_sizes=(4,), rollout_length=5
    )
    trainer = fakes.trainer(
        impala,
        envs.load(fakes.Counter),
        strategy=reducer,
        log_every=50,
        callbacks=[lambda line: line["step"] >= 100],
    )
    found["line"] = trainer.run(1000)
    found["IMPALA"] = values(trainer.agent)
    found["other steps"] = refusal(trainer, 200 + reducer.index)

    # Each worker takes its own rows of the data.
    logs = tf.data.Dataset.from_tensor_slices(bandit_logs())
    for name, eager in ("LinUCB", True), ("BC", False):
        agent = getattr(agents, name)(*SPECS, hidden_sizes=(4,))
        settings = {"strategy": reducer, "progress": False, "eager": eager}
        training.Trainer(agent, logs, **settings).run(8)
        found[f"logged {name}"] = values(agent)

    def scripted(name="run"):
        env = envs.load(fakes.Counter)
        settings = {"strategy": reducer, "eager": True}
        return fakes.trainer(fakes.Scripted, env, folder / name, **settings)

    scripted(f"disk_{reducer.index}").run(10)
    trainer = scripted(f"disk_{reducer.index}")
    found["own disk"] = trainer.run(20)["step"], int(trainer.agent.updates)

    scripted().run(10)
    if reducer.index:
        (folder / "run" / "workers").rename(folder / "lost")
    found["lost folder"] = refusal(scripted(), 20)
    return found


def work(folder, reducer, trains=False):
    found = means(reducer) | (train(folder, reducer) if trains else {})
    (folder / str(reducer.index)).write_bytes(pickle.dumps(found))


def main(folder, count):
    """As a worker of the cluster in TF_CONFIG, or as the launcher of local ones."""
    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        return work(folder, workers.StrategyReducer(strategy))
    with child.forking(True):
        return launcher.launch(
            functools.partial(work, folder, trains=count == 2), count
        )


if __name__ == "__main__":
    sys.exit(main(pathlib.Path(sys.argv[1]), int(sys.argv[2])))
