"""Which environments serve as a model, and what the model does."""

import numpy as np
import tensorflow as tf

from sestet import envs, utils
from tests.agents import support
from tests.envs import player_probes
from tests.training import fakes


class Drift(envs.GraphEnvironment):
    """Moves by the action times the row's own speed, and ends past 10."""

    observation_spec = utils.Spec([])
    action_spec = utils.Spec([], tf.int32, 0, 3, categorical=True)
    max_episode_steps = 1

    def __init__(self, num_envs=2):
        super().__init__(num_envs)
        self.speed = tf.Variable(np.arange(1, num_envs + 1, dtype=np.float32))

    def initial(self, seed):
        return tf.zeros([self.num_envs])

    def transition(self, state, action, seed):
        state += self.speed * tf.cast(action, tf.float32)
        return state, -state, state > 10


class SimulatorTest(support.TestCase):
    def test_it_steps_any_number_of_rows_by_the_present_parameters(self):
        env = Drift()
        simulator = env.simulator()
        env.set("speed", [1.0, 3.0])
        state, action = tf.constant([0.0, 1, 2, 8, 4]), tf.constant([1, 1, 2, 1, 0])
        after, reward, discount = simulator.step(state, action, 0)
        self.assertAllEqual(after, [1, 4, 4, 11, 4])
        self.assertAllEqual(reward, -after)
        self.assertAllEqual(discount, [1, 1, 1, 0, 1])  # No time limit, and no reset.

    def test_it_knows_whether_steps_are_random_and_rows_draw_apart(self):
        self.assertFalse(Drift().simulator().is_random)
        simulator = fakes.Walk(2).simulator()
        self.assertTrue(simulator.is_random)
        self.assertLen(np.unique(simulator.initial(5, 0)), 5)

    def test_the_reward_is_the_movers_and_the_sign_follows_the_turn(self):
        class Opposed(player_probes.GraphLate):
            def transition(self, time, action, seed):
                time, rewards, ended = super().transition(time, action, seed)
                return time, rewards - rewards[:, ::-1], ended

        simulator = envs.load(Opposed, 5).simulator()  # The turns are a, a, b, a, b.
        _, reward, discount = simulator.step(tf.range(5), tf.zeros(5, tf.int64), 0)
        self.assertAllClose(reward, [-1, -10, -100, -1000, -10000])
        self.assertAllEqual(discount, [1, -1, -1, -1, 0])

    def test_what_cannot_be_searched_is_refused_with_the_reason(self):
        class Hidden(Drift):
            hides_information = True

        class OwnStep(Drift):
            def step(self, state, action, seed):
                return super().step(state, 1 - action, seed)

        class Counting(Drift):
            def transition(self, state, action, seed):
                self.speed.assign_add([1.0, 1.0])
                return super().transition(state, action, seed)

        class Three(player_probes.GraphLate):
            players, signal_names = ("a", "b", "c"), ()

        for env, reason in (
            (envs.load(fakes.Counter), "it runs in Python"),
            (Hidden(), "hidden from a player"),
            (OwnStep(), "OwnStep has a `step` of its own"),
            (Counting(), "changes a tf.Variable"),
            (envs.load(player_probes.TwoStep), "at the same time"),
            (envs.load(Three), "two in a zero-sum game"),
            (envs.load(player_probes.GraphLate, player_id=True), "without teams"),
        ):
            with self.assertRaisesRegex(utils.SestetError, f"be searched.*{reason}"):
                env.simulator()
