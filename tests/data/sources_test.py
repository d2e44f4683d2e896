import json
from unittest import mock

import gymnasium
import minari
import numpy as np
import tensorflow as tf
from minari.data_collector import EpisodeBuffer

from sestet import agents, envs, training, utils
from tests.data import support
from tests.data.support import rows_of


class RecordingTest(support.TestCase):
    def setUp(self):
        super().setUp()
        self.env = envs.load("CartPole-v1", 3)
        self.agent = agents.DQN(
            self.env.observation_spec,
            self.env.action_spec,
            hidden_sizes=(32,),
            epsilon=0.5,
        )

    def record(self, env=None, **options):
        path = self.path("logs")
        return path, training.record(self.agent, env or self.env, path, **options)

    def test_it_holds_whole_episodes_and_true_propensities(self):
        path, score = self.record(episodes=7, sample=True)
        data = training.load_data(path)
        rows = rows_of(data)
        steps, goes_on = rows.steps, ~rows.steps.terminated[:-1]
        self.assertEqual((data.episodes, data.rows), (7, round(7 * score.mean_return)))
        self.assertAllEqual(
            steps.next_observation[:-1][goes_on], steps.observation[1:][goes_on]
        )
        greedy = self.agent.serve(steps.observation, {}, 0)[0]
        self.assertAllClose(
            rows.propensity, np.where(greedy == steps.action, 0.75, 0.25)
        )
        with np.load(path / "part-00000.npz") as arrays:
            self.assertAllEqual(arrays["action"], steps.action)

    def test_steps_are_exact_on_the_host_and_folders_join(self):
        with envs.load("CartPole-v1", 2, "gym") as env:
            path, _ = self.record(env, steps=45)
            training.record(self.agent, env, path.with_name("more"), steps=10)
        self.assertEqual(training.load_data(path).rows, 45)
        self.assertEqual(training.load_data(path.parent).rows, 55)

    def test_nothing_is_overwritten_and_a_later_format_is_refused(self):
        path, _ = self.record(steps=5)
        with self.assertRaisesRegex(utils.SestetError, "exists"):
            training.record(self.agent, self.env, path)
        index = path / "recording.json"
        index.write_text(
            json.dumps(json.loads(index.read_text()) | {"format_version": 9})
        )
        with self.assertRaisesRegex(utils.SestetError, "Upgrade"):
            training.load_data(path)


class DatasetTest(support.TestCase):
    def test_tfrecords(self):
        path = str(self.path("logs.tfrecord"))
        with tf.io.TFRecordWriter(path) as writer:
            for x in (0.0, 1.0, 5.0):
                writer.write(tf.io.serialize_tensor(x).numpy())

        def parse(record):
            x = tf.ensure_shape(tf.io.parse_tensor(record, tf.float32), [])
            return utils.Transition(
                [x], 1, x, False, False, [x + 1], {"propensity": 0.5}
            )

        rows = rows_of(training.load_data(tf.data.TFRecordDataset(path).map(parse)))
        self.assertAllEqual(rows.steps.reward, [0, 1, 5])
        self.assertAllEqual(rows.steps.truncated, [False, True, True])
        self.assertAllEqual(rows.propensity, [0.5] * 3)

    def test_minari(self):
        seen = np.float32(np.arange(12).reshape(3, 4) / 100)
        episode = EpisodeBuffer(
            observations=seen,
            actions=np.array([1, 0]),
            rewards=[1.0, 2.0],
            terminations=[False, True],
            truncations=[False, False],
        )
        root = self.path("minari")
        with mock.patch.dict("os.environ", MINARI_DATASETS_PATH=str(root)):
            env = gymnasium.make("CartPole-v1")
            minari.create_dataset_from_buffers("mine/pole-v0", [episode] * 2, env=env)
            by_id = training.load_data("mine/pole-v0")
            with self.assertRaisesRegex(utils.SestetError, "minari download"):
                training.load_data("mine/other-v0")
        self.assert_same_rows(by_id, training.load_data(root / "mine/pole-v0"))
        steps = rows_of(by_id).steps
        self.assertAllEqual(steps.next_observation[:2], seen[1:])
        self.assertAllEqual(steps.reward, [1, 2, 1, 2])
        self.assertAllEqual(steps.terminated, [0, 1, 0, 1])

    def test_minari_text(self):
        space = gymnasium.spaces.Dict(note=gymnasium.spaces.Text(3, charset="abc"))
        episode = EpisodeBuffer(
            observations={"note": ["cab", "b"]},
            actions=np.array([1]),
            rewards=[1.0],
            terminations=[True],
            truncations=[False],
        )
        spaces = {
            "observation_space": space,
            "action_space": gymnasium.spaces.Discrete(2),
        }
        with mock.patch.dict("os.environ", MINARI_DATASETS_PATH=str(self.path("m"))):
            minari.create_dataset_from_buffers("mine/text-v0", [episode], **spaces)
            steps = rows_of(training.load_data("mine/text-v0")).steps
        self.assertAllEqual(steps.observation["note"]["items"], [[2, 0, 1]])
        self.assertAllEqual(steps.next_observation["note"]["item_mask"], [[1, 0, 0]])
