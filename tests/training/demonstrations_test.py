"""Demonstrations in a run: their sources, their faults, and resuming."""

import functools
import json
import shutil
from unittest import mock

import minari
import numpy as np
import pandas as pd
import tensorflow as tf
from absl.testing import parameterized
from minari.data_collector import EpisodeBuffer

from sestet import agents, envs, training, utils
from sestet.envs.host import outcomes
from sestet.training.logged import demonstrations
from sestet.utils import SestetError
from sestet.utils.variables import checkpoint_names
from tests.agents import support
from tests.training import fakes

REPLAY = agents.ReplaySettings(capacity=16, batch_size=4, warmup_steps=4)
DQN = functools.partial(agents.DQN, hidden_sizes=(4,), replay=REPLAY)
A2C = functools.partial(agents.A2C, hidden_sizes=(), rollout_length=2)


class Slider(envs.GraphEnvironment):
    observation_spec = utils.Spec([2], tf.float32, [-1, 0], [1, 100])
    action_spec = utils.Spec([1], tf.float32, -2, 2)
    max_episode_steps = 3

    def initial(self, seed):
        return tf.zeros([self.num_envs, 2])

    def transition(self, state, action, seed):
        return state + np.float32([0, 1]), action[:, 0], state[:, 0] > 1


def table(**changes):
    columns = {"x": [0.0, 0.5, 1.0], "y": [5.0, 50.0, 9.0], "action": [1.0, 0.5, 2.0]}
    columns |= {"reward": [0.0, 0.0, 1.0], "episode": [7, 7, 7]} | changes
    return pd.DataFrame({k: x for k, x in columns.items() if x is not None})


def steps_of(data):
    return data.contents.store.read(0, data.rows).steps


class RecordingAFunctionTest(fakes.QuickCase):
    def test_it_gets_single_observations_on_the_host(self):
        seen = []

        def policy(observation):
            seen.append(observation)
            return int(observation[0] > 2)

        with envs.load(fakes.Counter, 2) as env:
            score = training.record(policy, env, self.folder / "a", episodes=3)
        self.assertEqual(score, (3.0, 5.0, 3))
        self.assertEqual({(type(x), x.shape) for x in seen}, {(np.ndarray, (1,))})
        steps = steps_of(training.load_data(self.folder / "a"))
        self.assertAllEqual(steps.action, steps.observation[:, 0] > 2)

    def test_numbers_are_clipped_before_the_environment_gets_them(self):
        training.record(lambda x: [3 * x[1] - 1], Slider(), self.folder / "a", steps=3)
        steps = steps_of(training.load_data(self.folder / "a"))
        self.assertAllEqual([steps.action[:, 0], steps.reward], [[-1, 2, 2]] * 2)

    @parameterized.parameters(
        (lambda x: 2, SestetError, "action is outside"),
        (lambda x: [0, 1], SestetError, "action: expected shape"),
        (lambda x: None, SestetError, "action is None"),
        (lambda x: x["speed"], KeyError, "speed"),
    )
    def test_faults_leave_no_folder(self, policy, error, pattern):
        with self.assertRaisesRegex(error, pattern):
            training.record(policy, fakes.Walk(), self.folder / "a", episodes=1)
        self.assertEmpty(list(self.folder.iterdir()))


class FitTest(fakes.QuickCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.env = Slider()
        specs = cls.env.observation_spec, cls.env.action_spec
        cls.td3 = agents.TD3(*specs, hidden_sizes=(), layer_norm=False)

    @parameterized.parameters(
        ({"z": [1.0, 2.0, 1.0]}, r"2 numbers, but its columns \(x, y, z\) have 3"),
        ({"action": [1.0, 2.5, 0.0]}, "'action'.* is outside the actions, -2 to 2"),
        ({"action": ["up", "up", "down"]}, "'action'.*'up'"),
        ({"x": [0.0, 50.0, 0.5]}, r"row 2: observation\[0\] is 50, outside .* -1 to 1"),
        ({"episode": None}, "does not say where its episodes end"),
        ({"reward": None}, "reward"),
        ({"episode": [1, 2, 3], "truncated": [1, 1, 1]}, "no transitions"),
        ({"terminated": [0, 0, 0]}, "only rewards.*last row"),
    )
    def test_a_table_that_does_not_fit(self, changes, pattern):
        with self.assertRaisesRegex(SestetError, f"the demonstrations.*{pattern}"):
            training.Trainer(self.td3, self.env, demonstrations=table(**changes))

    def test_cloning_needs_neither_rewards_nor_episodes(self):
        shown = table(reward=None, episode=None)
        trainer = fakes.trainer(A2C, self.env, demonstrations=shown, eager=True)
        # The first policy is a standard normal, for codes of half the action.
        expected = np.mean(np.square([0.5, 0.25, 1.0])) / 2 + np.log(2 * np.pi) / 2
        self.assertNear(trainer.run(2)["cloning_loss"], expected, 0.1)

    def test_only_a_replay_buffer_needs_the_privileged_part(self):
        env = Slider()
        env.observation_spec = {"x": utils.Spec([]), "privileged": utils.Spec([])}
        env.observe = lambda state: {"x": state[:, 0], "privileged": state[:, 1]}
        make = functools.partial(A2C, hidden_sizes=(2,), recurrent=True)
        trainer = fakes.trainer(make, env, demonstrations=table(y=None), eager=True)
        self.assertIn("cloning_loss", trainer.run(2))
        unmarked = table(y=None, episode=None, privileged=[0.0, 0.0, 0.0])
        unmarked = training.load_data(unmarked, like=trainer.agent)
        with self.assertRaisesRegex(SestetError, "does not say where its episodes"):
            fakes.trainer(make, env, demonstrations=unmarked)
        make = functools.partial(agents.TD3, hidden_sizes=(), layer_norm=False)
        with self.assertRaisesRegex(SestetError, "Critics need `privileged`"):
            fakes.trainer(make, env, demonstrations=table(y=None))

    def test_minari_gives_rows_and_costs_to_an_agent_with_a_limit(self):
        episode = EpisodeBuffer(
            observations=np.float32([[0, 0], [0, 1], [0, 2]]),
            actions=np.float32([[1], [2]]),
            rewards=[1.0, 2.0],
            terminations=[False, True],
            truncations=[False, False],
            # The first entry is the reset's.
            infos={"cost": np.r_[0, 3.0, 4], "motor": {"heat": np.r_[0, 5.0, 6]}},
        )
        env = Slider()
        env.signal_names = "cost", "motor/heat"
        specs = env.observation_spec, env.action_spec
        names = "observation_space", "action_space"
        spaces = dict(zip(names, map(utils.space_from_spec, specs), strict=True))
        with mock.patch.dict("os.environ", MINARI_DATASETS_PATH=str(self.folder)):
            minari.create_dataset_from_buffers("mine/slide-v0", [episode], **spaces)
            agent = agents.SAC(*specs, hidden_sizes=(), layer_norm=False, cost_limit=1)
            steps = steps_of(demonstrations.load("mine/slide-v0", agent, env, None))
        self.assertAllClose(steps.signals, {"cost": [3, 4], "motor/heat": [5, 6]})
        self.assertAllEqual([steps.action[:, 0], steps.reward], [[1, 2]] * 2)

    def test_rewards_are_clipped_where_the_environments_are(self):
        env = envs.load(Slider, backend="gym")
        shown = table(reward=[0.0, 25.0, -3.0], terminated=[0, 0, 1])
        for clips, expected in (False, [0, 25, -3]), (True, [0, 1, -1]):
            env.outcome_rules = outcomes.ArcadeRules(1, clips, False)
            data = demonstrations.load(shown, self.td3, env, None)
            self.assertAllEqual(steps_of(data).reward, expected)

    def test_other_refusals(self):
        training.record(lambda x: 1, fakes.Walk(), self.folder / "walk", episodes=1)
        specs = self.env.observation_spec, self.env.action_spec
        data = training.load_data(table(), self.env)
        for agent, env, shown, pattern in (
            (self.td3, self.env, self.folder / "walk", "walk/observation: expected"),
            (self.td3, self.env, lambda x: 0, "training.record"),
            (self.td3, data, data, "are for training in an environment"),
            (fakes.Scripted(*specs), self.env, data, "expect_demonstrations"),
            (support.make(agents.HIDIO, *specs[::-1]), self.env, data, "extras"),
        ):
            with self.assertRaisesRegex(SestetError, pattern):
                training.Trainer(agent, env, demonstrations=shown)


class RunTest(fakes.QuickCase):
    saves_policies = False

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.shown = cls.shared / "right"
        training.record(lambda x: 1, fakes.Walk(), cls.shown, episodes=2)

    def test_a_resume_takes_the_runs_copy_and_ends_with_the_same_bits(self):
        replay = agents.ReplaySettings(**vars(REPLAY) | {"priority_exponent": 0.5})
        make = functools.partial(DQN, replay=replay)
        source = shutil.copytree(self.shown, self.folder / "source")
        whole, parted = self.folder / "whole", self.folder / "parted"
        first = fakes.trainer(
            make, fakes.Walk(), whole, demonstrations=source, eager=True
        )
        self.assertIn("margin_loss", first.run(5))
        shutil.copytree(whole, parted)
        first.run(7)
        shutil.rmtree(source)
        fakes.trainer(make, fakes.Walk(), parted, eager=True).run(7)
        expected, got = (fakes.checkpoints(x)[-1] for x in (whole, parted))
        self.assertSameBits(*map(fakes.saved_tensors, (expected, got)))
        self.assertIn("runner/demonstrations/priorities/0", fakes.saved_tensors(got))
        record = json.loads((parted / "data.json").read_text())
        self.assertEqual(record["learned_from"][0]["name"], str(source))

        training.record(lambda x: 0, fakes.Walk(), source, episodes=1)
        with self.assertRaisesRegex(
            SestetError, "its demonstrations are .* not 7 rows"
        ):
            fakes.trainer(make, fakes.Walk(), parted, demonstrations=source)
        for take in (training.restore, training.warm_start):
            agent = make(fakes.Walk.observation_spec, fakes.Walk.action_spec)
            take(agent, parted)
            for name, weight in checkpoint_names.weights(first.agent.critics).items():
                self.assertAllEqual(
                    checkpoint_names.weights(agent.critics)[name], weight
                )

    def test_the_command_with_a_table_and_a_python_environment(self):
        path, run = self.folder / "shown.csv", self.folder / "run"
        pd.DataFrame({"age": [0.5, 1.5], "action": [1, 1]}).to_csv(path, index=False)
        words = ["train", "A2C", "tests.training.fakes:Counter", f"--run_dir={run}"]
        words += ["--num_envs=1", "--eager", "--nopreset"]
        words += fakes.params(
            "A2C.hidden_sizes=()", "A2C.rollout_length=2", "Trainer.eval_every=0"
        )
        outcome = fakes.sestet(*words, "--steps=2", f"--demonstrations={path}")
        self.assertIn("with 2 demonstrated steps from", outcome.err)
        path.unlink()
        self.assertEqual(fakes.sestet(*words, "--steps=4").status, 0)
        first, second = (x["cloning_loss"] for x in training.read_metrics(run))
        self.assertNear(first, np.log(2), 0.02)
        self.assertNotEqual(first, second)

    def test_a_bandit_learns_from_each_row_once_before_it_acts(self):
        shown = {"age": [0.5, 0.6] * 20, "action": [0, 0, 1, 1] * 10}
        shown = pd.DataFrame(shown | {"reward": [9.0, 9.0, 1.0, 1.0] * 10})
        with envs.load(fakes.Counter, 1) as env:
            trainer = fakes.trainer(
                agents.LinUCB, env, demonstrations=shown, eager=True
            )
            trainer.run(1)
            values = trainer.agent.action_values(np.float32([[0.55]]), {})
            self.assertAllClose(values, [[9.0, 1.0]], atol=0.6)
            with self.assertRaisesRegex(SestetError, "has learned from"):
                training.Trainer(trainer.agent, env, demonstrations=shown)
