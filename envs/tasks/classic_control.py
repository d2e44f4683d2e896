"""The classic-control tasks, with Gymnasium's dynamics, spaces and parameters."""

import math
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from sestet.envs.graph import GraphEnvironment
from sestet.utils.errors import import_extra
from sestet.utils.seeds import Seed, random_uniform
from sestet.utils.specs import Spec

Result = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def _symmetric(*limits: float) -> Spec:
    return Spec([len(limits)], tf.float32, np.negative(limits), limits)


def _choice(count: int) -> Spec:
    return Spec([], tf.int64, 0, count - 1, categorical=True)


def _wrap(angle: tf.Tensor) -> tf.Tensor:
    """The same angle, between -pi and pi."""
    return angle - math.tau * tf.floor(angle / math.tau + 0.5)


class _Classic(GraphEnvironment):
    """A task with the same state as Gymnasium's version, which is used to render it."""

    def render(self, state: tf.Tensor) -> np.ndarray:
        import_extra("pygame", f"Drawing {self.name}", "play")
        own = next(x for x in type(self).__mro__ if x.__module__ == __name__)
        twin: Any = gymnasium.make(vars(own)["name"], render_mode="rgb_array").unwrapped
        twin.reset(seed=0)
        twin.state = np.asarray(state[0], np.float64)
        return twin.render()


class CartPole(_Classic):
    """Balance a pole by pushing its cart (Barto, Sutton and Anderson, 1983).

    The state is the cart's position and velocity, then the pole's.
    """

    _MAX_POSITION = 2.4
    _MAX_ANGLE = math.radians(12)

    name = "CartPole-v1"
    observation_spec = _symmetric(2 * _MAX_POSITION, np.inf, 2 * _MAX_ANGLE, np.inf)
    action_spec = _choice(2)
    max_episode_steps = 500

    gravity, force_mag, length, masspole = 9.8, 10.0, 0.5, 0.1
    total_mass, polemass_length = 1.1, 0.05
    built_in_parameters = (
        "gravity",
        "force_mag",
        "length",
        "masspole",
        "total_mass",
        "polemass_length",
    )

    def initial(self, seed: Seed) -> tf.Tensor:
        return random_uniform(seed, [self.num_envs, 4], -0.05, 0.05)

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: Seed) -> Result:
        mass, dt = self.total_mass, 0.02
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        force = self.force_mag * (2.0 * tf.cast(action, tf.float32) - 1.0)
        sin, cos = tf.sin(angle), tf.cos(angle)
        moment = self.polemass_length / mass
        push = force / mass + moment * spin * spin * sin
        spin_rate = (self.gravity * sin - push * cos) / (
            4 / 3 * self.length - self.masspole * self.length / mass * cos * cos
        )
        acceleration = push - moment * spin_rate * cos
        state += dt * tf.stack([velocity, acceleration, spin, spin_rate], axis=1)
        fell = (tf.abs(state[:, 0]) > self._MAX_POSITION) | (
            tf.abs(state[:, 2]) > self._MAX_ANGLE
        )
        return state, tf.ones([self.num_envs]), fell


class Acrobot(_Classic):
    """Swing a two-link chain above a bar, by its middle joint (Sutton, 1996).

    The state is the two joints' angles, then their velocities.
    """

    _MAX_SPINS = (4 * math.pi, 9 * math.pi)

    name = "Acrobot-v1"
    observation_spec = _symmetric(1, 1, 1, 1, *_MAX_SPINS)
    action_spec = _choice(3)
    max_episode_steps = 500

    def initial(self, seed: Seed) -> tf.Tensor:
        return random_uniform(seed, [self.num_envs, 4], -0.1, 0.1)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack(
            [tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], axis=1
        )

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: Seed) -> Result:
        dt = 0.2
        torque = tf.cast(action, tf.float32) - 1.0
        k1 = self._derivative(state, torque)
        k2 = self._derivative(state + dt / 2 * k1, torque)
        k3 = self._derivative(state + dt / 2 * k2, torque)
        k4 = self._derivative(state + dt * k3, torque)
        state += dt / 6 * (k1 + 2 * (k2 + k3) + k4)
        limits = tf.constant([math.pi, math.pi, *self._MAX_SPINS])
        state = tf.where([True, True, False, False], _wrap(state), state)
        state = tf.clip_by_value(state, -limits, limits)
        above = tf.cos(state[:, 0]) + tf.cos(state[:, 0] + state[:, 1]) < -1.0
        return state, tf.cast(above, tf.float32) - 1.0, above

    @staticmethod
    def _derivative(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """Solves M q'' = f, for links of unit length, mass and moment of inertia."""
        gravity = 9.8
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(lower), tf.cos(lower)
        m11, m12, m22 = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
        lower_weight = 0.5 * gravity * tf.sin(upper + lower)
        f1 = (
            sin * lower_spin * (0.5 * lower_spin + upper_spin)
            - 1.5 * gravity * tf.sin(upper)
            - lower_weight
        )
        f2 = torque - 0.5 * sin * upper_spin * upper_spin - lower_weight
        determinant = m11 * m22 - m12 * m12
        upper_rate = (m22 * f1 - m12 * f2) / determinant
        lower_rate = (m11 * f2 - m12 * f1) / determinant
        return tf.stack([upper_spin, lower_spin, upper_rate, lower_rate], axis=1)


class _Valley(_Classic):
    """A weak car between two hills (Moore, 1990); the state is position and speed."""

    observation_spec = Spec([2], tf.float32, [-1.2, -0.07], [0.6, 0.07])

    def initial(self, seed: Seed) -> tf.Tensor:
        low, high = tf.constant([-0.6, 0.0]), tf.constant([-0.4, 0.0])
        return random_uniform(seed, [self.num_envs, 2], low, high)

    @staticmethod
    def _drive(
        state: tf.Tensor, thrust: tf.Tensor, goal: float, gravity: float = 0.0025
    ) -> tuple[tf.Tensor, tf.Tensor]:
        position, velocity = tf.unstack(state, axis=1)
        velocity += thrust - gravity * tf.cos(3 * position)
        velocity = tf.clip_by_value(velocity, -0.07, 0.07)
        position = tf.clip_by_value(position + velocity, -1.2, 0.6)
        velocity = tf.where(position <= -1.2, tf.maximum(velocity, 0.0), velocity)
        arrived = (position >= goal) & (velocity >= 0)
        return tf.stack([position, velocity], axis=1), arrived


class MountainCar(_Valley):
    """Reach the hilltop in few steps, pushing left, not at all, or right."""

    name = "MountainCar-v0"
    action_spec = _choice(3)
    max_episode_steps = 200

    force, gravity = 0.001, 0.0025
    built_in_parameters = ("force", "gravity")

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: Seed) -> Result:
        thrust = self.force * (tf.cast(action, tf.float32) - 1.0)
        state, arrived = self._drive(state, thrust, 0.5, self.gravity)
        return state, -tf.ones([self.num_envs]), arrived


class MountainCarContinuous(_Valley):
    """Reach the hilltop on little fuel."""

    name = "MountainCarContinuous-v0"
    action_spec = _symmetric(1)
    max_episode_steps = 999

    power = 0.0015
    built_in_parameters = ("power",)

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: Seed) -> Result:
        pedal = action[:, 0]
        thrust = self.power * tf.clip_by_value(pedal, -1.0, 1.0)
        state, arrived = self._drive(state, thrust, goal=0.45)
        reward = 100.0 * tf.cast(arrived, tf.float32) - 0.1 * pedal * pedal
        return state, reward, arrived


class Pendulum(_Classic):
    """Swing a pendulum up and hold it; the state is its angle from upright and spin."""

    name = "Pendulum-v1"
    observation_spec = _symmetric(1, 1, 8)
    action_spec = _symmetric(2)
    max_episode_steps = 200

    g, m, l = 10.0, 1.0, 1.0  # noqa: E741
    built_in_parameters = ("g", "m", "l")

    def initial(self, seed: Seed) -> tf.Tensor:
        limits = tf.constant([math.pi, 1.0])
        return random_uniform(seed, [self.num_envs, 2], -limits, limits)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: Seed) -> Result:
        dt = 0.05
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -2.0, 2.0)
        cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque
        pull, inertia = 1.5 * self.g / self.l, self.m * self.l * self.l
        spin += dt * (pull * tf.sin(angle) + 3.0 / inertia * torque)
        spin = tf.clip_by_value(spin, -8.0, 8.0)
        state = tf.stack([_wrap(angle + dt * spin), spin], axis=1)
        return state, -cost, tf.zeros([self.num_envs], tf.bool)
