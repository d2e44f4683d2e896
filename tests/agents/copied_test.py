"""TD3's file, copied out of the package and renamed, does all that it did."""

import contextlib
import importlib
import inspect
import pathlib
import shutil
import sys
import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf

from sestet import agents, envs, testing, training
from tests.training import fakes

# The first checkpoint comes after an odd number of updates, when the actor's is due.
HALF, WARMUP = 4, 2
TRAIN = ["train", "my_module:MyTD3", "Pendulum-v1", f"--steps={2 * HALF}"]
TRAIN += fakes.params(
    "MyTD3.hidden_sizes=(8,)",
    "ReplaySettings.capacity=50",
    "ReplaySettings.batch_size=4",
    f"ReplaySettings.warmup_steps={WARMUP}",
    f"Trainer.checkpoint_every={HALF}",
    f"Trainer.log_every={HALF}",
    "Trainer.eager=True",
    "Trainer.eval_every=0",
)

_users_folder = contextlib.ExitStack()


def setUpModule():
    folder = _users_folder.enter_context(tempfile.TemporaryDirectory())
    source = inspect.getsource(sys.modules[agents.TD3.__module__])
    pathlib.Path(folder, "my_module.py").write_text(source.replace("TD3", "MyTD3"))
    _users_folder.enter_context(contextlib.chdir(folder))
    _users_folder.enter_context(mock.patch.object(sys, "path", [*sys.path, folder]))


def tearDownModule():
    _users_folder.close()


def my_td3(*specs, **settings):
    return importlib.import_module("my_module").MyTD3(*specs, **settings)


def restored(run_dir):
    env = envs.load("Pendulum-v1")
    agent = my_td3(env.observation_spec, env.action_spec, hidden_sizes=(8,))
    training.restore(agent, run_dir)
    return agent


class CommandTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.run_dir = cls.shared / "run"
        outcome = fakes.sestet(*TRAIN, "--run_dir", cls.run_dir)
        assert outcome.status == 0, outcome

    def test_it_trains_with_its_actor_at_half_the_pace(self):
        agent, updates = restored(self.run_dir), 2 * HALF - WARMUP + 1
        self.assertNotIsInstance(agent, agents.TD3)
        self.assertEqual(int(agent.critic_learner.count), updates)
        self.assertEqual(int(agent.actor_learner.count), updates // 2)

    def test_it_resumes_bit_for_bit(self):
        resumed = shutil.copytree(self.run_dir, self.folder / "run")
        shutil.rmtree(fakes.checkpoints(resumed)[-1])
        with fakes.without_policies():
            outcome = fakes.sestet(*TRAIN, "--run_dir", resumed)
        self.assertIn(f"from step {HALF}", outcome.err)
        last = [fakes.checkpoints(run)[-1] for run in (self.run_dir, resumed)]
        self.assertEqual([int(x.name) for x in last], [2 * HALF] * 2)
        self.assertSameBits(*map(fakes.saved_tensors, last))

    def test_it_exports(self):
        out = self.folder / "policy"
        self.assertEqual(fakes.sestet("export", self.run_dir, out).status, 0)
        observation = np.float32([[1, 0, 0], [0, -1, 5]])
        expected = restored(self.run_dir).act(observation, {}, 0, greedy=True)[0]
        policy = tf.saved_model.load(str(out))
        got = policy.act(observation)
        self.assertAllClose(expected, got, rtol=1e-5, atol=1e-7)

    def test_two_workers_learn_the_same_weights_from_their_own_data(self):
        words = [*TRAIN, "--workers=2", "--run_dir", self.folder]
        with fakes.Forked("-m", "sestet.cli", *words) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)
        runs = self.folder, self.folder / "workers" / "1"
        last = [fakes.checkpoints(run)[-1] for run in runs]
        self.assertSameBits(*(fakes.saved_tensors(x, ["agent"]) for x in last))
        with self.assertRaises(AssertionError):
            self.assertSameBits(*(fakes.saved_tensors(x, ["runner"]) for x in last))
        updates = int(restored(self.folder).critic_learner.count)
        self.assertEqual(updates, HALF - WARMUP + 1)


class SuiteTest(testing.AgentTestCase):
    """The checks that need no training; `benchmarks/learning` trains TD3 itself."""

    actions, num_envs = "continuous", 4
    check_best_action = check_delayed_reward = check_constant_reward = None
    check_reward_by_observation = check_discounting = check_time_limit = None
    check_checkpoint_round_trip = check_export = None  # `CommandTest` makes these.
    check_eager_equals_compiled = None  # `conformance_test.py` compares the modes.

    def make_agent(self, observation_spec, action_spec, discount):
        replay = agents.ReplaySettings(warmup_steps=4, steps_per_update=4)
        return my_td3(observation_spec, action_spec, hidden_sizes=(8,), replay=replay)
