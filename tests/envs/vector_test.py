"""Ready vector environments give real transitions only, in every autoreset mode."""

import functools

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import vector
from gymnasium.wrappers import vector as wrappers

from sestet import envs, utils
from tests.envs import fakes

LENGTHS = [3, 2, 5]
MODES = list(vector.AutoresetMode)


def members(cls=fakes.Counter):
    return [functools.partial(cls, length) for length in LENGTHS]


class Unmasked(vector.VectorEnv):
    """Resets at the next step, and knows nothing of `reset_mask`."""

    def __init__(self):
        self.inner = vector.SyncVectorEnv(members())
        self.num_envs = self.inner.num_envs
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space
        self.step = self.inner.step

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)


class VectorTest(tf.test.TestCase, parameterized.TestCase):
    def assert_counts(self, ready):
        with envs.load(ready) as env:
            got = fakes.rollout(env, 11)
        tf.nest.map_structure(self.assertAllEqual, got, fakes.counter_rows(LENGTHS, 11))

    @parameterized.parameters(MODES)
    def test_sync_even_if_careless(self, mode):
        self.assert_counts(
            vector.SyncVectorEnv(members(fakes.Reusing), autoreset_mode=mode)
        )

    @parameterized.parameters(MODES)
    def test_wrapped_and_not_copying(self, mode):
        ready = vector.SyncVectorEnv(members(), copy=False, autoreset_mode=mode)
        self.assert_counts(vector.VectorWrapper(ready))

    @parameterized.product(mode=MODES, shared=[True, False])
    def test_async(self, mode, shared):
        self.assert_counts(
            vector.AsyncVectorEnv(members(), shared_memory=shared, autoreset_mode=mode)
        )

    def test_wrappers_apply(self):
        ready = wrappers.ClipReward(vector.SyncVectorEnv(members()), 0.0, 0.5)
        self.assertAllEqual(fakes.rollout(envs.load(ready), 4)[0], np.full([4, 3], 0.5))

    def test_nested_spaces(self):
        ready = vector.VectorWrapper(vector.SyncVectorEnv([fakes.Echo] * 2))
        ready.env.envs[0].step = ready.env.envs[1].step = lambda a: (a, 0, 0, 0, {})
        env = envs.load(ready)
        _, action = env.reset(0)
        _, result = env.step((), action, 0)
        tf.nest.map_structure(self.assertAllEqual, result.next_observation, action)

    def test_gymnasiums_own_vectorised_task(self):
        def run(env):
            env.reset_host(0)
            return [env.step_host([np.array([0, 1, row % 2])]) for row in range(40)]

        ready = gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=15)
        expected = run(envs.load("CartPole-v1", 3, "gym", max_episode_steps=15))
        tf.nest.map_structure(self.assertAllEqual, run(envs.load(ready)), expected)

    def test_refuses_what_cannot_reset_one_environment(self):
        normalised = wrappers.NormalizeObservation(vector.SyncVectorEnv(members()))
        for ready in (Unmasked(), normalised):
            with self.assertRaisesRegex(utils.SestetError, "reset_mask.*SAME_STEP"):
                fakes.rollout(envs.load(ready), 4)

    @parameterized.parameters(("die", "process .* died"), ("raise", "KeyError.*motor"))
    def test_async_faults_do_not_hang(self, fault, message):
        ready = vector.AsyncVectorEnv(
            [fakes.Counter, functools.partial(fakes.Faulty, fault), fakes.Counter]
        )
        with (
            self.assertRaisesRegex(utils.SestetError, message),
            envs.load(ready) as env,
        ):
            fakes.rollout(env, 3)
        self.assertFalse(any(process.is_alive() for process in ready.processes))
