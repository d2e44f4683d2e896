"""`info` in the observation and in the log, on every host backend."""

import functools
import json

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces, vector, wrappers

from sestet import envs, utils
from tests.envs import fakes

MODES = list(vector.AutoresetMode)


def batch(mode, wrapper=vector.VectorWrapper):
    return wrapper(vector.SyncVectorEnv([fakes.Informed] * 2, autoreset_mode=mode))


SOURCES = [
    (fakes.Informed, {"num_envs": 2}),
    (fakes.Informed, {"num_envs": 2, "subprocess": True}),
    *[(functools.partial(batch, mode), {}) for mode in MODES],
    (functools.partial(batch, MODES[1], wrappers.vector.DictInfoToList), {}),
]


class InfoTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(SOURCES)
    def test_observed_and_logged(self, source, options):
        with envs.load(
            source, info_keys=["age"], log_keys=["age", "costs/fuel"], **options
        ) as env:
            *_, age, reached, next_age, shown = fakes.rollout(env, 9)
        expected = fakes.counter_rows([3, 3], 9)[3:]
        self.assertAllEqual([reached, shown], expected)
        self.assertAllEqual([age, next_age], np.array(expected)[..., 0])
        self.assertEqual(env.options, {"info_keys": ["age"]})
        self.assertEqual(
            env.take_info_totals(),  # The last actions are 2, 5 and 8.
            {"success_rate": (4, 6), "info/age": (36, 18), "info/costs/fuel": (36, 18)},
        )
        self.assertEqual(env.take_info_totals(), {})

    @parameterized.parameters(SOURCES[0], SOURCES[3])
    def test_success_needs_no_option(self, source, options):
        env = envs.load(source, **options)
        fakes.rollout(env, 10)
        self.assertEqual(env.take_info_totals(), {"success_rate": (4, 6)})

    def test_envpool(self):
        keys = ["elapsed_step"]
        env = envs.load("CartPole-v1", 3, "envpool", info_keys=keys, log_keys=keys)
        env.reset_host(0)
        ages, total = np.zeros(3), 0
        for row in range(40):
            _, over, _, age, _, next_age, _ = env.step_host([np.array([0, 1, row % 2])])
            self.assertAllEqual(age, ages + 1)
            ages, total = np.where(over, 0, age), total + age.sum()
            self.assertAllEqual(next_age, ages)
        self.assertEqual(env.take_info_totals(), {"info/elapsed_step": (total, 120)})

    def test_taxis_mask_is_that_of_its_state_after_reloading(self):
        first = envs.load("Taxi", info_keys=("action_mask",), max_episode_steps=4)
        env = envs.load(first.name, **json.loads(json.dumps(first.options))).clone(2)
        self.assertEqual(env.observation_spec["action_mask"], utils.Spec([6], tf.int8))
        mask_of = env.envs[0].unwrapped.action_mask
        for mask, state in zip(*fakes.rollout(env, 6)[5:], strict=True):
            self.assertAllEqual(mask, list(map(mask_of, state)))

    def test_reserved_keys_stay_on_top_and_a_terminal_info_may_be_empty(self):
        one = spaces.Discrete(9)
        space = spaces.Dict(x=one, desired_goal=one)
        values = [{"x": 1, "desired_goal": 2}] * 2
        env = envs.load(fakes.Showing(space, values), info_keys=["age"])
        env.reset(0)
        self.assertAllClose(
            env.step((), [0], 0)[1].next_observation,
            {"age": [0], "desired_goal": [2], "observation": {"x": [1]}},
        )
        env = envs.load(fakes.Showing(space, values * 2), info_keys=["age"])
        with self.assertRaisesRegex(utils.SestetError, "'age', which this info"):
            fakes.rollout(env, 1)

    def test_log_keys_that_cannot_be_logged(self):
        with self.assertRaisesRegex(utils.SestetError, "'costs'. must be one number"):
            fakes.rollout(envs.load(fakes.Informed, log_keys=["costs"]), 1)
        env = envs.load(fakes.Informed, log_keys=["aeg"])
        fakes.rollout(env, 3)
        with self.assertWarnsRegex(UserWarning, "log_keys names aeg"):
            env.take_info_totals()
