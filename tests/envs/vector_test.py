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

    @parameterized.parameters(MODES)
    def test_normalize_reward_keeps_the_returns_of_other_rows(self, mode):
        ready = wrappers.NormalizeReward(
            vector.SyncVectorEnv(members(), autoreset_mode=mode), gamma=0.5
        )
        fakes.rollout(envs.load(ready), 30)
        # Releases of Gymnasium differ in where the sum restarts, so it is the judge.
        alone = wrappers.NormalizeReward(
            vector.SyncVectorEnv(members(), autoreset_mode="SameStep"), gamma=0.5
        )
        alone.reset(seed=0)
        for _ in range(30):
            alone.step(np.zeros(alone.action_space.shape, alone.action_space.dtype))
        self.assertGreater(alone.return_rms.var, 0.09)
        self.assertNear(ready.return_rms.var, alone.return_rms.var, 1e-4)

    def test_normalize_observation_counts_each_observation_once(self):
        ready = wrappers.NormalizeObservation(vector.SyncVectorEnv(members()))
        *_, reached, shown = fakes.rollout(envs.load(ready), 30)
        _, over, _, raw, _ = fakes.counter_rows(LENGTHS, 30)
        seen = np.concatenate([raw.reshape(-1, 2), np.zeros([3 + over.sum(), 2])])
        self.assertAllClose(ready.obs_rms.mean, seen.mean(0), atol=1e-3)
        self.assertAllClose(ready.obs_rms.var, seen.var(0), rtol=1e-3)
        self.assertAllEqual(shown[~over], reached[~over])
        self.assertAllClose(shown[-1, 0], -seen.mean(0) / seen.std(0), atol=0.1)

    def test_episode_statistics_of_gymnasiums_own_vectorised_task(self):
        ready = wrappers.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 4))
        env = envs.load(ready)
        env.reset_host(0)
        ages, lengths = np.zeros(4), []
        for row in range(60):
            over = env.step_host([np.array([0, 1, row % 2, row % 3 > 0], int)])[1]
            ages += 1
            lengths += list(ages[over])
            ages[over] = 0
        self.assertGreater(len(set(lengths)), 3)
        self.assertAllEqual(ready.length_queue, lengths)

    @parameterized.parameters(MODES)
    def test_info_as_a_list(self, mode):
        ready = vector.SyncVectorEnv(members(), autoreset_mode=mode)
        self.assert_counts(wrappers.DictInfoToList(ready))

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
        normalised = wrappers.NormalizeObservation(Unmasked())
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
