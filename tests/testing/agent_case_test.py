"""The agent suite passes a sound agent of a user's own, and finds planted faults."""

import dataclasses
import unittest

import tensorflow as tf

from sestet import agents, testing, utils
from tests.agents.support import TestCase


@dataclasses.dataclass(frozen=True)
class Faults:
    stops_at_time_limits: bool = False
    ignores_masks: bool = False
    counts_in_python: bool = False
    draws_statefully: bool = False
    changes_its_state_type: bool = False
    serves_another_policy: bool = False


class Table(agents.Agent):
    """Tabular Q-learning from uniformly drawn actions."""

    def __init__(self, observation_spec, action_spec, discount, faults):
        super().__init__(observation_spec, action_spec)
        self._discount, self._faults, self._calls = discount, faults, 0
        self.table = tf.Variable(tf.zeros([64, 3]))

    @property
    def data_request(self):
        return agents.DataRequest(rollout_length=4, window_length=4)

    def _cell(self, observation):
        if "position" in observation:
            return tf.cast(observation["position"][..., 0] > 0, tf.int32)
        cue = tf.cast(observation["cue"][..., 0] > 0, tf.int32)
        return 8 * observation["probe"] + 2 * observation["step"] + cue

    def _allowed(self, scores, observation):
        if self._faults.ignores_masks:
            return scores
        return tf.where(observation["action_mask"], scores, -1e9)

    def _q(self, observation):
        return self._allowed(
            tf.gather(self.table, self._cell(observation)), observation
        )

    def value(self, observation, state):
        return tf.reduce_max(self._q(observation), -1)

    def initial_state(self, batch_size):
        return {"unused": tf.zeros([batch_size])}

    def reset_state(self, state, done):
        return state

    def act(self, observation, state, seed, greedy=False):
        scores = self._q(observation)
        if not greedy:
            noise = utils.random_uniform(seed, tf.shape(scores))
            if self._faults.draws_statefully:
                noise = tf.random.uniform(tf.shape(scores))
            scores = self._allowed(noise, observation)
        if self._faults.changes_its_state_type:
            state = {"unused": tf.cast(state["unused"], tf.float64)}
        return tf.argmax(scores, -1, tf.int32), (), state

    def serve(self, observation, state, seed, greedy=True):
        greedy = greedy and not self._faults.serves_another_policy
        return super().serve(observation, state, seed, greedy)

    def update(self, batch, state, seed, weights=None):
        if self._faults.stops_at_time_limits:
            batch = batch._replace(terminated=batch.done)
        self._calls += 1
        rate = 0.5 / self._calls if self._faults.counts_in_python else 0.5
        after = self.value(batch.next_observation, state)
        targets = batch.reward + batch.bootstrap_discount(self._discount) * after
        hot = tf.one_hot(3 * self._cell(batch.observation) + batch.action, 64 * 3)
        errors = hot * (targets[..., None] - tf.reshape(self.table, [-1]))
        means = tf.math.divide_no_nan(
            *(tf.reduce_sum(x, [0, 1]) for x in (errors, hot))
        )
        self.table.assign_add(rate * tf.reshape(means, [64, 3]))
        return agents.UpdateResult({})


class TableTest(testing.AgentTestCase):
    faults = Faults()

    def make_agent(self, observation_spec, action_spec, discount):
        return Table(observation_spec, action_spec, discount, self.faults)


def names_of(case):
    names = unittest.TestLoader().getTestCaseNames(case)
    return {name.removeprefix("test_") for name in names}


def variant(**attributes):
    return type("Variant", (TableTest,), attributes)


class CollectionTest(TestCase):
    def test_the_bases_have_no_tests(self):
        settings_only = type("Base", (testing.AgentTestCase,), {"steps": 10})
        for base in (testing.AgentTestCase, testing.EnvironmentTestCase, settings_only):
            self.assertEmpty(names_of(base))

    def test_a_check_that_does_not_apply_is_absent(self):
        values = {
            "constant_reward",
            "reward_by_observation",
            "discounting",
            "time_limit",
        }
        for attributes, difference in (
            ({"recurrent": True}, {"recall"}),
            ({"actions": "mixed"}, {"mixed_actions"}),
            ({"actions": "continuous"}, {"masks"}),
            ({"has_values": False}, values),
            ({"check_export": None}, {"export"}),
        ):
            self.assertEqual(
                names_of(variant(**attributes)) ^ names_of(TableTest), difference
            )

    def test_a_users_own_methods_are_left_alone(self):
        def test_export(self):
            pass

        parent = variant(check_shape=lambda self: None, test_export=test_export)
        child = type("Child", (parent,), {})
        self.assertFalse(hasattr(child, "test_shape"))
        self.assertIs(child.test_export, test_export)


class FaultsTest(TestCase):
    def assert_fails(self, case, check, message=""):
        with self.assertRaisesRegex(AssertionError, message):
            getattr(case(f"test_{check}"), f"test_{check}")()

    def test_faults_of_learning_fail_their_own_probes(self):
        case = variant(
            faults=Faults(stops_at_time_limits=True, ignores_masks=True), recurrent=True
        )
        for check in ("time_limit", "masks", "recall"):
            self.assert_fails(case, check)
        case("test_discounting").test_discounting()
        case("test_best_action").test_best_action()

    def test_randomness_outside_the_seed_and_a_different_served_policy(self):
        tf.random.set_seed(0)
        case = variant(faults=Faults(draws_statefully=True), steps=1)
        self.assert_fails(case, "eager_equals_compiled", "variables/")
        self.assert_fails(case, "host_equals_graph", "variables/")
        case = variant(faults=Faults(serves_another_policy=True), steps=1)
        self.assert_fails(case, "export", "step/0")

    def test_state_outside_variables(self):
        case = variant(faults=Faults(counts_in_python=True))
        self.assert_fails(case, "checkpoint_round_trip", "variables/")

    def test_a_state_that_changes_its_type(self):
        case = variant(faults=Faults(changes_its_state_type=True))
        self.assert_fails(case, "no_retracing", "traces of act")
