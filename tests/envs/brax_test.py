"""JAX environments with the interface of Brax, and linear algebra in any of JAX's."""

import gc
import sys
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import tensorflow as tf
from brax import envs as brax_envs
from brax.envs.wrappers import training as brax_training
from flax import struct

from sestet import envs, utils
from sestet.envs.adapters.jax_lowering import lowered
from tests.envs.gymnax_test import Walk, play
from tests.training import fakes


@struct.dataclass
class Model:
    mass: jax.Array
    colour: jax.Array


class Sled(brax_envs.Env):
    """Accelerates by the action over the mass, and stops beyond the `wall`."""

    observation_size, action_size, backend = 2, 2, None

    def __init__(self, wall=9.0):
        self.model, self.wall = Model(jnp.array([1.0, 2.0]), jnp.ones(3)), wall

    def reset(self, rng):
        x, zero = jnp.zeros(2), jnp.zeros(())
        seen = {"state": x, "privileged_state": self.model.mass}
        physics = {"x": x, "derived": x, "key": jax.random.key(0), "time": 0}
        return brax_envs.State(physics, seen, zero, zero, {"cost": zero})

    def step(self, state, action):
        physics = state.pipeline_state
        x = physics["x"] + jnp.linalg.solve(jnp.diag(self.model.mass), action)
        state.metrics.update(cost=physics["time"])
        return state.replace(
            pipeline_state=physics
            | {"x": x, "derived": 2 * x, "time": physics["time"] + 0.5},
            obs=state.obs | {"state": x},
            reward=x[1],
            done=jnp.float32(x[0] > self.wall),
        )


class Plain(NamedTuple):
    obs: jax.Array
    reward: float
    done: bool


class Bare:
    """No class of Brax's."""

    action_size = 1

    def reset(self, key):
        return Plain(jax.random.uniform(key, [1]), 0.0, False)

    def step(self, state, action):
        return Plain(state.obs + action, 1.0, False)


def pushed(env, steps):
    return play(env, np.ones([env.num_envs, env.action_spec.shape[0]], "f"), steps)


class LinearAlgebraTest(tf.test.TestCase):
    def test_is_numpys(self):
        def results(a, np=jnp):
            la, spd = np.linalg, a @ a.T + np.eye(3)
            q, r = la.qr(a)
            return (
                *(la.solve(a, a[0] + 1), la.inv(a), la.det(a), la.cholesky(spd)),
                *(la.eigvalsh(spd), la.svd(a, compute_uv=False), q @ r, abs(r)),
            )

        matrices = np.random.default_rng(0).normal(size=[4, 3, 3]).astype("f")
        matrices[0, 0, 0] = 0  # It needs a pivot.
        got = lowered(results)(tf.constant(matrices))
        for i, a in enumerate(matrices):
            self.assertAllClose([x[i] for x in got], list(results(a, np)), 1e-3, 1e-4)

    def test_inside_control_flow_and_of_any_shape(self):
        def run(a):
            def body(x, _):
                return jax.lax.cond(x[0] > 0, jnp.linalg.solve, jnp.dot, a[:2], x), None

            x = jax.lax.scan(body, jnp.ones(2), length=3)[0]
            return x, *jax.lax.linalg.lu(a), *jax.lax.linalg.lu(a.T)

        a = np.random.default_rng(1).normal(size=[3, 3, 2]).astype("f")
        self.assertAllClose(lowered(run)(tf.constant(a)), jax.vmap(run)(a), 1e-4, 1e-4)

    def test_what_only_lapack_has_is_named(self):
        with self.assertRaisesRegex(utils.SestetError, "JAX's eig, .* use eigh"):
            lowered(lambda a: abs(jnp.linalg.eigvals(a)))(tf.ones([1, 2, 2]))


class BraxTest(fakes.QuickCase):
    def test_steps_limits_signals_and_a_mass_for_each_row(self):
        mass = [[1.0, 2.0], [4.0, 1.0]]
        env = envs.load(Sled(1.5), 2, mass=mass, max_episode_steps=3, signals=["cost"])
        self.assertEqual(env.backend, "graph")
        self.assertEqual(env.action_spec, utils.Spec([2], tf.float32, -1, 1))
        self.assertEqual(set(env.observation_spec), {"state", "privileged"})
        got = pushed(env, 4)
        self.assertAllEqual(got.reward.T, [[0.5, 1, 0.5, 1], [1, 2, 3, 1]])
        self.assertAllEqual(got.terminated.T, [[0, 1, 0, 1], [0] * 4])
        self.assertAllEqual(got.truncated.T, [[0] * 4, [0, 0, 1, 0]])
        self.assertAllEqual(got.next_observation["state"][2, 1], [0.75, 3])
        self.assertAllEqual(got.observation["state"][2, 1], [0, 0])
        self.assertAllEqual(got.observation["privileged"][3], mass)
        self.assertAllEqual(got.signals["cost"].T, [[0, 0.5, 0, 0.5], [0, 0.5, 1, 0]])
        self.assertAllEqual(env.clone(3).get("mass"), [*mass, mass[0]])
        # The position, the time, and the part of the observation that is passed on.
        self.assertLen(env.reset(0)[0].task[1], 3)

    def test_parameters_open_until_a_trace(self):
        gc.freeze()  # Looking for traces collects garbage, and JAX leaves many objects.
        env = envs.load(Sled, 2, wall=0.5)
        self.assertEqual(env.max_episode_steps, 1000)
        self.assertAllEqual(env.get("mass"), [[1, 2]] * 2)
        env.set("mass", jnp.array([4.0, 4.0]))
        step = tf.function(lambda: env.step(env.reset(0)[0], tf.ones([2, 2]), 0)[1])
        self.assertAllEqual(step().reward, [0.25, 0.25])
        env.set("mass", [[1, 1], [8, 8]])
        self.assertAllEqual(step().reward, [1, 0.125])
        self.assertAllEqual(step().terminated, [True, False])
        with self.assertRaisesRegex(utils.SestetError, "frozen wall. Set"):
            env.set("wall", 3.0)

    def test_braxs_training_wrappers_are_taken_off(self):
        wrapped = brax_training.wrap(Sled(), episode_length=5, action_repeat=2)
        with self.assertRaisesRegex(utils.SestetError, "without AutoResetWrapper"):
            envs.load(brax_envs.Wrapper(wrapped))
        env = envs.load(wrapped, 2, mass=[1.0, 4.0])
        got = pushed(env, 4)
        self.assertAllEqual(got.reward[:, 0], [0.75, 1.75, 2.75, 0.75])
        self.assertAllEqual(got.truncated[:, 0], [0, 0, 1, 0])
        self.assertFalse(got.terminated.any())

    def test_any_object_with_the_interface(self):
        got = pushed(env := envs.load(Bare(), 3, max_episode_steps=1), 2)
        self.assertLen(np.unique(got.observation), 6)  # Each episode has its own key.
        self.assertAllClose(got.next_observation[1], got.observation[0] + 1)
        with self.assertRaisesRegex(utils.SestetError, "takes MJX's data"):
            env.render(env.reset(0)[0].task)

    def test_a_parameter_of_the_cost_is_drawn_before_the_cost_is_asked_for(self):
        class Priced(Sled):
            def __init__(self):
                super().__init__()
                self.price = 1.0

            def step(self, state, action):
                return super().step(state, action).replace(metrics={"cost": self.price})

        env = envs.load(Priced, wrappers=["Randomize(uniform={'price': (3, 3)})"])
        env.read_signals(["cost"])  # As an agent with a limit does.
        step = env.step(env.reset(0)[0], tf.ones([1, 2]), 0)[1]
        self.assertAllEqual(step.signals["cost"], [3])

    def test_a_search_gets_new_keys(self):
        class Keyed(Bare):
            def reset(self, key):
                return Plain({"key": key, "x": jnp.ones(2)}, 0.0, False)

            def step(self, state, action):
                return state

        env = envs.load(Keyed, 3)
        state = env.reset(0)[0].task
        key, x = env.redraw(state, 1)[1][:2]
        self.assertLen(np.unique([key, state[1][0]]), 12)
        self.assertAllEqual(x, state[1][1])

    def test_parameters_are_drawn_for_each_episode(self):
        wrappers = ["Randomize(scale={'mass': (1, 2)})"]
        env = envs.load(Sled, 50, wrappers=wrappers, max_episode_steps=2)
        got = pushed(env, 4).next_observation
        mass = got["privileged"]
        self.assertAllInRange(mass / [1, 2], 1, 2)
        self.assertAllEqual(mass[0], mass[1])
        self.assertGreater(len(np.unique(mass)), 195)
        self.assertAllClose(got["state"][3], 2 / mass[3])

    def test_gymnaxs_parameters_can_be_drawn(self):
        env = envs.load(Walk, 200, wrappers=["Randomize({'goal': (0, 1)})"])
        self.assertNear(play(env, [1] * 200, 1).terminated.mean(), 0.25, 0.1)

    def test_mistakes(self):
        class Growing(Sled):
            def step(self, state, action):
                return state.replace(info={"new": 1.0})

        class Branching(Sled):
            def step(self, state, action):
                return super().step(state, action) if self.wall > 0 else state

        for source, options, message in (
            (Sled(), {"colour": np.zeros(3)}, "never reads colour"),
            (Sled(), {"mas": 1.0}, "no parameter 'mas'. Did you mean 'mass'"),
            (Sled(), {"mass": [1.0] * 3}, r"mass is float32 of shape \(1, 2\)"),
            (Sled(), {"signals": ["price"]}, "The info has: cost"),
            (Growing(), {}, "other fields than reset"),
            (Branching(), {"wall": 1.0}, "needs wall as a constant"),
            ("brax:Ant", {}, "no environment 'Ant'"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                envs.load(source, **options)

    def test_the_extra_is_named(self):
        with (
            mock.patch.dict(sys.modules, {"brax.envs": None}),
            self.assertRaisesRegex(
                utils.SestetError, "brax:ant needs the 'brax' extra"
            ),
        ):
            envs.load("brax:ant")

    def test_mjx_moves_as_mujoco_does(self):
        model = brax_envs.get_environment("inverted_pendulum").sys.mj_model
        masses = model.body_mass * np.array([[1, 1, 1], [1, 3, 0.5]])
        env = envs.load("brax:inverted_pendulum", 2, body_mass=masses)
        state, first = env.reset(0)
        step = env.step(state, tf.fill([2, 1], 0.5), 0)[1]
        for i, mass in enumerate(masses):
            model.body_mass = mass
            data = mujoco.MjData(model)
            mujoco.mj_setConst(model, data)
            data.qpos, data.qvel, data.ctrl = first[i, :2], first[i, 2:], 1.5
            mujoco.mj_step(model, data, 2)
            self.assertAllClose(
                step.observation[i], [*data.qpos, *data.qvel], 1e-4, 1e-5
            )
        with mock.patch.object(mujoco, "Renderer") as renderer:  # It needs OpenGL.
            env.render(state.task)
        shown = renderer.return_value.update_scene.call_args.args[0]
        self.assertAllEqual(shown.qpos, first[0, :2])
