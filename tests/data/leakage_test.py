"""Columns that were measured after the decision, and columns that only look so."""

import numpy as np
import tensorflow as tf

from sestet.data.logged import leakage
from sestet.data.logged.arrays import Actions, Logs
from tests.experiments.simulated_logs import LEAKS, Task, discrete, numbers

ROWS = 3000


def leaks(columns, action, reward, propensity=np.nan, one_step=True):
    action = action if isinstance(action, Actions) else discrete(action)
    values, propensity = np.column_stack(columns) * 1.0, propensity + np.zeros(ROWS)
    logs = Logs(values, action, 1.0 * reward, propensity)
    return [x.column for x in leakage.find(numbers(len(columns)), logs, one_step)]


class LeakageTest(tf.test.TestCase):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(0)
        self.x, self.noise = self.rng.normal(size=[2, ROWS])
        self.action = self.rng.integers(2, size=ROWS)

    def happens(self, chance):
        return self.rng.random(ROWS) < chance

    def test_random_tasks(self):
        for seed in range(12):
            task = Task(seed)
            logs = task.logs()
            self.assertEqual(leakage.find(task.features, logs, True), [])
            found = leakage.find(*task.with_leak(logs, LEAKS[seed % 3]), True)
            self.assertEqual([x.column for x in found], ["leak"])

    def test_other_outcomes_need_no_propensities(self):
        visit = self.happens(0.2 + 0.15 * self.action)
        sale = visit & self.happens(0.2)
        spend = sale * self.rng.lognormal(3, 1.5, ROWS)
        for propensity in (0.5, np.nan):
            found = leaks([self.x, visit, sale], self.action, spend, propensity)
            self.assertEqual(found, ["x1", "x2"])
            found = leaks([self.x, sale, spend], self.action, visit, propensity)
            self.assertEqual(found, ["x1", "x2"])

    def test_a_value_that_only_some_actions_fill_in(self):
        opened = np.where(self.action & self.happens(0.2), self.noise, np.nan)
        for one_step in (True, False):
            found = leaks([self.x, opened], self.action, self.noise, 0.5, one_step)
            self.assertEqual(found, ["x1"])

    def test_an_effect_that_averages_to_nothing(self):
        outcome = (2 * self.action - 1) * self.x + self.noise
        reward = outcome + self.rng.normal(size=ROWS)
        self.assertEqual(leaks([self.x, outcome], self.action, reward, 0.5), ["x1"])

    def test_many_actions_and_continuous_ones(self):
        item, price = self.rng.integers(100, size=ROWS), self.rng.uniform(2, 6, ROWS)
        priced = Actions(np.zeros(ROWS, int), price[:, None])
        for action, chance, level in (
            (item, 0.01, item / 100),
            (priced, 0.25, price / 8),
        ):
            seen = self.happens(level)
            found = leaks([self.x, seen], action, seen + self.noise / 2, chance)
            self.assertEqual(found, ["x1"])

    def test_true_features_that_go_with_the_action(self):
        eligible = self.happens(0.95)
        chance = np.where(eligible, 1 / (1 + np.exp(-4 * self.x)), 0)
        action = 1 * self.happens(chance)
        right = np.where(action, chance, 1 - chance)
        # Also where the propensities are those of action 1 throughout, or are missing.
        for propensity in (right, np.maximum(chance, 0.01), np.nan):
            found = leaks([self.x, eligible], action, self.x + self.noise, propensity)
            self.assertEqual(found, [])

    def test_true_features_that_say_much_of_the_reward(self):
        pro, strong = self.happens(0.5), 10 * self.x + self.noise
        self.assertEqual(leaks([pro], self.action, pro * self.action), [])
        self.assertEqual(leaks([self.x], self.action, strong + self.action), [])
        self.assertEqual(leaks([self.x], self.action, strong, 0.5), [])
        self.assertEqual(leaks([self.x], self.action, self.x, 0.5, one_step=False), [])
        self.assertEqual(leaks([self.x], self.action, strong), ["x0"])
        # The input of a rule, and a confounder whose effect turns back.
        self.assertEqual(leaks([self.x], 1 * (self.x > 0.3), strong), [])
        action = 1 * self.happens(0.3 + 0.4 * (self.x > 0))
        self.assertEqual(leaks([self.x], action, np.abs(strong)), [])
