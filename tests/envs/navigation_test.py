import numpy as np
import tensorflow as tf

from sestet import envs, testing, utils

NAME = "SparseNavigation-v0"


def towards(point, observation):
    return tf.clip_by_value(20 * (point - observation), -1, 1)


class RoundTheWallTest(testing.EnvironmentTestCase):
    env = NAME
    expected_return = 1.0

    def policy(self, observation, seed):
        point = tf.where(observation[:, :1] < 0.6, [0.75, -0.3], [0.75, 0.45])
        return towards(point, observation)


class StraightAheadTest(testing.EnvironmentTestCase):
    env = NAME
    expected_return, expected_length = 0.0, 100
    check_no_faults = check_eager_equals_compiled = check_rows_are_independent = None

    def policy(self, observation, seed):
        return towards([0.75, 0.45], observation)


class NoWallTest(StraightAheadTest):
    options = {"wall": False}  # noqa: RUF012
    expected_return, expected_length = 1.0, None


class SparseNavigationTest(tf.test.TestCase):
    def test_moves_edges_and_goal(self):
        state = tf.constant([[0, 0], [0.98, -0.98], [0.56, 0.45], [0.54, 0.45]])
        action = tf.constant([[1, -0.5], [1, -1], [1, 0], [9, 0]])
        state, reward, ended = envs.load(NAME, 4).transition(state, action, 0)
        self.assertAllClose(
            state, [[0.05, -0.025], [1, -1], [0.61, 0.45], [0.59, 0.45]]
        )
        self.assertAllEqual(reward, [0, 0, 1, 0])
        self.assertAllEqual(ended, [False, False, True, False])

    def test_the_point_slides_along_the_wall(self):
        state = tf.constant([[0.38, 0.0], [0.52, 0.0], [0.44, -0.22]])
        action = tf.constant([[1.0, 1], [-1, -1], [1, 1]])
        state = envs.load(NAME, 3).transition(state, action, 0)[0]
        self.assertAllClose(state, [[0.38, 0.05], [0.52, -0.05], [0.49, -0.22]])

    def test_random_actions_seldom_arrive(self):
        env = envs.load(NAME, 100_000)
        (state, _), step, arrivals = env.reset(0), tf.function(env.step), 0
        for t in range(100):
            action = utils.random_uniform(t, [env.num_envs, 2], -1.0, 1.0)
            state, result = step(state, action, tf.constant([1, t]))
            arrivals += np.count_nonzero(result.terminated)
        self.assertLess(arrivals, 10)

    def test_render_has_y_upward(self):
        frame = envs.load(NAME).render(tf.constant([[-0.5, -0.5]]))
        self.assertEqual((frame.shape, frame.dtype), ((256, 256, 3), np.uint8))
        self.assertAllEqual(frame[191, 64], [30, 60, 160])
        self.assertAllEqual(frame[70, 223], [90, 190, 110])
        self.assertAllEqual(frame[64, 185], [70] * 3)
        self.assertAllEqual(frame[64, 64], [245] * 3)
