"""`check` names each kind of fault, and is silent on sound environments."""

import importlib

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized
from gymnasium import spaces

from sestet import envs, utils
from sestet.envs.tasks import classic_control
from tests.envs import fakes


class Unseeded(fakes.Counter):
    random = np.random.default_rng(0)

    def show(self, action):
        return self.random.random(2, np.float32)


class OldReset(fakes.Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Branching(classic_control.Pendulum):
    def observe(self, state):
        return super().observe(state if state[0, 0] > 0 else -state)


class CallsPython(classic_control.Pendulum):
    def observe(self, state):
        copy = tf.numpy_function(np.copy, [state], tf.float32)
        return super().observe(tf.ensure_shape(copy, state.shape))


class Unbatched(classic_control.Pendulum):
    def initial(self, seed):
        return tf.zeros([1, 2])


class NotFinite(classic_control.CartPole):
    def observe(self, state):
        return tf.sqrt(state - 9)


class Frozen(classic_control.Pendulum):
    draw = staticmethod(np.random.poisson)

    def observe(self, state):
        return super().observe(state + float(self.draw(3)))


class FrozenOwn(Frozen):
    draw = np.random.default_rng(0).poisson


class Poisson(classic_control.Pendulum):
    def draw(self, seed):
        return tf.random.stateless_poisson([self.num_envs, 2], seed, 3.0, tf.float32)

    def initial(self, seed):
        return tf.minimum(self.draw(seed), 3)


class AdvisedPoisson(Poisson):
    def draw(self, seed):
        return tfp.distributions.Poisson(3.0).sample([self.num_envs, 2], seed=seed)


class LacksModule(classic_control.Pendulum):
    def observe(self, state):
        importlib.import_module("no_such_physics")


FULL, HALF, EMPTY = [1] * 5, [0, 1, 1, 0, 0], [1, 1, 0, 0, 0]


class CheckTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        ("CartPole-v1", {}),
        ("CartPole-v1", {"backend": "gym"}),
        ("CartPole-v1", {"backend": "envpool"}),
        ("Hopper-v5", {}),
        ("LunarLander-v3", {}),
        ("LunarLander-v3", {"backend": "envpool"}),
        ("Blackjack-v1", {}),
        ("Taxi", {"info_keys": ["action_mask"], "episodes": 1}),
        (AdvisedPoisson, {"max_steps": 2}),
        ("ALE/Breakout-v5", {"episodes": 1}),
        ("Pendulum-v1", {"backend": "gym", "max_steps": 10}),
        (fakes.Masked, {"masks": [FULL, HALF, HALF, HALF, EMPTY]}),
    )
    def test_silent_on_sound_environments(self, name, kwargs):
        self.assertEqual(envs.check(name, **kwargs), [])

    @parameterized.parameters(
        (fakes.Echo, {"space": spaces.Text(5)}, "action_space: .*no fixed shape"),
        (fakes.Faulty, {"fault": "outside"}, r"observation: .*member.*-1.0 at \[0\]"),
        (fakes.Faulty, {"fault": "shape"}, r"observation: expected shape \(2,\)"),
        (fakes.Faulty, {"fault": "nan"}, "observation: .*NaN"),
        (fakes.Faulty, {"fault": "reward"}, "reward: .*inf"),
        (fakes.Faulty, {"fault": "old"}, "step must return"),
        (fakes.Faulty, {"fault": "raise"}, "step raised KeyError: 'motor'"),
        (OldReset, {}, r"reset must return \(observation, info\)"),
        (fakes.Loose, {}, "observation: expected an array of float32, got list"),
        (fakes.Reusing, {}, "observation: .*changed an array"),
        (Unseeded, {}, "same seed"),
        (fakes.Echo, {"max_steps": 20}, "did not end within 20 steps"),
        (fakes.Masked, {"masks": [FULL, EMPTY, FULL]}, "action_mask allows no action"),
        (fakes.Masked, {"masks": [[1] * 4] * 2}, "action_mask: expected 5 flags"),
        (Branching, {}, "does not compile"),
        (CallsPython, {"max_steps": 5}, "does not compile .*PyFunc"),
        (Frozen, {"max_steps": 2}, "random numbers in Python or NumPy"),
        (FrozenOwn, {"max_steps": 2}, "random numbers in Python or NumPy"),
        (Poisson, {"max_steps": 2}, "Use tfp.distributions.Poisson"),
        (LacksModule, {}, "^A reset and a step raised ModuleNotFoundError[^X]*$"),
        (Unbatched, {}, r"state: expected shape \(13, 2\)"),
        (NotFinite, {}, "observation: .*NaN"),
    )
    def test_names_the_one_fault(self, name, kwargs, message):
        faults = envs.check(name, **kwargs)
        self.assertLen(faults, 1, faults)
        self.assertRegex(faults[0], message)
        self.assertNotIn("\n", faults[0])

    def test_an_unknown_name_is_an_error(self):
        with self.assertRaisesRegex(utils.SestetError, "Did you mean"):
            envs.check("cartpole-v1")
