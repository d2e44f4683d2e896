import pathlib
from unittest import mock

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from benchmarks import scores
from sestet import envs
from sestet.networks.layers import initializers
from sestet.training import experiment
from sestet.training.configuration import presets
from sestet.training.runs.run_directory import RunDirectory
from tests.training import fakes

PRESETS = sorted(presets.FOLDER.glob("*.gin"))
OF_A_KIND = {
    "discrete": "gymnasium:CartPole-v1",
    "continuous": "gymnasium:Pendulum-v1",
    "pixels": f"{__name__}:Screen",
    "goals": "tests.training.hindsight_test:Line",
}


class Screen(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (12, 12, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)


class PresetsTest(fakes.QuickCase):
    saves_policies = False

    @parameterized.named_parameters((path.stem, path) for path in PRESETS)
    def test_a_preset_is_found_and_builds_its_agent(self, path: pathlib.Path):
        name, _, task = path.stem.partition("_")
        agent_class = experiment.find_agent(name)
        if task in presets.KINDS:
            discrete_goals = task == "goals" and "dqn" in name
            env = envs.load("BitFlip-v0" if discrete_goals else OF_A_KIND[task])
            self.assertEqual(presets.for_kind(name, env), path)
            presets.apply(path)
            presets.fit_schedules(experiment.Run().steps)
        elif task == "logs":
            env = envs.load("Pendulum-v1")
            found = experiment.configure(name, env.name, None, (), ["Run.data='a.csv'"])
            self.assertEqual(found.preset, path.name)
        else:
            task = {
                "atari": "ALE/Pong-v5",
                "minatar": "gymnax:Breakout-MinAtar",
                "Pong-v5": "ALE/Pong-v5",
                "tictactoe_v3": "pettingzoo:classic.tictactoe_v3",
                "simple_spread_v4": "pettingzoo:mpe2.simple_spread_v4",
                "simple_speaker_listener_v4": f"pettingzoo:mpe2.{task}",
            }.get(task, task)
            self.assertEqual(experiment.configure(name, task, None).preset, path.name)
            # Gymnasium-Robotics needs an older MuJoCo than the other extras have.
            env = envs.load(OF_A_KIND["goals"] if "Fetch" in task else task)
        # Orthogonal weights for the widest networks would take seconds.
        with (
            env,
            mock.patch.object(
                initializers.Orthogonal, "__call__", side_effect=tf.zeros
            ),
        ):
            agent = agent_class(env.observation_spec, env.action_spec)
        if callable(agent.learning_rate):
            self.assertEqual(agent.learning_rate.steps, experiment.Run().steps)

    def test_every_row_of_the_score_table_has_a_preset(self):
        for row in scores.ROWS:
            if not row.variant:
                self.assertIsNotNone(presets.for_environment(row.agent, row.env), row)

    def test_goals_whose_rewards_need_info_get_no_hindsight(self):
        env = envs.load("tests.training.hindsight_test:NeedsInfo")
        self.assertEqual(presets.for_kind("sac", env).name, "sac_continuous.gin")

    def train(self, *words, env=OF_A_KIND["discrete"]):
        gin.clear_config()
        settings = "PQN.rollout_length=2", "PQN.epochs=1", "Trainer.eval_every=0"
        quick = "--eager", *fakes.params(*settings)
        outcome = fakes.sestet(
            "train", "pqn", env, "--run_dir", self.folder, *quick, *words
        )
        self.assertEqual(outcome.status, 0, outcome)
        return outcome.err, RunDirectory(self.folder).read()["experiment"]

    def test_a_new_run_takes_that_of_its_kind_under_the_users_settings(self):
        said, saved = self.train("--steps=60")
        self.assertIn("Preset: pqn_discrete.gin", said)
        self.assertEqual((saved["num_envs"], saved["agent.epochs"]), (32, 1))
        self.assertEqual(saved["agent.learning_rate.steps"], 60)
        self.assertEqual(saved["agent.epsilon.steps"], 6)
        # Made longer, it keeps its schedules: others would be another experiment.
        said, _ = self.train("--steps=100")
        self.assertNotIn("Preset", said)
        self.assertIn("from step", said)

    def test_a_run_that_began_without_one_never_gets_one(self):
        for words in (["--nopreset", "--steps=10"], ["--steps=20"]):
            said, saved = self.train(*words)
            self.assertNotIn("Preset", said)
            self.assertEqual(
                (saved["num_envs"], saved["agent.learning_rate"]), (8, 5e-4)
            )

    def test_one_that_names_the_environment_comes_first_and_alone(self):
        said, _ = self.train("--steps=10", env="CartPole-v1")
        self.assertEqual(said.count("Preset"), 1)
        self.assertIn("Preset: pqn_CartPole-v1.gin", said)
