import pathlib
import tempfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, training, utils
from sestet.training.runs import variable_files
from sestet.utils.transition import transition_spec

NUMBER = tf.TensorSpec([], tf.int32)


def make_replay(num_envs, window, **settings):
    spec = transition_spec(NUMBER, NUMBER, ())
    return training.Replay(
        spec, num_envs, window, agents.ReplaySettings(**settings), NUMBER
    )


def add(replay, first, length, num_envs):
    """Adds rows whose observation is the time, and whose action is the environment."""
    time, env = tf.meshgrid(first + tf.range(length), tf.range(num_envs), indexing="ij")
    no = tf.zeros([length, num_envs], tf.bool)
    replay.add(
        utils.Transition(time, env, tf.cast(time, tf.float32), no, no, time + 1), -time
    )


class ReplayTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.product(exponent=(0.0, 0.6), shape=((1, 3), (4, 3), (7, 3), (3, 1)))
    def test_windows_are_all_those_that_do_not_cross_the_write_position(
        self, exponent, shape
    ):
        length, window = shape
        replay = make_replay(
            2, window, capacity=14, batch_size=300, priority_exponent=exponent
        )
        for written in range(length, 25, length):
            add(replay, written - length, length, 2)
            self.assertEqual(replay.size(), 2 * min(written, 7))
            if written < window:
                continue
            batch, state, weights, _ = replay.sample(written)
            starts = batch.observation[0].numpy()
            self.assertAllEqual(batch.observation, starts + np.arange(window)[:, None])
            self.assertAllEqual(batch.action, np.tile(batch.action[0], [window, 1]))
            self.assertAllEqual(state, -starts)
            self.assertAllClose(weights, np.ones(300))
            expected = range(max(written - 7, 0), written - window + 1)
            self.assertEqual(
                set(zip(starts, batch.action[0].numpy(), strict=True)),
                {(start, env) for start in expected for env in (0, 1)},
            )

    def test_prioritised_draws_follow_the_priorities(self):
        size, draws = 300, 200_000
        replay = make_replay(
            1,
            1,
            capacity=size,
            batch_size=draws,
            priority_exponent=0.5,
            importance_exponent=0.4,
        )
        add(replay, 0, size, 1)
        priorities = (
            np.random.default_rng(0).exponential(size=size).astype(np.float32) ** 2
        )
        replay.update_priorities(tf.range(size), priorities)
        sample = tf.function(replay.sample, jit_compile=True)(tf.constant([0, 1]))

        chances = np.sqrt(priorities + 1e-6) / np.sqrt(priorities + 1e-6).sum()
        counts = np.bincount(sample.batch.observation[0], minlength=size)
        chi_square = np.sum((counts - draws * chances) ** 2 / (draws * chances))
        self.assertLess(chi_square, size + 4 * np.sqrt(2 * size))
        weights = chances[sample.keys] ** -0.4
        self.assertAllClose(sample.weights, weights / weights.max(), rtol=1e-4)

    def test_new_rows_get_the_highest_priority_and_nan_does_no_harm(self):
        replay = make_replay(1, 1, capacity=4, batch_size=20_000, priority_exponent=1.0)
        add(replay, 0, 3, 1)
        replay.update_priorities(tf.range(3), tf.constant([2.0, np.nan, -4.0]))
        add(replay, 3, 1, 1)
        counts = np.bincount(replay.sample(0).batch.observation[0])
        self.assertAllClose(counts / 20_000, np.array([2, 1, 4, 4]) / 11, atol=0.015)

    def test_cutting_episodes_truncates_the_newest_row(self):
        replay = make_replay(2, 3, capacity=10, batch_size=4)
        add(replay, 0, 2, 2)
        replay.cut_episodes()
        add(replay, 2, 1, 2)
        self.assertAllEqual(
            replay.sample(0).batch.truncated[:, 0], [False, True, False]
        )

    def test_a_pixel_takes_one_byte(self):
        space = spaces.Dict(
            image=spaces.Box(0, 255, (8, 8, 3), np.uint8), x=spaces.Box(0, 1)
        )
        agent = agents.DQN(
            space, spaces.Discrete(2), replay=agents.ReplaySettings(capacity=100)
        )
        images = [
            v
            for v in training.Replay.for_agent(agent, 2).variables
            if v.shape.rank == 4
        ]
        self.assertEqual([(v.dtype, v.shape[0]) for v in images], [(tf.uint8, 100)] * 2)

    def test_a_replay_too_large_for_memory_is_refused(self):
        frames = tf.TensorSpec([4, 1024, 1024], tf.uint8)
        settings = agents.ReplaySettings(capacity=2**20)
        with self.assertRaisesRegex(
            utils.SestetError, r"4608\.0 GiB.*ReplaySettings.capacity"
        ):
            training.Replay(transition_spec(frames, NUMBER, ()), 1, 1, settings)

    def test_sampling_before_a_window_is_stored_is_an_error(self):
        replay = make_replay(1, 3, capacity=10)
        add(replay, 0, 2, 1)
        with self.assertRaisesRegex(utils.SestetError, "holds 2 time steps"):
            replay.sample(0)

    @parameterized.parameters(0.0, 0.6)
    def test_in_a_graph_such_a_sample_has_no_weight(self, exponent):
        replay = make_replay(1, 3, capacity=10, priority_exponent=exponent)
        sample = tf.function(replay.sample, jit_compile=True)
        add(replay, 0, 2, 1)
        self.assertAllEqual(np.unique(sample(0).weights), [0])
        add(replay, 2, 1, 1)
        self.assertAllClose(np.unique(sample(0).weights), [1])


class CheckpointTest(parameterized.TestCase, tf.test.TestCase):
    def filled(self, rows, first=0, **settings):
        """Two environments, whose observations of 256 bytes count the time."""
        spec = transition_spec(tf.TensorSpec([64]), NUMBER, ())
        settings = agents.ReplaySettings(capacity=100_000, batch_size=8, **settings)
        replay = training.Replay(spec, 2, 1, settings, NUMBER)
        time = first + tf.tile(tf.range(rows)[:, None], [1, 2])
        seen = tf.tile(tf.cast(time, tf.float32)[..., None], [1, 1, 64])
        no = tf.zeros([rows, 2], tf.bool)
        replay.add(utils.Transition(seen, time, seen[..., 0], no, no, seen + 1), time)
        return replay

    @parameterized.parameters((False, 0.0), (True, 0.6))
    def test_it_holds_only_the_rows_in_use(self, once, exponent):
        settings = {"observations_once": once, "priority_exponent": exponent}
        for rows in (3, 300):
            folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
            saved = self.filled(rows, **settings)
            variable_files.save(folder / "replay", saved)
            size = sum(x.stat().st_size for x in folder.iterdir())
            self.assertBetween(size, 2 * rows * 256, 2 * rows * 560 + 4000)

        # Nothing is left of the rows that a buffer had before it was restored.
        other = self.filled(400, first=1000, **settings)
        variable_files.load(folder / "replay", other)
        for got, expected in zip(other.variables, saved.variables, strict=True):
            self.assertTrue(np.array_equal(got, expected), got.name)
