"""The real MuJoCo, Box2D, Atari, EnvPool and dm_env."""

import collections

import dm_env
import envpool
import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from dm_env import specs

from sestet import envs, utils
from tests.envs import fakes

Controls = collections.namedtuple("Controls", ["steer", "gear"])


def hold(env, action, steps, seed=0):
    """The stacked results of repeating one batch of actions."""
    env.reset_host(seed)
    rows = [env.step_host([np.array(action)]) for _ in range(steps)]
    return [np.stack(column) for column in zip(*rows, strict=True)]


class GymnasiumTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters("Hopper-v5", "LunarLander-v3", "Blackjack-v1")
    def test_an_episode_is_gymnasiums_own(self, name):
        env, theirs = envs.load(name), gymnasium.make(name)
        env.reset(0)
        env.envs[0].reset(seed=1)
        theirs.reset(seed=1)
        theirs.action_space.seed(0)
        terminated = False
        while not terminated:
            action = theirs.action_space.sample()
            observation, reward, terminated, _, _ = theirs.step(action)
            got = env.step_host([action[None]])
            leaves = tf.nest.flatten(observation)
            self.assertEqual((got[0], got[1]), (np.float32(reward), terminated))
            for ours, leaf in zip(got[3:], leaves, strict=False):
                self.assertAllEqual(ours[0], leaf)


class PoolTest(tf.test.TestCase):
    def test_three_step_episodes(self):
        ready = envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=3)
        made = envs.load("CartPole-v1", 2, "envpool", max_episode_steps=3)
        for env in (envs.load(ready), made):
            self.assertEqual((env.backend, env.num_envs), ("envpool", 2))
            got, expected = hold(env, [1, 1], 9), fakes.counter_rows([3, 3], 9, True)
            tf.nest.map_structure(self.assertAllEqual, got[:3], expected[:3])

    def test_every_row_obeys_the_dynamics_when_episodes_end_apart(self):
        env = envs.load("CartPole-v1", 4, "envpool")
        _, terminated, _, reached, shown = hold(env, [0, 1, 0, 1], 60)
        self.assertTrue(np.any(terminated.any(1) != terminated.all(1)))
        self.assertAllInRange(shown[terminated], -0.05, 0.05)
        expected, _, fell = envs.load("CartPole-v1", 59 * 4).transition(
            tf.reshape(shown[:-1], [-1, 4]), tf.constant([0, 1] * 118), 0
        )
        self.assertAllClose(reached[1:].reshape(-1, 4), expected, atol=1e-5)
        self.assertAllEqual(terminated[1:].ravel(), fell)

    def test_seeds_differ_and_reproduce(self):
        env = envs.load("Hopper-v5", 2, "envpool")
        starts = [env.reset(seed)[1] for seed in (0, 1, 0)]
        self.assertAllEqual(starts[0], starts[2])
        self.assertLen(np.unique(np.concatenate(starts), axis=0), 4)

    def test_one_policy_serves_both_backends(self):
        pool, gym = (
            envs.load("Hopper-v5", backend=backend, reset_noise_scale=0.0)
            for backend in ("envpool", "gym")
        )
        self.assertEqual(pool.action_spec, gym.action_spec)
        self.assertEqual(pool.observation_spec, gym.observation_spec)
        action = np.array([[1, -1, 0.5]], np.float32)
        self.assertAllClose(
            hold(pool, action, 3)[3], hold(gym, action, 3)[3], atol=1e-6
        )

    def test_minus_one_is_no_time_limit(self):
        env = envs.load("Pendulum-v1", 1, "envpool", max_episode_steps=-1)
        self.assertFalse(hold(env, [[0.0]], 250)[2].any())
        self.assertIsNone(env.max_episode_steps)

    def test_refuses_other_kinds_of_pool(self):
        for pool, message in [
            (envpool.make_dm("CartPole-v1"), "env_type"),
            (envpool.make_gymnasium("CartPole-v1", num_envs=2, batch_size=1), "batch_"),
            (envpool.make_gymnasium("CartPole-v1", max_episode_steps=-1), "every step"),
        ]:
            with self.assertRaisesRegex(utils.SestetError, message):
                envs.load(pool)


class AtariTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        {"backend": "gym"},
        {"backend": "envpool"},
        {"backend": "gym", "render_mode": "rgb_array"},
    )
    def test_standard_preprocessing_of_a_whole_game(self, **kwargs):
        with envs.load("ALE/SpaceInvaders-v5", **kwargs) as env:
            self.assertEqual(
                env.observation_spec, utils.Spec([4, 84, 84], tf.uint8, 0, 255)
            )
            self.assertEqual(env.action_spec, utils.Spec([], tf.int64, 0, 5, True))
            reward, terminated, truncated, reached, shown = hold(env, [1], 800)
            if "render_mode" in kwargs:
                self.assertEqual(env.render().shape, (210, 160, 3))
        # Firing on the spot loses the first of three lives within 300 steps.
        (end,) = np.flatnonzero(terminated)
        self.assertBetween(end, 450, 799)
        self.assertFalse(truncated.any())
        self.assertEqual(reward[reward > 0].min(), 5)
        self.assertAllEqual(reached[1 : end + 1, :, :3], shown[:end, :, 1:])
        self.assertNotAllEqual(reached[end], shown[end])

    @parameterized.parameters("gym", "envpool")
    def test_frame_limit_and_seed(self, backend):
        env = envs.load(
            "BreakoutNoFrameskip-v4", 2, backend, max_num_frames_per_episode=80
        )
        first, second = (hold(env, [1, 1], 20) for _ in range(2))
        self.assertAllEqual(first[2].sum(0), [1, 1])
        tf.nest.map_structure(self.assertAllEqual, first, second)

    @parameterized.parameters(
        ("gym", 0, {}),
        ("gym", None, {}),
        ("gym", 0, {"max_episode_steps": -1}),
        ("envpool", 0, {}),
        ("envpool", None, {"max_episode_steps": -1}),
    )
    def test_no_frame_limit(self, backend, frames, more):
        env = envs.load(
            "ALE/Pong-v5", 1, backend, max_num_frames_per_episode=frames, **more
        )
        self.assertFalse(np.any(hold(env, [0], 5)[1:3]))
        self.assertIsNone(env.max_episode_steps)

    def test_games_with_an_odd_name_or_no_noop(self):
        env = envs.load("ALE/TicTacToe3D-v5", backend="envpool")
        self.assertEqual(env.action_spec, utils.Spec([], tf.int64, 0, 9, True))
        env = envs.load("ALE/Backgammon-v5", render_mode="rgb_array")
        hold(env, [0], 1)
        self.assertEqual(env.render().shape, (210, 160, 3))


class Steered(dm_env.Environment):
    def __init__(self, end=dm_env.termination):
        self.end = end

    def observation_spec(self):
        return {"steps": specs.Array((), np.int32), "sum": specs.Array((1,), float)}

    def action_spec(self):
        return Controls(specs.BoundedArray((), float, -1, 1), specs.DiscreteArray(3))

    def reset(self):
        self.steps = 0
        return dm_env.restart({"steps": 0, "sum": [0.0]})

    def step(self, action):
        for spec, leaf in zip(self.action_spec(), action, strict=True):
            spec.validate(leaf)
        self.steps += 1
        make = self.end if self.steps == 3 else dm_env.transition
        return make(1.0, {"steps": self.steps, "sum": [action.steer + action.gear]})


class DmEnvTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        (Steered(), True), (lambda: Steered(dm_env.truncation), False)
    )
    def test_episodes(self, source, terminates):
        env = envs.load(source)
        self.assertEqual(
            env.action_spec,
            (utils.Spec([], tf.float64, -1, 1), utils.Spec([], tf.int32, 0, 2, True)),
        )
        env.reset(0)
        for _ in range(3):
            _, result = env.step((), ([0.5], [2]), 0)
        self.assertAllEqual(result[:3], [[1], [terminates], [not terminates]])
        self.assertAllClose(result.next_observation, {"steps": [3], "sum": [[2.5]]})
        self.assertAllClose(result.observation, {"steps": [0], "sum": [[0.0]]})
