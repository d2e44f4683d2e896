"""Signals, from each kind of environment to a `TimeStep`."""

import functools

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from sestet import envs, utils
from tests.agents.support import TestCase
from tests.envs import fakes


class Counting(envs.GraphEnvironment):
    """`fakes.Costly`, in the graph."""

    observation_spec = utils.Spec([1])
    action_spec = utils.Spec([], tf.int64, 0, 49, categorical=True)

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def transition(self, state, action, seed):
        steps = state[:, 0] + 1
        signals = {"cost": steps, "motor/heat": action}
        return state + 1, tf.ones_like(steps), steps == 3, signals


def _vector(mode):
    # A wrapper keeps it from being stepped member by member.
    return gymnasium.vector.VectorWrapper(
        SyncVectorEnv([fakes.Costly] * 2, autoreset_mode=mode)
    )


def _signals(env, steps=4):
    state, _ = env.reset(0)
    rows = []
    for row in range(steps):
        state, step = env.step(state, [row] * env.num_envs, row)
        rows.append(step.signals)
    return tf.nest.map_structure(lambda *x: np.stack(x)[:, -1].tolist(), *rows)


_BOTH = {"cost": [1, 2, 3, 1], "motor/heat": [0, 1, 2, 3]}


class SignalsTest(TestCase):
    @parameterized.named_parameters(
        ("serial", fakes.Costly, {}),
        ("six_values", fakes.Costly, {"six": True}),
        ("next_step", functools.partial(_vector, AutoresetMode.NEXT_STEP), {}),
        ("same_step", functools.partial(_vector, AutoresetMode.SAME_STEP), {}),
        ("graph", Counting, {}),
        ("graph_on_the_host", Counting, {"backend": "gym"}),
    )
    def test_they_belong_to_the_step_and_not_to_the_reset(self, source, options):
        env = envs.load(source, 2, signals=["motor/heat", "cost"], **options)
        self.assertEqual(env.signal_names, ("cost", "motor/heat"))
        self.assertEqual(_signals(env), _BOTH)
        self.assertEqual(_signals(env.clone(2) or env), _BOTH)
        self.assertIsInstance(env.observation_spec, utils.Spec)

    def test_a_transition_and_a_step_of_six_values_need_no_option(self):
        self.assertEqual(_signals(envs.load(Counting, 2)), _BOTH)
        env = envs.load(fakes.Costly, 2, six=True)
        self.assertEqual(_signals(env), {"cost": _BOTH["cost"]})
        self.assertEqual(env.take_info_totals()["episode_cost"], (12, 2))

    def test_the_check_reads_a_step_of_six_values(self):
        self.assertEmpty(envs.check(fakes.Costly, six=True))
        (fault,) = envs.check(fakes.Costly, six=True, scale=np.inf)
        self.assertIn("cost: expected finite numbers", fault)

    def test_subprocesses_send_a_signal_that_is_asked_for_later(self):
        with envs.load(fakes.Costly, 2, subprocess=1, signals="cost") as env:
            env.read_signals(["motor/heat"])
            self.assertEqual(_signals(env), _BOTH)

    def test_a_signal_takes_the_place_of_its_log_key(self):
        env = envs.load(fakes.Costly, signals="cost", log_keys=["cost", "motor/heat"])
        _signals(env)
        self.assertEqual(list(env.take_info_totals()), ["info/motor/heat"])
        self.assertEqual(env.options, {"signals": ["cost"]})

    @parameterized.parameters(
        (fakes.Costly, {"signals": "cots"}, "has no 'cots'.*'?cost"),
        (fakes.Costly, {"signals": "motor"}, "signal 'motor': expected numbers"),
        (fakes.Costly, {"signals": "cost", "scale": np.nan}, "'cost'.*got NaN"),
        (fakes.Costly, {"signals": "return"}, "cannot be named 'return'"),
        (Counting, {"signals": "cots"}, "no signal 'cots'; it has 'cost'"),
    )
    def test_mistakes_are_named(self, source, options, message):
        with self.assertRaisesRegex(utils.SestetError, message):
            _signals(envs.load(source, **options))

    def test_steps_are_built_without_signals_too(self):
        step = envs.TimeStep(1.0, False, False, 2.0, 2.0)
        row = utils.Transition(0.0, 1, 1.0, False, False, 2.0, ())
        self.assertEqual(step.as_transition(0.0, 1), row)
        self.assertEqual(tf.nest.map_structure(lambda x: x, row).signals, {})
        with self.assertRaisesRegex(utils.SestetError, "_replace"):
            row.signals["cost"] = 1.0  # Every other such row would get it too.
