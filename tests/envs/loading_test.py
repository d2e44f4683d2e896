"""What `load` accepts, what it chooses and what it refuses."""

import json
import sys
from unittest import mock

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import envs, utils
from sestet.envs.tasks import classic_control
from tests.envs import fakes


class LoadTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        ("CartPole-v1", {}, "graph"),
        ("CartPole", {}, "graph"),
        ("CartPole-v1", {"max_episode_steps": 7}, "graph"),
        ("CartPole-v1", {"sutton_barto_reward": True}, "gym"),
        ("CartPole-v1", {"render_mode": "rgb_array"}, "gym"),
        ("FrozenLake-v1", {"is_slippery": False}, "gym"),
        ("tests.envs.fakes:SestetCounter-v0", {"length": 2}, "gym"),
        ("tests.envs.fakes:Counter", {"length": 2}, "gym"),
        ("sestet.envs.tasks.classic_control:Pendulum", {}, "graph"),
    )
    def test_a_name_and_options_load_it_again(self, name, kwargs, backend):
        env = envs.load(name, 2, **kwargs)
        again = envs.load(env.name, **json.loads(json.dumps(env.options)))
        for made, count in ((env, 2), (env.clone(3), 3), (again, 1)):
            self.assertEqual(
                (made.name, made.backend, made.options, made.loadable, made.num_envs),
                (name, backend, kwargs, True, count),
            )

    def test_what_is_not_loadable(self):
        env = envs.load("tests.envs.fakes:Counter", length=np.int64(2), truncate=True)
        self.assertEqual(
            (env.loadable, env.options), (False, {"length": 2, "truncate": True})
        )
        for source in (fakes.Counter, fakes.Counter(), classic_control.CartPole):
            self.assertFalse(envs.load(source).loadable)

    def test_a_ready_environment_keeps_its_size(self):
        ready = classic_control.CartPole(5)
        self.assertIs(envs.load(ready), ready)
        self.assertEqual(envs.load(ready, backend="gym").clone(2).num_envs, 2)
        self.assertEqual(envs.load(lambda: ready, 3).num_envs, 3)
        self.assertIsNone(envs.load(fakes.Counter()).clone(1))

    def test_gin_sets_options(self):
        self.addCleanup(gin.clear_config)
        gin.parse_config("envs.load.max_episode_steps = 2")
        env = envs.load("CartPole-v1")
        self.assertEqual(
            (env.max_episode_steps, env.options), (2, {"max_episode_steps": 2})
        )
        self.assertIs(envs.load(env), env)
        self.assertEqual(
            envs.load("CartPole-v1", max_episode_steps=4).max_episode_steps, 4
        )
        self.assertIn("load.max_episode_steps = 2", gin.operative_config_str())
        with self.assertRaisesRegex(ValueError, "denylisted"):
            gin.parse_config("envs.load.num_envs = 2")

    @parameterized.parameters(
        ("cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole-v9", {}, "Did you mean 'CartPole-v1'"),
        ("Pong-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("qqqqqq", {}, "Give a Gymnasium id"),
        ("tests.envs.fakes:Conter", {}, "Did you mean 'Counter'"),
        ("no_such.module:Thing-v0", {}, "there is no module 'no_such.module'"),
        ("CartPole-v1", {"backend": "grap"}, "Did you mean 'graph'"),
        ("FrozenLake-v1", {"backend": "graph"}, "in-graph tasks are .*CartPole-v1"),
        ("cartpole-v1", {"backend": "envpool"}, "Did you mean 'CartPole-v1'"),
        (fakes.Counter, {"backend": "envpool"}, 'cannot run on the "envpool"'),
        ("CartPole-v1", {"backend": "graph", "subprocess": True}, 'needs the "gym"'),
        ("CartPole-v1", {"backend": "graph", "g": 1}, "keyword argument 'g'"),
        ("CartPole-v1", {"num_envs": 0}, "num_envs must be a positive integer"),
        (fakes.Counter(), {"num_envs": 2}, "already made with num_envs=1, not 2"),
        (
            classic_control.CartPole(4),
            {"num_envs": 1},
            "already made with num_envs=4, not 1",
        ),
        (fakes.Counter(), {"length": 2}, "length cannot apply"),
        (fakes.Counter(), {"subprocess": True}, "cannot move to a subprocess"),
        (lambda env=fakes.Counter(): env, {"num_envs": 2}, "same environment twice"),  # noqa: B008
        (lambda: None, {}, "returned a NoneType"),
        (gymnasium.Env, {}, "has no observation_space"),
        (3, {}, "Expected the id"),
        ("CartPole-v1", {"subprocess": "no"}, "subprocess must be True or False"),
        ("CartPole-v1", {"num_envs": 10**9}, "at most 4,194,304"),
        ("Taxi", {"num_envs": 10**6}, "at most 65,536 for a Python environment"),
        ("ALE/Pong-v5", {"num_envs": 10**6}, "at most 65,536"),
        ("CartPole-v1", {"num_envs": 10**6, "backend": "envpool"}, "at most 65,536"),
        (
            classic_control.CartPole,
            {"num_envs": 10**6, "backend": "gym"},
            "at most 65,536",
        ),
        ("Taxi", {"num_envs": 2000, "subprocess": True}, "at most 1,024"),
        ("Taxi", {"max_episode_steps": 0}, "max_episode_steps must be a positive"),
        ("Taxi-v3", {"backend": "envpool", "max_episode_steps": -2}, "a positive"),
        ("ALE/Pong-v5", {"max_num_frames_per_episode": -5}, "0 or more"),
        ("Taxi", {"info_keys": ["action_msk"]}, "Did you mean 'action_mask'"),
        ("Taxi", {"info_keys": 3}, "info_keys must be a list of strings"),
        (fakes.Informed, {"info_keys": ["name"]}, "info/name: expected numbers"),
        ("Taxi", {"observation_keys": ["a"]}, "needs an observation that is a dict"),
        (fakes.Echo, {"observation_keys": ["q"]}, "no entry 'q'.*It has: z, a"),
        ("Taxi", {"wrappers": ["ClipRewrd"]}, "Did you mean 'ClipReward'"),
        ("Taxi", {"wrappers": ["ClipReward(max_reward=x)"]}, "Python literals"),
        ("Taxi", {"wrappers": [3]}, "wrappers must be a list"),
        (
            "Taxi-v3",
            {"wrappers": [fakes.Scaled], "backend": "envpool"},
            'need the "gym',
        ),
        ("CartPole-v1", {"wrappers": [fakes.Scaled], "backend": "graph"}, 'use "gym"'),
        ("CartPole-v1", {"log_keys": ["x"]}, "there is no info"),
        ("Taxi", {"max_sequence_length": 0}, "max_sequence_length must be a positive"),
    )
    def test_mistakes_get_one_line(self, name, kwargs, message):
        with self.assertRaisesRegex(utils.SestetError, message) as caught:
            envs.load(name, **kwargs)
        self.assertNotIn("\n", str(caught.exception))

    @parameterized.parameters(
        ("Hopper-v5", "auto", "mujoco", "mujoco"),
        ("LunarLander-v3", "auto", "Box2D", "box2d"),
        ("CartPole-v1", "envpool", "envpool", "envpool"),
        ("gymnax:Breakout-MinAtar", "auto", "gymnax", "gymnax"),
        ("minigrid:MiniGrid-Empty-5x5-v0", "auto", "minigrid", "minigrid"),
        ("ALE/Pong-v5", "auto", "ale_py", "atari"),
        ("ALE/Pong-v5", "envpool", "ale_py", "atari"),
    )
    def test_a_missing_extra_is_named(self, name, backend, module, extra):
        with (
            mock.patch.dict(sys.modules, {module: None}),
            mock.patch.dict(gymnasium.registry),
            self.assertRaisesRegex(utils.SestetError, rf"pip install .*\[{extra}\]"),
        ):
            gymnasium.registry.pop("ALE/Pong-v5", None)
            envs.load(name, backend=backend)

    @parameterized.parameters(False, True)
    def test_a_time_limit_wraps_a_factory_that_takes_none(self, subprocess):
        with envs.load(
            lambda: gymnasium.make("CartPole-v1"),
            subprocess=subprocess,
            max_episode_steps=2,
        ) as env:
            env.reset(0)
            ends = [env.step((), [0], 0)[1].truncated[0] for _ in range(4)]
        self.assertAllEqual(ends, [False, True, False, True])

    def test_a_file_name_is_not_a_module(self):
        with self.assertRaisesRegex(utils.SestetError, 'without ".py"'):
            envs.load("json.py:make")
