"""The environment suite passes sound environments, and finds planted faults."""

import tensorflow as tf

from sestet import envs, testing, utils
from tests.agents.support import TestCase


class Corridor(envs.GraphEnvironment):
    """Three steps to the right end the episode; each step costs 1."""

    observation_spec = utils.Spec((1,), tf.float32, 0, 3)
    action_spec = utils.Spec((), tf.int32, 0, 1, categorical=True)
    max_episode_steps = 10

    def __init__(self, num_envs=1, fault=None):
        super().__init__(num_envs)
        self._fault = fault

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def transition(self, state, action, seed):
        move = tf.cast(action, tf.float32)[:, None]
        state += 2 * move if self._fault == "bounds" else move
        reward = -tf.ones([self.num_envs])
        if self._fault == "rows":
            reward *= tf.reduce_mean(move)
        if self._fault == "stateful":
            reward *= tf.random.uniform([self.num_envs])
        return state, reward, state[:, 0] >= 3


class CorridorTest(testing.EnvironmentTestCase):
    env = Corridor
    expected_return, expected_length = -3, 3

    def policy(self, observation, seed):
        return tf.ones([len(observation)], tf.int32)


class HostTest(testing.EnvironmentTestCase):
    env = "Pendulum-v1"
    options = {"backend": "gym", "max_episode_steps": 6}  # noqa: RUF012
    expected_length = 6


class MaskedProbesTest(testing.EnvironmentTestCase):
    """Random allowed choices earn 1 half of the time; a forbidden one would earn 2."""

    env = testing.Probes
    options = {"actions": "mixed", "names": ["masks"]}  # noqa: RUF012
    expected_return, episodes, tolerance = 0.5, 50, 0.1


class FaultsTest(TestCase):
    def test_each_fault_fails_its_check(self):
        tf.random.set_seed(0)
        for attributes, check, message in (
            ({"options": {"fault": "bounds"}}, "no_faults", "observation"),
            ({"options": {"fault": "rows"}}, "rows_are_independent", "steps/reward"),
            (
                {"options": {"fault": "stateful"}},
                "eager_equals_compiled",
                "steps/reward",
            ),
            ({"expected_return": -4}, "known_values", "mean return"),
            ({"expected_length": 4}, "known_values", "mean length"),
            ({"max_steps": 2}, "known_values", "last over 2 steps"),
        ):
            case = type("Faulty", (CorridorTest,), attributes)(f"test_{check}")
            with self.assertRaisesRegex(AssertionError, message):
                getattr(case, f"test_{check}")()

    def test_values_are_tested_only_if_some_are_known(self):
        case = type("Plain", (testing.EnvironmentTestCase,), {"env": Corridor})
        self.assertIsNone(case.test_known_values)
        self.assertIsNotNone(case.test_no_faults)
