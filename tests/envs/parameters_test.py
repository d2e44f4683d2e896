"""`get`, `set` and `call` do the same on every backend."""

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import envs, utils
from sestet.envs.tasks.registry import GRAPH_TASKS
from tests.envs import tunable, tunable_host

BACKENDS = {
    "graph": lambda: envs.load(tunable.InGraph, 3),
    "graph_on_the_host": lambda: envs.load(tunable.InGraph, 3, "gym"),
    "serial": lambda: envs.load(tunable_host.make, 3),
    "subprocess": lambda: envs.load(tunable_host.make, 3, subprocess=True),
    "sync": lambda: envs.load(gymnasium.vector.SyncVectorEnv([tunable_host.make] * 3)),
    "async": lambda: envs.load(
        gymnasium.vector.AsyncVectorEnv([tunable_host.make] * 3)
    ),
}


def rewards(env):
    return env.step(env.reset(0)[0], tf.zeros([env.num_envs], tf.int64), 1)[1].reward


class ParametersTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.named_parameters(BACKENDS.items())
    def test_all_rows_or_each(self, load):
        env = self.enterContext(load())
        traced = tf.function(lambda: rewards(env))
        self.assertAllEqual(traced(), [1, 1, 1])
        env.set("level", 5)
        self.assertAllEqual(env.get("level"), [5, 5, 5])
        env.set("level", tf.constant([1.0, 2.0, 3.0]))
        self.assertAllEqual(traced(), [1, 2, 3])
        self.assertAllEqual(env.call("raise_level", by=2.0), [3, 4, 5])
        env.set("goal", [1, 2, 7])  # A vector that has the batch's size by chance.
        self.assertAllEqual(traced(), [13, 14, 15])
        with self.assertRaisesRegex(
            utils.SestetError, "each of the 3 environments; got 2"
        ):
            env.set("level", [1, 2])
        for ask in env.get, env.call, lambda name: env.set(name, 1):
            with self.assertRaisesRegex(utils.SestetError, "no attribute 'levl'"):
                ask("levl")
        self.assertAllEqual(traced(), [13, 14, 15])

    @parameterized.parameters("graph", "graph_on_the_host", "serial")
    def test_a_clone_starts_as_set_and_is_independent(self, backend):
        env = BACKENDS[backend]()
        env.set("level", [1, 2, 3])
        env.set("goal", [10, 0, 0])
        other = env.clone(4)
        self.assertAllEqual(rewards(other), [11, 12, 13, 11])
        other.set("goal", [0, 0, 0])
        other.set("level", 0)
        self.assertAllEqual(rewards(env), [11, 12, 13])
        self.assertAllEqual(rewards(other), [0] * 4)

    def test_a_vector_of_the_batchs_size_by_chance_must_be_declared(self):
        env = envs.load(tunable.InGraph, 3)
        self.assertAllEqual(env.get("goal"), np.zeros([3, 3]))
        env.shared_variables = ()
        with self.assertRaisesRegex(
            utils.SestetError, "goal.*InGraph.shared_variables"
        ):
            env.clone(4)

    def test_on_the_host_each_row_keeps_its_value(self):
        env = tunable.InGraph(2)
        env.set("level", [4, 7])
        self.assertAllEqual(rewards(envs.load(env, backend="gym")), [4, 7])

    def test_few_rows_stand_for_many(self):
        env, grid = envs.load("Pendulum-v1", 100), np.arange(100)
        for g, m in (grid, grid * 0), (grid % 2, grid * 0), (grid // 10, grid % 10):
            env.set("g", g)
            env.set("m", m)
            few = env.clone(10)
            for name, values in ("g", g), ("m", m):
                error = abs(few.get(name).mean() - values.mean())
                self.assertLessEqual(error, 0.05 * np.ptp(values))
                self.assertGreaterEqual(np.ptp(few.get(name)), 0.85 * np.ptp(values))

    def test_a_plain_attribute_changes_only_while_no_trace_has_it(self):
        env = envs.load(tunable.InGraph, 2)
        env.set("plain", 2.0)
        traced = tf.function(lambda: rewards(env))
        self.assertAllEqual(traced(), [3, 3])
        with self.assertRaisesRegex(utils.SestetError, "frozen. Make it a tf.Variable"):
            env.set("plain", 3.0)
        del traced
        env.set("plain", 3.0)
        self.assertAllEqual(rewards(env), [4, 4])

    def test_values_that_do_not_fit_a_variable_are_refused(self):
        env = envs.load(tunable.InGraph, 2)
        env.count = tf.Variable(0)
        for name, value, message in (
            ("goal", [[1, 2, 3], [4, 5, 6]], "all environments share goal"),
            ("goal", [1, 2], r"float32 of shape \(3,\)"),
            ("level", "5", "float32 of shape"),
            ("count", 0.5, "int32"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                env.set(name, value)
        self.assertAllEqual(rewards(env), [1, 1])

    def test_an_assignment_that_would_not_reach_the_task_is_refused(self):
        with BACKENDS["subprocess"]() as env:
            for holder in env, env.envs[0]:
                with self.assertRaisesRegex(utils.SestetError, "Use env.set"):
                    holder.level = 5
            env.tag = "mine"
            self.assertAllEqual(rewards(env), [1, 1, 1])

    def test_a_pool_has_no_rows_to_reach(self):
        with (
            envs.load("CartPole-v1", 2, "envpool") as env,
            self.assertRaisesRegex(utils.SestetError, 'use the "gym" backend'),
        ):
            env.get("gravity")

    @parameterized.parameters(
        x for x in GRAPH_TASKS if GRAPH_TASKS[x].built_in_parameters
    )
    def test_classic_parameters_are_gymnasiums(self, name):
        for parameter in GRAPH_TASKS[name].built_in_parameters:
            with self.subTest(parameter):
                self.assertActsAsGymnasiums(name, parameter)

    def assertActsAsGymnasiums(self, name, parameter):
        env, host = envs.load(name, 2), envs.load(name, 2, "gym")
        default = host.get(parameter)
        self.assertAllClose(env.get(parameter), default)
        for each in env, host:
            each.set(parameter, default * [1, 3])
        state = env.reset(0)[0]
        state = state._replace(task=tf.tile(state.task[:1] + 0.01, [2, 1]))
        host.reset(0)
        host.set("state", np.float64(state.task))
        action = tf.ones_like(utils.zeros(env.action_spec, 2))
        action *= 2 if name == "MountainCar-v0" else 1
        ours, theirs = (
            x.step(state, action, 0)[1].next_observation for x in (env, host)
        )
        self.assertAllClose(ours, theirs, atol=1e-6, rtol=1e-5)
        self.assertNotAllEqual(ours[0], ours[1])
