import gymnasium
import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, envs, training
from sestet.training.collecting.collection import Behaviour
from sestet.training.collecting.host_collection import HostCollector
from sestet.training.compiling.compilation import Mode

DISCRETE = spaces.Dict(a=spaces.MultiDiscrete([3, 2]), b=spaces.Discrete(3, start=-1))
REAL = spaces.Box(np.array([-1, 0.0]), np.array([3, np.inf]), dtype=np.float64)
MIXED = spaces.Dict(a=DISCRETE["a"], real=REAL, wide=spaces.Box(0, 999, (), np.int32))


class Noise(gymnasium.Env):
    """Shows random observations, with a mask if there are discrete actions."""

    def __init__(self, action_space):
        self.action_space = action_space
        leaves = {"flag": spaces.Discrete(3), "x": spaces.Box(-5, 5, (2, 2))}
        if isinstance(action_space, spaces.Dict):
            leaves["action_mask"] = spaces.Dict(a=spaces.MultiBinary(5))
        self.observation_space = spaces.Dict(leaves)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.step(None)[0], {}

    def step(self, action):
        observation = self.observation_space.sample()
        if "action_mask" in observation:
            observation["action_mask"]["a"][[0, 4]] = 1
        return observation, 1.0, observation["flag"] == 0, False, {}


class Sine(snt.Module):
    def __call__(self, features):
        return tf.sin(features)


def collect(agent, space, mode):
    """Two rollouts, between which the weights change, and the collector."""
    behaviour = Behaviour(
        agent.initial_state,
        agent.reset_state,
        agent.act,
        agent.data_request.extras_spec,
    )
    collector = HostCollector(behaviour, envs.load(lambda: Noise(space), 3), 5, mode)
    collector.start(0)
    rollouts, rng = [], np.random.default_rng(0)
    for _ in range(2):
        for weight in agent.trainable_variables:
            weight.assign(rng.normal(0, 0.3, weight.shape))
        rollouts.append(collector.collect())
    return rollouts, collector


class HostCollectionTest(parameterized.TestCase, tf.test.TestCase):
    def assert_equals_eager(self, agent, space, in_numpy):
        rollouts, collector = collect(agent, space, Mode.XLA)
        self.assertEqual(collector.numpy_graph is not None, in_numpy)
        expected, _ = collect(agent, space, Mode.EAGER)
        for wanted, got in zip(
            *map(tf.nest.flatten, (expected, rollouts)), strict=True
        ):
            self.assertEqual((wanted.dtype, wanted.shape), (got.dtype, got.shape))
            self.assertAllClose(wanted, got, 1e-4, 1e-4)

    @parameterized.parameters(
        (agents.PPO, MIXED, {"recurrent": True}),
        (agents.HIDIO, REAL, {"recurrent": True}),
        (agents.SAC, MIXED, {"prior": agents.RepeatActionPrior()}),
        (agents.DQN, DISCRETE, {"epsilon": 0.3}),
        (agents.C51, DISCRETE, {"epsilon": 0.3}),
        (agents.SARSA, REAL, {"deterministic": True}),
    )
    def test_numpy_acts_as_tensorflow_does(self, make, space, settings):
        agent = make(
            Noise(space).observation_space, space, hidden_sizes=(8,), **settings
        )
        self.assert_equals_eager(agent, space, in_numpy=True)

    def test_a_users_own_sonnet_networks_run_in_numpy_too(self):
        space, settings = (
            DISCRETE,
            {"recurrent": snt.GRU(4), "actor": snt.nets.MLP([3, 3])},
        )
        agent = agents.A2C(Noise(space).observation_space, space, **settings)
        self.assert_equals_eager(agent, space, in_numpy=True)

    def test_a_network_with_other_ops_stays_in_tensorflow(self):
        agent = agents.A2C(
            Noise(REAL).observation_space, REAL, actor=Sine(), recurrent=True
        )
        self.assert_equals_eager(agent, REAL, in_numpy=False)

    def test_convolutions_with_an_op_that_xla_lacks_still_train(self):
        def shrink(images):
            return tf.image.resize(images, (4, 4), "area")

        def make():
            frames = spaces.Box(0, 255, (8, 8, 1), np.uint8)
            return gymnasium.wrappers.TransformObservation(
                gymnasium.make("CartPole-v1", max_episode_steps=4),
                lambda _: np.zeros(frames.shape, np.uint8),
                frames,
            )

        encoder = snt.Sequential([shrink, snt.Conv2D(2, 3), snt.Flatten()])
        with envs.load(make) as env:
            agent = agents.A2C(env.observation_spec, env.action_spec, encoder=encoder)
            line = training.Trainer(agent, env, progress=False, eval_episodes=1).run(16)
        self.assertEqual((line["episodes"], line["eval_return"]), (4, 4))
