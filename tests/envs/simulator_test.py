"""Which environments serve as a model, and what the model does."""

import numpy as np
import tensorflow as tf

from sestet import envs, utils
from sestet.envs.wrappers import ObservationHistory
from sestet.testing import probes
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
        self.assertFalse(Drift().simulator().stochastic)
        simulator = fakes.Walk(2, 1).simulator()
        self.assertTrue(simulator.stochastic)
        self.assertLen(np.unique(simulator.initial(5, 0)), 5)

    def test_the_reward_is_the_movers_and_the_sign_follows_the_turn(self):
        class Opposed(player_probes.GraphLate):
            hides_information = False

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


class Queue(envs.GraphEnvironment):
    """Draws three orders at the start, and shows the next one."""

    observation_spec = utils.Spec([])
    action_spec = utils.Spec([], tf.int32, 0, 1, categorical=True)
    max_episode_steps = 1

    def initial(self, seed):
        return {"orders": utils.random_uniform(seed, [self.num_envs, 3])}

    def observe(self, state):
        return state["orders"][:, 0]

    def transition(self, state, action, seed):
        return {"orders": tf.roll(state["orders"], -1, 1)}, action, action > 1


class Redrawn(Queue):
    known = (True, False, False)

    def redraw(self, state, seed):
        new = self.initial(seed)["orders"]
        return {"orders": tf.where(self.known, state["orders"], new)}


class Sealed(envs.Game):
    """Each player picks a number, without seeing the other's."""

    signal_names = ()

    def __init__(self, num_envs=1):
        super().__init__(num_envs)
        self.set_specs(utils.Spec([], tf.int64, 0, 2), 3)

    def initial(self, seed):
        return dict.fromkeys(("turn", "picked"), tf.zeros([self.num_envs], tf.int64))

    def to_move(self, state):
        return state["turn"] % 2

    def observe(self, state):
        allowed = tf.ones([self.num_envs, 3], tf.bool)
        return {"observation": state["turn"], "action_mask": allowed}

    def transition(self, state, action, seed):
        after = {"turn": state["turn"] + 1, "picked": action}
        return after, tf.zeros([self.num_envs, 2]), state["turn"] > 0


class ForesightTest(support.TestCase):
    def test_what_the_player_cannot_see_is_refused_by_default(self):
        class Forgetful(Redrawn):
            known = (True, False, True)

        class Careless(Redrawn):
            known = (False,) * 3

        class Ahead(Queue):
            """Draws in its step, and shows only to critics if the draw is large."""

            observation_spec = {"size": utils.Spec([]), "privileged": utils.Spec([])}  # noqa: RUF012

            def initial(self, seed):
                return tf.zeros([self.num_envs])

            def observe(self, state):
                return {"size": tf.minimum(state, 0.5), "privileged": state}

            def transition(self, state, action, seed):
                return utils.random_uniform(seed, state.shape), action, action > 1

        for env, reason in (
            (ObservationHistory(Queue(32)), "state/orders holds a random draw"),
            (Forgetful(32), "state/orders holds a random draw"),
            (Careless(32), "changes what the observation shows"),
            (Ahead(32), "state holds a random draw"),
            (envs.load(Sealed, 32), "state/picked holds a move that is hidden"),
        ):
            with self.assertRaisesRegex(utils.SestetError, f"be searched.*{reason}"):
                env.simulator()

    def test_draws_that_are_seen_or_redrawn_or_declared_open_are_searched(self):
        declared = Queue()
        declared.hides_information = False
        seen = ObservationHistory(envs.load("Acrobot-v1", 32, max_episode_steps=1))
        for env in (Redrawn(8), declared, seen, probes.Probes()):
            self.assertEqual(env.simulator().name, env.name)
