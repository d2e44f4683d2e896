"""`GraphEnvironment`, and its view as a Gymnasium environment."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.utils import env_checker

from sestet import envs, utils
from tests.training import fakes

_ON_ONE_THREAD = """
import tensorflow as tf
tf.config.threading.set_inter_op_parallelism_threads(1)
from sestet import envs
from tests.envs.graph_test import Walk

env = envs.load(lambda: envs.to_gymnasium(Walk()), 2)
play = tf.function(lambda: env.step(env.reset(0)[0], [3, 3], 1)[1], autograph=False)
print("positions", play().observation["position"].numpy().tolist())
"""


class Walk(envs.GraphEnvironment):
    """Adds the action to a position until that reaches 5; pays a random amount."""

    observation_spec = {  # noqa: RUF012
        "noise": utils.Spec([2], tf.float32, 0, 1),
        "position": utils.Spec([], tf.int64, 0, 9),
    }
    action_spec = utils.Spec([], tf.int64, 0, 4, categorical=True)
    max_episode_steps = 3

    def initial(self, seed):
        return {
            "noise": utils.random_uniform(seed, [self.num_envs, 2]),
            "position": tf.zeros([self.num_envs], tf.int64),
        }

    def transition(self, state, action, seed):
        position = state["position"] + action
        reward = utils.random_uniform(seed, [self.num_envs])
        return state | {"position": position}, reward, position >= 5

    def render(self, state):
        return np.full([2, 2, 3], state["position"][0], np.uint8)


def unroll(env, action, steps=6):
    state, _ = env.reset(0)
    results = []
    for seed in range(steps):
        state, result = env.step(state, action, seed)
        results.append(result)
    return tf.nest.map_structure(lambda *rows: tf.stack(rows, 1), *results)


class GraphTest(tf.test.TestCase, parameterized.TestCase):
    def test_resets_in_the_step_that_ends_an_episode(self):
        result = unroll(Walk(2), [1, 3])
        self.assertAllEqual(result.terminated, [[0] * 6, [0, 1] * 3])
        self.assertAllEqual(result.truncated, [[0, 0, 1] * 2, [0] * 6])
        self.assertAllEqual(
            result.next_observation["position"], [[1, 2, 3] * 2, [3, 6] * 3]
        )
        self.assertAllEqual(result.observation["position"], [[1, 2, 0] * 2, [3, 0] * 3])
        self.assertLen(np.unique(result.observation["noise"][1]), 4 * 2)

    def test_compiled_equals_eager(self):
        def run():
            return unroll(Walk(2), [1, 3], 3)

        compiled = tf.function(run, jit_compile=True, autograph=False)()
        tf.nest.map_structure(self.assertAllEqual, compiled, run())

    def test_time_limit_can_be_set_or_absent(self):
        self.assertAllEqual(unroll(Walk(1, 2), [0]).truncated, [[0, 1] * 3])
        endless = Walk()
        endless.max_episode_steps = None
        self.assertAllEqual(unroll(endless, [0]).truncated, [[0] * 6])

    def test_clone_keeps_settings(self):
        env = Walk(2, max_episode_steps=2)
        self.assertAllEqual(unroll(env.clone(3), [0] * 3).truncated, [[0, 1] * 3] * 3)
        self.assertEqual(env.num_envs, 2)

    @parameterized.parameters(
        ("observe", lambda s: s | {"noise": s["noise"][:, :1]}, r"noise: .*\(3, 2\)"),
        ("observe", lambda s: {"noise": s["noise"]}, "observation/position is missing"),
        ("observe", lambda s: s | {"position": tf.zeros(3)}, "position: .*int64"),
        ("initial", lambda seed: {"noise": tf.zeros([1, 2])}, r"state/noise: .*\(3, 2"),
        ("transition", lambda s, a, _: (s, 1.0, a > 0), r"reward: .*\(3,\), got \(\)"),
        ("transition", lambda s, a, _: (s, a, tf.zeros(3)), "terminated: .*bool"),
        (
            "transition",
            lambda s, a, _: (s["noise"], a, a > 0),
            "state: expected a nest",
        ),
        ("transition", lambda s, a, _: (s, a), "transition must return"),
    )
    def test_names_the_leaf_at_fault(self, method, replacement, message):
        env = Walk(3)
        setattr(env, method, replacement)
        with self.assertRaisesRegex(utils.SestetError, f"Walk: .*{message}"):
            unroll(env, [0, 0, 0], 1)


class ViewTest(tf.test.TestCase):
    def test_gymnasium_accepts_it(self):
        env_checker.check_env(envs.to_gymnasium(Walk(4)), skip_render_check=True)

    def test_gives_the_same_episodes_on_the_host(self):
        host = envs.load(Walk, 2, backend="gym")
        self.assertEqual(host.backend, "gym")
        self.assertEqual(host.observation_spec, Walk.observation_spec)
        got, expected = unroll(host, [1, 3]), unroll(Walk(2), [1, 3])
        self.assertAllEqual(got.terminated, expected.terminated)
        self.assertAllEqual(got.truncated, expected.truncated)
        self.assertAllEqual(
            got.next_observation["position"], expected.next_observation["position"]
        )
        self.assertLen(np.unique(got.reward), 12)

    def test_it_steps_inside_a_graph_that_has_one_thread(self):
        with fakes.Forked("-c", _ON_ONE_THREAD) as child:
            self.assertEqual(child.wait(120), 0, child.output)
            self.assertIn("positions [3, 3]", child.output)

    def test_a_task_that_xla_cannot_compile(self):
        class Textual(Walk):
            def transition(self, state, action, seed):
                action = tf.strings.to_number(tf.strings.as_string(action), tf.int64)
                return super().transition(state, action, seed)

        view = envs.to_gymnasium(Textual())
        view.reset(seed=0)
        self.assertEqual([view.step(2)[0]["position"] for _ in range(2)], [2, 4])

    def test_renders(self):
        env = envs.load(Walk, render_mode="rgb_array")
        unroll(env, [2], 2)
        self.assertAllEqual(env.render(), np.full([2, 2, 3], 4))
