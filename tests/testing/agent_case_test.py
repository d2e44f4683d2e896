"""The agent suite passes a sound agent of a user's own, and finds planted faults."""

import unittest

import tensorflow as tf

from sestet import testing
from tests.agents.support import TestCase
from tests.testing.planted import Faults, Table

VALUES = {"constant_reward", "reward_by_observation", "discounting", "time_limit"}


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
        for attributes, difference in (
            ({"recurrent": True}, {"recall"}),
            ({"actions": "mixed"}, {"mixed_actions"}),
            ({"actions": "continuous"}, {"masks"}),
            ({"has_values": False}, VALUES),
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


class FaultsTest(FaultsCase):
    def test_each_fault_of_learning_fails_its_own_probe(self):
        faults = Faults(misreads_each_probe=True, ignores_masks=True)
        case = variant(faults=faults, recurrent=True)
        for check in VALUES:
            self.assert_fails(case, check, "are cues")
        for check in ("best_action", "delayed_reward", "masks", "recall"):
            self.assert_fails(case, check, "not equal")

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
