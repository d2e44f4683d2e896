"""An agent whose score its settings decide, and quick ways to start many runs of it."""

import contextlib
import json
import multiprocessing
import os
import sys
import threading
import time
from unittest import mock

import gin
import tensorflow as tf

from sestet import agents, envs, utils
from sestet.cli import main, startup
from sestet.experiments import process_pool, recipes
from sestet.training import experiment
from sestet.training.compiling import compilation
from sestet.training.configuration import threads
from sestet.training.reports.logs import read_metrics
from sestet.training.runs import migrations
from tests.training import fakes

AGENT, ENV = f"{__name__}:Dial", f"{__name__}:Peak"
QUICK = ("Trainer.xla=False", "Trainer.eval_episodes=1", "Trainer.eval_every=1")


class Peak(envs.GraphEnvironment):
    """One step, which pays most for the action 0.3."""

    observation_spec = action_spec = utils.Spec([], tf.float32, -9, 9)

    def initial(self, seed):
        return tf.zeros([self.num_envs])

    def transition(self, state, action, seed):
        return state, -tf.abs(action - 0.3), tf.ones([self.num_envs], tf.bool)


@gin.configurable
class Dial(agents.Agent):
    """Always takes `level`, plus a thousandth of its seed."""

    def __init__(self, observation_spec, action_spec, level=0.0, fate=None, seed=0):
        super().__init__(observation_spec, action_spec)
        self.level, self.seed = level, seed
        self.action = tf.Variable(level + seed / 1000)
        if fate == "raises":
            raise RuntimeError("It was fated.")
        if fate == "dies":
            os._exit(7)
        while fate and os.path.exists(fate):
            time.sleep(0.05)

    @property
    def data_request(self):
        return agents.DataRequest(rollout_length=1, window_length=1)

    def act(self, observation, state, seed, greedy=False):
        return observation + self.action, (), state

    def update(self, batch, state, seed, weights=None):
        return agents.UpdateResult({})


def rehearse(recipe, run_dir, report=None):
    """Stands for `recipes.train`: logs a Dial's score on Peak, without a trainer."""
    gin.clear_config()
    recipe.configure(None)
    run = experiment.Run()
    agent = Dial(Peak.observation_spec, Peak.action_spec, seed=run.seed)
    score = -abs(float(agent.action) - 0.3)
    record = {"agent": "Dial", "agent.level": agent.level}
    record = {"format_version": migrations.FORMAT_VERSION, "experiment": record}
    run_dir.mkdir(parents=True)
    (run_dir / "run.json").write_text(json.dumps(record))
    with (run_dir / "metrics.jsonl").open("w") as metrics:
        for step in range(1, run.steps + 1):
            print(
                json.dumps(line := {"step": step, "eval_return": score}), file=metrics
            )
            if report and report(line):
                break
    return read_metrics(run_dir)


def rehearsing():
    return mock.patch.object(recipes, "train", rehearse)


class _Thread:
    """Serves a pool as one of its processes would. gin allows only one at a time."""

    def __init__(self, index, fork):
        self.index, self.peaks = index, []
        self.connection, theirs = multiprocessing.Pipe()
        thread = threading.Thread(target=process_pool._serve, args=(theirs, index))
        self.terminate, self.wait = lambda: self.connection.send(None), thread.join
        thread.start()


class TestCase(fakes.TestCase):
    """Its pools work in this process, and so import nothing."""

    def setUp(self):
        super().setUp()
        self.enterContext(
            mock.patch.multiple(process_pool, _Process=_Thread, gc=mock.Mock())
        )
        self.enterContext(mock.patch.object(compilation, "_shared", None))
        # Earlier tests have fixed the threads of this process.
        self.enterContext(mock.patch.object(threads, "choose", return_value=True))


def command(*words, rehearses=False):
    """`sestet` in another process, whose pool has real processes."""
    program = f"import {__name__} as toys; toys._main({rehearses})"
    return fakes.Forked("-c", program, *words)


def _main(rehearses):
    # TensorFlow is imported, but has run no op. So the command may fork, as it would.
    startup.importing_tensorflow = lambda: contextlib.nullcontext(True)
    with rehearsing() if rehearses else contextlib.nullcontext():
        sys.exit(main.main())
