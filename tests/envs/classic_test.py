"""The in-graph classic-control tasks, against Gymnasium's."""

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import envs, utils

# Half the width of a box of states that covers each task's limits and its goal.
REACH = {
    "Acrobot-v1": [np.pi, np.pi, 6, 12],
    "CartPole-v1": [2.5, 3, 0.22, 3],
    "MountainCar-v0": [0.9, 0.07],
    "MountainCarContinuous-v0": [0.9, 0.07],
    "Pendulum-v1": [np.pi, 8],
}


@parameterized.parameters(*REACH)
class ClassicTest(tf.test.TestCase, parameterized.TestCase):
    def test_specs_and_time_limit(self, name):
        env, theirs = envs.load(name), gymnasium.make(name)
        self.assertEqual(env.backend, "graph")
        self.assertEqual(
            env.observation_spec, utils.spec_from_space(theirs.observation_space)
        )
        self.assertEqual(env.action_spec, utils.spec_from_space(theirs.action_space))
        self.assertEqual(env.max_episode_steps, theirs.spec.max_episode_steps)

    def test_compiled_steps_from_the_same_states(self, name):
        count, random = 300, np.random.default_rng(0)
        env, theirs = envs.load(name, count), gymnasium.make(name).unwrapped
        theirs.action_space.seed(0)
        states = random.uniform(-1, 1, (count, len(REACH[name]))) * REACH[name]
        if "Car-" in name or "CarC" in name:
            states[:, 0] -= 0.3
        state = env.reset(0)[0]._replace(task=tf.constant(states, tf.float32))
        step = tf.function(env.step, jit_compile=True, autograph=False)
        endings = 0
        for seed in range(4):
            actions = np.stack([theirs.action_space.sample() for _ in range(count)])
            expected = []
            for start, action in zip(state.task.numpy(), actions, strict=True):
                theirs.reset(seed=0)
                theirs.state = start.astype(np.float64)
                expected.append(theirs.step(action)[:3])
            observation, reward, terminated = map(np.array, zip(*expected, strict=True))
            state, result = step(state, actions, tf.constant([0, seed]))
            tolerance = 2e-4 if name == "Acrobot-v1" else 2e-6
            self.assertAllClose(result.next_observation, observation, 1e-5, tolerance)
            self.assertAllClose(result.reward, reward, 1e-5, 1e-6)
            self.assertAllEqual(result.terminated, terminated)
            endings += terminated.sum()
        self.assertEqual(endings > 0, name != "Pendulum-v1")

    def test_first_observations_have_the_same_distribution(self, name):
        theirs = gymnasium.make(name).unwrapped
        theirs.reset(seed=0)
        expected = np.stack([theirs.reset()[0] for _ in range(4000)])
        got = envs.load(name, 4000).reset(0)[1].numpy()
        scale = np.ptp(expected, axis=0) + 1e-9
        levels = np.linspace(0, 1, 11)
        self.assertAllClose(
            np.quantile(got, levels, 0) / scale,
            np.quantile(expected, levels, 0) / scale,
            rtol=0,
            atol=0.05,
        )
        self.assertAllClose(
            np.cov(got.T / scale[:, None]),
            np.cov(expected.T / scale[:, None]),
            atol=0.01,
        )
