"""A Python environment inside the compiled loop, and in the plain paths beside it."""

import threading
from unittest import mock

import gymnasium
import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, envs, training
from sestet.training.collecting.collection import Behaviour, Collector
from sestet.training.compiling.compilation import Mode
from sestet.utils.tracing import host_call
from tests.training import fakes

DISCRETE = spaces.Dict(a=spaces.MultiDiscrete([3, 2]), b=spaces.Discrete(3, start=-1))
REAL = spaces.Box(np.array([-1, 0.0]), np.array([3, np.inf]), dtype=np.float64)
MIXED = spaces.Dict(a=DISCRETE["a"], real=REAL, wide=spaces.Box(0, 999, (), np.int32))

ON_ONE_THREAD = """
import tensorflow as tf
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.config.threading.set_intra_op_parallelism_threads(1)
from sestet import agents, envs
from tests.training import fakes

x = tf.ones([40, 40])
many = lambda x: [tf.sin(x + i) @ x for i in range(24)]  # XLA shares these out.
both = [tf.function(many, jit_compile=xla, autograph=False) for xla in (False, True)]
hook = lambda own: own is env.envs[0] and [f(x) for f in both]
for xla in (True, False):
    env = envs.load(fakes.Counter, 32, hook=hook)
    make = lambda *specs: agents.A2C(*specs, hidden_sizes=(256, 256), rollout_length=5)
    trainer = fakes.trainer(make if xla else fakes.Scripted, env, xla=xla)
    assert trainer.run(800)["episodes"] == 32
"""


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


def collect(agent, space, mode):
    """Two rollouts, between which the weights change."""
    behaviour = Behaviour(
        agent.initial_state,
        agent.reset_state,
        agent.act,
        agent.data_request.extras_spec,
    )
    collector = Collector(behaviour, envs.load(lambda: Noise(space), 3), 3, mode)
    collector.start(0)
    rollouts, rng = [], np.random.default_rng(0)
    for _ in range(2):
        for weight in agent.trainable_variables:
            weight.assign(rng.normal(0, 0.3, weight.shape))
        rollouts.append(collector.next_batch())
    return tf.nest.flatten(rollouts)


class HostCollectionTest(fakes.QuickCase):
    @parameterized.parameters(
        (agents.A2C, MIXED, {"recurrent": True}, (Mode.XLA, Mode.GRAPH)),
        (agents.DQN, DISCRETE, {"epsilon": 0.3}, (Mode.XLA,)),
    )
    def test_a_traced_loop_collects_what_eager_does(self, make, space, settings, modes):
        shown = Noise(space).observation_space
        agent = make(shown, space, hidden_sizes=(8,), **settings)
        expected = collect(agent, space, Mode.EAGER)
        for mode in modes:
            for wanted, got in zip(expected, collect(agent, space, mode), strict=True):
                self.assertEqual((wanted.dtype, wanted.shape), (got.dtype, got.shape))
                self.assertAllClose(wanted, got, 1e-4, 1e-4)

    def test_training_is_one_call_and_gives_the_same_without_the_host_call(self):
        def train(compiles):
            replay = agents.ReplaySettings(warmup_steps=8, batch_size=4, capacity=99)
            trainer = fakes.trainer(
                lambda *specs: fakes.Summing(*specs, replay, rollout_length=1),
                envs.load("CartPole-v1", 2, "gym"),
                xla=True,
                log_every=80,
            )
            self.assertTrue(trainer._runner.is_one_call)
            self.assertEqual(trainer._runner._collector.mode is Mode.XLA, compiles)
            (line,) = fakes.untimed([trainer.run(80)])
            self.assertGreater(line["episodes"], 1)
            return line, fakes.values(trainer.agent)

        compiled = train(host_call.is_available())
        with mock.patch.object(host_call, "is_available", lambda: False):
            self.assertAllClose(train(False), compiled, rtol=1e-5)

    @parameterized.product(xla=[True, False], any_thread=[None, True])
    def test_only_the_callers_thread_steps_a_users_environment(self, xla, any_thread):
        threads = set()
        env = envs.load(
            fakes.Counter,
            any_thread=any_thread,
            hook=lambda _: threads.add(threading.current_thread()),
        )
        line = fakes.trainer(fakes.Scripted, env, xla=xla, eval_every=10).run(10)
        self.assertEqual((line["episode_return"], line["eval_return"]), (5, 5))
        if any_thread:
            self.assertNotEmpty(threads - {threading.current_thread()})
        else:
            self.assertEqual(threads, {threading.current_thread()})

    def test_which_environments_are_known_to_run_on_any_thread(self):
        transform = gymnasium.wrappers.TransformReward
        own = type("Own", (gymnasium.Wrapper,), {})
        for options, expected in (
            ({}, True),
            ({"wrappers": ["ClipReward(-1, 1)"]}, True),
            ({"wrappers": [own]}, False),
            ({"wrappers": [lambda x: transform(x, abs)]}, False),
            ({"render_mode": "rgb_array"}, False),
        ):
            env = envs.load("CartPole-v1", 1, "gym", **options)
            self.assertEqual(env.any_thread, expected, options)

    def test_an_environment_may_use_tensorflow_when_that_has_one_thread(self):
        flags = "--xla_backend_optimization_level=0"  # The tests' others spare threads.
        with fakes.Forked("-c", ON_ONE_THREAD, XLA_FLAGS=flags) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)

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
