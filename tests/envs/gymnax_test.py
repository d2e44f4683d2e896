"""JAX environments in the graph."""

import shutil

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from flax import struct
from gymnax.environments import environment, spaces

from sestet import envs, utils
from tests.training import fakes


@struct.dataclass
class Params:
    goal: float = 1.0
    max_steps_in_episode: int = 4


class Walk(environment.Environment):
    """Moves by a quarter of the action. Its state starts as an integer."""

    default_params = Params()

    def observation_space(self, params):
        return spaces.Box(0, 9, (1,))

    def action_space(self, params):
        return spaces.Discrete(3)

    def reset_env(self, key, params):
        return jnp.zeros(1), {"x": 0, "time": 0}

    def step_env(self, key, state, action, params):
        x, time = state["x"] + action / 4, state["time"] + 1
        done = (x >= params.goal) | self.late(time, params)
        return x[None], {"x": x, "time": time}, x, done, {}

    def late(self, time, params):
        return time >= params.max_steps_in_episode


class Overrunning(Walk):
    def late(self, time, params):
        return time > params.max_steps_in_episode


class Timeless(Walk):
    def late(self, time, params):
        return False


class Steady(Walk):
    """With the fixed types that the `step` of gymnax needs."""

    def reset_env(self, key, params):
        return jnp.zeros(1), {"x": 0.0, "time": 0}


class Doubled:
    """A wrapper in the style of gymnax, whose `step` resets."""

    def __init__(self):
        self._env = Steady()

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, *arguments):
        observation, state, reward, done, info = self._env.step(*arguments)
        return observation, state, 2 * reward, done, info


def play(env, action, steps):
    step = tf.function(env.step, jit_compile=True, autograph=False)
    state, rows = env.reset(0)[0], []
    for t in range(steps):
        state, result = step(state, tf.constant(action), tf.constant([0, t]))
        rows.append(result)
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *rows)


class Catcher(fakes.Scripted):
    """Keeps a sum of all that it has seen, by place and time."""

    def __init__(self, *specs):
        super().__init__(*specs)
        self.seen = tf.Variable(tf.zeros(self.observation_spec.shape))

    def act(self, observation, state, seed, greedy=False):
        action, *rest = super().act(observation, state, seed)
        return tf.cast(action, self.action_spec.dtype), *rest

    def update(self, batch, state, seed, weights=None):
        self.seen.assign(2 * self.seen + tf.reduce_sum(batch.observation, [0, 1]))
        return super().update(batch, state, seed)


class GymnaxTest(fakes.TestCase, parameterized.TestCase):
    @parameterized.parameters((Walk, 1), (Doubled(), 2))
    def test_terminations_limits_and_last_observations(self, source, scale):
        env = envs.load(source, 3)
        self.assertEqual((env.backend, env.max_episode_steps), ("graph", 4))
        got = play(env, [0, 1, 2], 5)
        x = np.array([[0] * 5, [1, 2, 3, 4, 1], [2, 4, 2, 4, 2]]).T / 4
        self.assertAllEqual(got.reward, scale * x)
        self.assertAllEqual(got.terminated, x == 1)  # One arrives in the last step.
        self.assertAllEqual(got.truncated[:, 0], [0, 0, 0, 1, 0])
        self.assertAllEqual(got.observation[..., 0], x % 1)
        self.assertAllEqual(got.next_observation[x < 1, 0], x[x < 1])

    @parameterized.parameters(
        ((Walk(), Params(9.0, 2)), {}, 2),
        (Walk(), {"max_episode_steps": 6, "goal": 9.0}, 6),
        (lambda: (Walk(), Params(9.0)), {"max_episode_steps": -1}, None),
        (Overrunning(), {"goal": 9.0}, 5),
        (Timeless(), {"goal": 9.0}, None),
        (Doubled(), {"goal": 9.0}, 4),
    )
    def test_time_limits(self, source, options, limit):
        env = envs.load(source, **options)
        self.assertEqual(env.max_episode_steps, limit)
        got, age = play(env, [1], 7), np.arange(7) % (limit or 99) + 1
        self.assertFalse(got.terminated.any())
        self.assertAllEqual(got.truncated[:, 0], age == limit)
        self.assertAllEqual(got.next_observation[:, 0, 0], age / 4)

    @parameterized.parameters((Walk, 1), (Doubled(), 2))
    def test_a_search_goes_on_past_the_time_limit(self, source, scale):
        env = envs.load(source, 2, max_episode_steps=2)
        env.hides_information = False
        simulator, found = env.simulator(), []
        state = simulator.initial(2, 0)
        for _ in range(4):
            state, reward, discount = simulator.step(state, tf.constant([0, 1]), 0)
            found.append([simulator.observe(state)[1, 0], reward[1], *discount])
        walked = [[x, scale * x, 1, x < 1] for x in (0.25, 0.5, 0.75, 1)]
        self.assertAllEqual(found[:3], walked[:3])
        self.assertAllEqual(found[3][1:], walked[3][1:])  # A wrapper has now reset.

    def test_a_search_may_read_only_the_draws_that_are_observed(self):
        class Scattered(Timeless):
            shown = 1.0

            def reset_env(self, key, params):
                state = {"x": jax.random.uniform(key), "time": 0}
                return self.get_obs(state), state

            def get_obs(self, state, params=None):
                return self.shown * state["x"][None]

        class Blind(Scattered):
            shown = 0.0

        envs.load(Scattered, 32, max_episode_steps=1).simulator()
        with self.assertRaisesRegex(utils.SestetError, "holds a random draw"):
            envs.load(Blind, 32, max_episode_steps=1).simulator()

    def test_an_option_for_each_environment(self):
        env = envs.load(Walk(), 3, goal=[0.25, 0.75, 9])
        got = play(env, [1, 1, 1], 4)
        self.assertAllEqual(got.terminated.T, [[1] * 4, [0, 0, 1, 0], [0] * 4])
        self.assertAllEqual(got.truncated[:, 2], [0, 0, 0, 1])
        self.assertAllEqual(env.clone(4).get("goal"), [0.25, 0.75, 9, 0.25])
        for name, options, message in (
            (Walk(), {"goal": [1, 2, 3]}, "each of the 2 environments; got 3"),
            (Walk(), {"max_steps_in_episode": [3, 4]}, "one value for all"),
            ("gymnax:Pendulum-v1", {"max_torque": [1, 2]}, "changes the spaces"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                envs.load(name, 2, **options)

    def test_breakout_is_gymnaxs_own(self):
        env = envs.load("gymnax:Breakout-MinAtar", 2, use_minimal_action_set=False)
        self.assertEqual(
            env.observation_spec, utils.Spec([10, 10, 4], tf.float32, 0, 1)
        )
        self.assertEqual(env.action_spec, utils.Spec([], tf.int32, 0, 5, True))
        theirs, params = gymnax.make("Breakout-MinAtar", use_minimal_action_set=False)
        first = env.reset(0)[1][0]
        starts = (theirs.reset(jax.random.key(n), params) for n in range(20))
        state = next(state for seen, state in starts if np.array_equal(seen, first))
        got = play(env, [0, 1], 30)
        for t in range(30):
            seen, state, reward, done, _ = theirs.step(jax.random.key(0), state, 0)
            self.assertEqual((got.reward[t, 0], got.terminated[t, 0]), (reward, done))
            if done:
                return
            self.assertAllEqual(got.observation[t, 0], seen)
        self.fail("The episode did not end.")

    def test_resumes_bit_for_bit(self):
        def train():
            env = envs.load("gymnax:Catch-bsuite", 4)
            fakes.trainer(Catcher, env, run, checkpoint_every=40, xla=True).run(80)
            return fakes.saved_tensors(fakes.checkpoints(run)[-1])

        run = self.folder / "run"
        whole = train()
        first, last = fakes.checkpoints(run)
        self.assertEqual(int(first.name), 40)
        self.assertNotIn(b"jax", (last / "policy" / "saved_model.pb").read_bytes())
        self.assertNotAllClose(fakes.saved_tensors(first), whole)
        shutil.rmtree(last)
        with fakes.without_policies():
            self.assertSameBits(whole, train())

    def test_an_unknown_id(self):
        with self.assertRaisesRegex(utils.SestetError, "mean 'Breakout-MinAtar'"):
            envs.load("gymnax:Breakout")
