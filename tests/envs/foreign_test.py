"""TF-Agents, the old Gym, and discounts between 0 and 1."""

import collections
import types

import dm_env
import gym
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from dm_env import specs

from sestet import agents, envs, utils
from sestet.envs.host import environment
from tests.envs import fakes
from tests.training.fakes import Scripted, trainer

Step = collections.namedtuple("Step", "step_type reward discount observation")


def bounded(shape, dtype, low, high):
    return types.SimpleNamespace(shape=shape, dtype=dtype, minimum=low, maximum=high)


class PyCounter:
    """A `fakes.Counter` with the methods of TF-Agents' `PyEnvironment`."""

    batched = False

    def __init__(self, last_discount=0.0):
        self.last_discount = last_discount

    def time_step_spec(self):
        raise AssertionError

    def observation_spec(self):
        return bounded((2,), np.float32, 0, 100)

    def action_spec(self):
        return bounded((), np.int32, 0, 99)

    def seed(self, seed):
        raise NotImplementedError

    def reset(self):
        self.steps = 0
        return Step(np.array(0), 0.0, 1.0, np.zeros(2, np.float32))

    def step(self, action):
        self.steps += 1
        last = self.steps == 3
        discount = np.float32(self.last_discount if last else 1)
        return Step(np.array(1 + last), np.float32(1), discount, [self.steps, action])


class OldCounter(gym.Env):
    """With the interface of Gym 0.21."""

    observation_space = gym.spaces.Box(0, 100, (2,))
    action_space = gym.spaces.Discrete(50)

    def __init__(self, length=3, truncate=False):
        self.inner = fakes.Counter(length, truncate)

    def reset(self):
        return self.inner.reset()[0]

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.inner.step(action)
        info = {"TimeLimit.truncated": truncated}
        return observation, reward, terminated or truncated, info


class NewerCounter(OldCounter):
    """With that of Gym 0.26."""

    def reset(self, *, seed=None, options=None):
        return self.inner.reset()

    def step(self, action):
        return self.inner.step(action)


gym.register("OldCounter-v0", OldCounter, max_episode_steps=3, kwargs={"length": 9})


class ForeignTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        (PyCounter(), {}, False),
        (PyCounter, {"last_discount": 1.0}, True),
        (OldCounter(), {}, False),
        (OldCounter, {"truncate": True}, True),
        (NewerCounter, {}, False),
        (lambda: OldCounter(9), {"max_episode_steps": 3}, True),
        ("gym:OldCounter-v0", {}, True),
    )
    def test_episodes(self, source, options, truncate):
        env = envs.load(source, **options)
        self.assertTrue(env.action_spec.categorical)
        expected = fakes.counter_rows([3], 7, truncate)
        tf.nest.map_structure(self.assertAllEqual, fakes.rollout(env, 7), expected)

    @parameterized.parameters(PyCounter, OldCounter)
    def test_one_object_is_known_behind_its_adapters(self, cls):
        one = cls()
        self.assertTrue(envs.load(one).shares_episodes_with(envs.load(one)))
        with self.assertRaisesRegex(utils.SestetError, "same environment twice"):
            envs.load(lambda: one, 2)


class Discounted(dm_env.Environment):
    """Pays 1 in each of four steps."""

    def __init__(self, discounts=(0.5, 1.0, 0.0, 0.25)):
        self.discounts = discounts

    def observation_spec(self):
        return specs.Array((), np.int32)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        self.steps = 0
        return dm_env.restart(0)

    def step(self, action):
        self.steps += 1
        make = dm_env.truncation if self.steps == 4 else dm_env.transition
        return make(1.0, self.steps, self.discounts[self.steps - 1])


class Ends(Scripted):
    """Logs the share of environments that terminate in each step of a rollout."""

    def __init__(self, *specs):
        super().__init__(*specs, rollout_length=4)

    def act(self, observation, state, seed, greedy=False):
        return tf.zeros_like(observation), (), state

    def update(self, batch, state, seed, weights=None):
        shares = tf.reduce_mean(tf.cast(batch.terminated, tf.float32), 1)
        return agents.UpdateResult({f"terminated_{t}": shares[t] for t in range(4)})


class DiscountTest(tf.test.TestCase):
    def play(self, env, seed=0):
        env.reset_host(seed)
        rows = [env.step_host([np.zeros(env.num_envs, int)]) for _ in range(4)]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def test_learning_terminates_at_the_rate_and_episodes_stay_true(self):
        env = envs.load(Discounted, 1000)
        with environment.sampled_discounts(env):
            _, terminated, truncated, _, shown = self.play(env)
            totals = env.take_info_totals()
            self.assertAllEqual(self.play(env)[1], terminated)
        self.assertAllClose(terminated.mean(1), [0.5, 0, 1, 0.75], atol=0.04)
        self.assertAllEqual(truncated[3], ~terminated[3])
        self.assertAllEqual(shown.T, [[1, 2, 3, 0]] * 1000)
        self.assertEqual(
            totals, {"episode_return": (4000, 1000), "episode_length": (4000, 1000)}
        )

    def test_an_agent_is_shown_those_terminations_and_logs_have_true_episodes(self):
        line = trainer(Ends, envs.load(Discounted, 1000), eval_every=4000).run(4000)
        for name in ("episode_return", "episode_length", "eval_return"):
            self.assertEqual(line[name], 4)
        shares = [line[f"terminated_{t}"] for t in range(4)]
        self.assertAllClose(shares, [0.5, 0, 1, 0.75], atol=0.04)

    def test_other_steps_have_the_true_flags(self):
        _, terminated, truncated, *_ = self.play(envs.load(Discounted, 20))
        self.assertFalse(terminated.any())
        self.assertAllEqual(truncated.mean(1), [0, 0, 0, 1])

    def test_refuses_what_is_no_discount(self):
        with self.assertRaisesRegex(utils.SestetError, "from 0 to 1, got 1.5"):
            self.play(envs.load(Discounted([1.5])))
