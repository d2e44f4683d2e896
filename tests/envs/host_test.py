"""Host environments: their data, their errors and the crossing into a graph."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import envs, utils
from tests.envs import fakes


def graph_rollout(env, steps):
    """Returns the sum of the observations that `steps` steps reach."""

    def body(row, total):
        _, result = env.step((), tf.fill([env.num_envs], row), 0)
        return row + 1, total + result.next_observation

    def run():
        return tf.while_loop(lambda row, _: row < steps, body, (0, env.reset(0)[1]))[1]

    return tf.function(run, autograph=False)()


class HostTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.product(
        cls=[fakes.Counter, fakes.Reusing, fakes.Loose], truncate=[False, True]
    )
    def test_careful_and_careless_give_the_same_data(self, cls, truncate):
        got = fakes.rollout(envs.load(cls, 2, truncate=truncate), 7)
        expected = fakes.counter_rows([3, 3], 7, truncate)
        tf.nest.map_structure(self.assertAllEqual, got, expected)
        self.assertEqual([leaf.dtype for leaf in got], ["f4", "?", "?", "f4", "f4"])

    def test_results_share_no_memory(self):
        env = envs.load(fakes.Counter, 2)
        env.reset_host(0)
        self.assertFalse(np.shares_memory(*env.step_host([np.array([1, 2])])[3:]))

    def test_steps_in_a_while_loop(self):
        total = graph_rollout(envs.load(fakes.Counter, 2), 5)
        self.assertAllEqual(total, [[1 + 2 + 3 + 1 + 2, 0 + 1 + 2 + 3 + 4]] * 2)

    @parameterized.product(
        space=[
            fakes.nested_space(),
            spaces.Box(0, 1, ()),
            spaces.Discrete(3, start=-1, dtype=np.int32),
        ],
        count=[1, 3],
    )
    def test_actions_arrive_as_members_of_the_space(self, space, count):
        env = envs.load(fakes.Echo, count, space=space)
        _, action = env.reset(0)
        _, result = tf.function(env.step, autograph=False)((), action, 0)
        tf.nest.map_structure(self.assertAllEqual, result.next_observation, action)
        tf.nest.map_structure(
            lambda leaf, spec: self.assertEqual(
                (leaf.dtype, leaf.shape), (spec.dtype, (count, *spec.shape))
            ),
            result.observation,
            env.observation_spec,
        )

    @parameterized.parameters(
        (spaces.Discrete(3, start=-1), [0, 2], "got 2 in environment 1"),
        (spaces.Box(0, 1, (1,)), [[1.5], [0]], r"got 1.5 at \[0\] in environment 0"),
        (spaces.Box(-np.inf, np.inf, ()), [0, np.nan], "got NaN"),
        (spaces.Box(-np.inf, np.inf, ()), [0, np.inf], "got inf"),
        (spaces.Discrete(3), [0], r"expected shape \(2,\)"),
    )
    def test_refuses_other_actions(self, space, action, message):
        env = envs.load(fakes.Echo, 2, space=space)
        env.reset_host(0)
        with self.assertRaisesRegex(utils.SestetError, f"Echo: action: .*{message}"):
            env.step_host([np.array(action)])

    @parameterized.parameters(
        ("shape", r"observation: expected shape \(2,\), got \(1,\)"),
        ("nan", r"observation: expected finite numbers, got NaN at \[1\]"),
        ("overflow", "observation: expected finite numbers, got inf"),
        ("none", "observation: expected numbers .* got None"),
        ("reward", "reward: expected finite numbers, got inf"),
        ("rewards", r"reward: expected shape \(\), got \(2,\)"),
        ("old", r"step must return \(observation, reward, terminated, truncated, info"),
        ("raise", "step raised KeyError: 'motor'"),
    )
    def test_a_fault_in_a_graph_surfaces_plainly(self, fault, message):
        env = envs.load(fakes.Faulty, 2, fault=fault)
        with (
            self.assertRaisesRegex(utils.SestetError, f"^Faulty: {message}"),
            env.plain_errors(),
        ):
            graph_rollout(env, 3)

    def test_plain_errors_log_nothing(self):
        env = envs.load(fakes.Faulty, fault="raise")
        graph_rollout(env, 1)
        with (
            open(2, closefd=False) as stderr,
            self.captureWritesToStream(stderr) as log,
            self.assertRaises(utils.SestetError) as caught,
            env.plain_errors(),
        ):
            graph_rollout(env, 3)
        self.assertNotIn("motor", log.contents())
        self.assertIsInstance(caught.exception.__cause__, KeyError)

    def test_elsewhere_a_fault_is_not_taken_for_the_end_of_the_data(self):
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "motor"):
            graph_rollout(envs.load(fakes.Faulty, fault="raise"), 3)

    @parameterized.parameters(
        ({"a": (0, 1.0)}, "observation/b is missing"),
        ({"a": (0,), "b": 0}, "observation/a: expected a tuple of 2"),
        ({"a": (0.5, 1.0), "b": 0}, "observation/a/0: .*int64 holds, got 0.5"),
        ({"a": (0, np.nan), "b": 0}, "observation/a/1: .*NaN"),
        ({"a": (0, 1.0), "b": 300}, "observation/b: .*uint8 holds, got 300"),
        ([0, 1], "observation: expected a dict"),
    )
    def test_names_the_nested_leaf(self, observation, message):
        pair = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, ())])
        raw = fakes.Echo(spaces.Dict(a=pair, b=spaces.Box(0, 255, (), np.uint8)))
        raw.reset = lambda seed: (observation, {})
        with self.assertRaisesRegex(utils.SestetError, message):
            envs.load(raw).reset(0)

    def test_huge_finite_numbers_pass(self):
        raw = fakes.Counter()
        raw.show = lambda action: np.full(2, 3e38, np.float32)
        self.assertAllClose(envs.load(raw).reset(0)[1], [[3e38, 3e38]])

    def test_seeds_differ_and_reproduce(self):
        env = envs.load("CartPole-v1", 4, "gym")
        starts = [env.reset(seed)[1] for seed in (0, 1, [-1, -1], 0)]
        self.assertAllEqual(starts[0], starts[3])
        self.assertLen(np.unique(np.concatenate(starts), axis=0), 12)

    def test_needs_a_reset_first(self):
        with self.assertRaisesRegex(utils.SestetError, "call reset"):
            envs.load(fakes.Counter).step((), [0], 0)

    def test_renders_only_when_asked(self):
        env = envs.load("CartPole-v1", 2, render_mode="rgb_array")
        env.reset(0)
        frame = env.render()
        self.assertEqual((frame.shape, frame.dtype), ((400, 600, 3), np.uint8))
        self.assertGreater(frame.std(), 0)
        with self.assertRaisesRegex(utils.SestetError, "render_mode"):
            envs.load(fakes.Counter).render()
