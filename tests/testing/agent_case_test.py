"""The agent suite passes a sound agent of a user's own, and finds planted faults."""

import unittest

import tensorflow as tf
from absl.testing import parameterized

from sestet import testing
from tests.agents.support import TestCase
from tests.testing.planted import Actor, Faults, Table


class TableTest(testing.AgentTestCase):
    agent_class, faults = Table, Faults()

    def make_agent(self, observation_spec, action_spec, discount):
        return self.agent_class(observation_spec, action_spec, discount, self.faults)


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
            ({"discount": 0.0}, {"delayed_reward"}),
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


class FaultsCase(TestCase):
    def assert_passes(self, case, *checks):
        for check in checks:
            getattr(case(f"test_{check}"), f"test_{check}")()

    def assert_fails(self, case, check, message=""):
        with self.assertRaisesRegex(AssertionError, message):
            self.assert_passes(case, check)

    def assert_finds_an_actor_that_ignores_the_future(self, actions):
        settings = {"actions": actions, "has_values": False, "steps": 200_000}
        sound = variant(agent_class=Actor, **settings)
        self.assert_passes(sound, "best_action", "delayed_reward")
        faults = Faults(ignores_the_future=True)
        myopic = variant(agent_class=Actor, faults=faults, **settings)
        self.assert_passes(myopic, "best_action")
        self.assert_fails(myopic, "delayed_reward")


class FaultsTest(FaultsCase):
    def test_an_actor_that_ignores_the_future(self):
        self.assert_finds_an_actor_that_ignores_the_future("mixed")

    def test_an_actor_whose_loss_has_the_wrong_sign(self):
        case = variant(
            agent_class=Actor, faults=Faults(descends=True), has_values=False
        )
        self.assert_fails(case, "best_action")

    @parameterized.parameters(
        ("bootstraps_past_the_end", "constant_reward"),
        ("shifts_rewards", "reward_by_observation"),
        ("never_discounts", "discounting"),
    )
    def test_a_critic_with_wrong_targets(self, fault, check):
        self.assert_fails(variant(faults=Faults(**{fault: True})), check, "are cues")

    def test_faults_of_learning_fail_their_own_probes(self):
        case = variant(
            faults=Faults(stops_at_time_limits=True, ignores_masks=True), recurrent=True
        )
        for check in ("time_limit", "masks", "recall"):
            self.assert_fails(case, check)
        self.assert_passes(case, "discounting", "best_action", "delayed_reward")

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
