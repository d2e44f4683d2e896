import pathlib

import gin
import tensorflow as tf
from absl.testing import parameterized

from benchmarks import scores
from sestet import envs
from sestet.training.configuration import config, experiment

PRESETS = sorted(config.find_preset("ppo", "CartPole-v1").parent.glob("*.gin"))


class PresetsTest(parameterized.TestCase, tf.test.TestCase):
    def setUp(self):
        super().setUp()
        gin.clear_config()
        self.addCleanup(gin.clear_config)

    @parameterized.named_parameters((path.stem, path) for path in PRESETS)
    def test_a_preset_is_found_and_builds_its_agent(self, path: pathlib.Path):
        name, _, env_name = path.stem.partition("_")
        env_name = "ALE/Pong-v5" if env_name == "atari" else env_name
        self.assertEqual(experiment.configure(name, env_name, None).preset, path.name)
        with envs.load(env_name) as env:
            agent = experiment.find_agent(name)(env.observation_spec, env.action_spec)
        if callable(agent.learning_rate):
            self.assertEqual(agent.learning_rate.steps, experiment.Run().steps)

    def test_every_row_of_the_score_table_has_a_preset(self):
        for row in scores.ROWS:
            if not row.variant:
                self.assertIsNotNone(config.find_preset(row.agent, row.env), row.name)
