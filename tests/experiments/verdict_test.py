"""The statistics of off-policy evaluation, on logs whose true values are known."""

import numpy as np
import tensorflow as tf

from sestet import utils
from sestet.data.logged.arrays import Actions, ActionSpace, Logs
from sestet.experiments.off_policy_evaluation import estimators
from tests.experiments import cases, simulated_logs
from tests.experiments.simulated_logs import Task, choices, discrete, numbers


def simulated(rng, count):
    return cases.decisions(cases.bandit_logs(rng, count))


def failed(found):
    return [x.name for x in found.checks if not x.passed]


class EstimatorsTest(tf.test.TestCase):
    def test_the_numbers_of_open_bandit_pipeline(self):
        # obp 0.5.7 gives these; `python -m benchmarks.agreement` compares anew.
        found = cases.estimates(simulated(np.random.default_rng(0), 500))
        theirs = [0.546666666667, 0.585365853659, 0.653075806134, 0.572581558415]
        self.assertAllClose([x.value for x in found[:4]], theirs, atol=1e-11, rtol=0)

    def test_intervals_cover_the_true_value(self):
        covered = np.zeros(3)
        for seed in range(200):
            found = cases.estimates(
                simulated(np.random.default_rng(seed), 400), 1, seed
            )
            # The logging policy earns 0.35.
            truths = cases.TRUE_VALUE, cases.TRUE_VALUE, cases.TRUE_VALUE - 0.35
            pairs = zip((found.ips, found.dr, found.lift.logged), truths, strict=True)
            covered += [x.low <= truth <= x.high for x, truth in pairs]
        self.assertAllInRange(covered, 180, 198)

    def test_episodes_are_weighted_per_decision(self):
        rows = estimators.Decisions(
            age=np.array([0, 1, 0, 0, 1]),
            reward=np.array([1.0, 2.0, 3.0, 4.0, 5.0]),
            weight=np.array([2.0, 1.5, 0.5, 0.0, 3.0]),
            taken=np.array([1.0, 1.0, 1.0, 1.0, 1.0]),
            expected=np.array([3.0, 2.0, 6.0, 0.0, 9.0]),
        )
        found = cases.estimates(rows, 0.5)
        self.assertNear(found.ips.value, (2 + 0.5 * 3 * 2 + 1.5) / 3, 1e-12)
        self.assertNear(found.snips.value, 3.5 / 2.5 + 0.5 * 6 / 3.5, 1e-12)
        self.assertNear(found.dm.value, 3, 1e-12)
        self.assertNear(found.dr.value, (3 + 0.5 * (3 + 4) + 6 + 1) / 3, 1e-12)
        self.assertNear(found.logged, (2 + 3 + 6.5) / 3, 1e-12)
        self.assertNear(found.lift.logged.value, found.dr.value - found.logged, 1e-12)
        self.assertNear(found.effective_samples, 3.5**2 / 9.25, 1e-12)


class VerdictTest(tf.test.TestCase):
    """Action 1 adds `x0` to a reward of 3 `x1`, so the best policy gains 0.399."""

    ROWS, BEST = 3000, 1 / np.sqrt(2 * np.pi)

    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(0)
        self.x = self.rng.normal(size=[self.ROWS, 2])

    def logs(self, chance=0.5):
        choice = 1 * (self.rng.random(self.ROWS) < chance)
        reward = 3 * self.x[:, 1] + choice * self.x[:, 0]
        reward += self.rng.normal(size=self.ROWS)
        propensity = np.where(choice, chance, 1 - chance)
        return Logs(self.x, discrete(choice), reward, propensity)

    def judge(self, logs, choice, count=2):
        action = discrete(np.broadcast_to(choice, len(logs.reward)).astype(int))
        return simulated_logs.judge(numbers(2), choices(count), logs, action)

    def test_better_worse_and_unclear(self):
        logs = self.logs()
        for choice, verdict, lift in [
            (self.x[:, 0] > 0, "better", self.BEST),
            (self.x[:, 0] < 0, "worse", -self.BEST),
            (self.x[:, 1] > 0, "unclear", 0),
        ]:
            found = self.judge(logs, choice)
            self.assertEqual((found.verdict, failed(found)), (verdict, []))
            for x in found.lift:
                self.assertNear(x.value, lift, 0.08)
            # Pairing cancels the noise of `x1`, which is most of the estimate's own.
            paired = found.lift.logged
            self.assertLess(
                paired.high - paired.low, (found.dr.high - found.dr.low) / 2
            )

    def test_lifts_follow_the_scale_of_rewards_and_not_their_offset(self):
        logs, choice = self.logs(), self.x[:, 0] > 0
        moved = self.judge(logs._replace(reward=1e-3 * logs.reward - 100), choice)
        self.assertEqual(moved.verdict, "better")
        lift = list(self.judge(logs, choice).lift.logged)
        self.assertAllClose(np.multiply(moved.lift.logged, 1e3), lift, atol=1e-4)

    def test_a_constant_policy_has_no_lift_over_itself(self):
        logs = self.logs()
        found = self.judge(logs._replace(reward=logs.reward + logs.action.choice), 1)
        self.assertEqual(found.lift.best_constant, (0, 0, 0, 1))
        self.assertRegex(
            found.reason, r"earns 0\.\d+ more .* same as always choosing 1"
        )

    def test_the_best_constant_is_not_scored_on_the_rows_that_chose_it(self):
        # Of 16 equal actions, the luckiest is 0.22 above the truth on its own rows.
        lifts = []
        for _ in range(12):
            choice, reward = (
                self.rng.integers(16, size=1000),
                self.rng.normal(size=1000),
            )
            logs = Logs(self.x[:1000], discrete(choice), reward, np.full(1000, 1 / 16))
            found = self.judge(logs, 0, 16)
            lifts.append(found.dr.value - found.lift.best_constant.value)
        self.assertNear(np.mean(lifts), 0, 0.1)

    def test_folds_that_disagree_show_no_lift_of_a_constant_over_itself(self):
        # Each action is better in one fold, whose rows are scored on the other action.
        logs, fold = self.logs(), simulated_logs.folds(self.ROWS)
        gain = np.array([1.5, -1.0, 0.0])[fold] * logs.action.choice
        logs = logs._replace(reward=logs.reward + gain)
        self.assertEqual(self.judge(logs, 1).lift.best_constant, (0, 0, 0, 1))
        nearly = self.judge(logs, self.x[:, 1] < 2).lift.best_constant
        self.assertGreater(nearly.value, 0.3)
        self.assertLess(nearly.low, 0)

    def test_no_clicks_on_a_few_rows_is_not_worse(self):
        choice = np.arange(self.ROWS) % 20
        clicks = 1.0 * (self.rng.random(self.ROWS) < 0.01) * (choice != 0)
        logs = Logs(self.x, discrete(choice), clicks, np.full(self.ROWS, 1 / 20))
        found = self.judge(logs, 0, 20)
        self.assertEqual(found.verdict, "unclear")
        self.assertNear(found.ips.high, 3.7 / 150, 0.002)  # The exact Poisson bound.

    def test_estimated_propensities_remove_confounding(self):
        logs = self.logs(0.1 + 0.8 / (1 + np.exp(-2 * self.x[:, 1])))
        found = self.judge(logs._replace(propensity=np.nan * logs.reward), 1)
        truth = np.mean(3 * self.x[:, 1] + self.x[:, 0])
        self.assertGreater(logs.reward[logs.action.choice == 1].mean(), truth + 1)
        self.assertAllClose([x.value for x in found[:4]], [truth] * 4, atol=0.2)
        self.assertEqual(failed(found), [])
        self.assertIn("no hidden cause", found.reason)

    def test_logs_of_a_rule_support_nothing(self):
        known = self.logs(1.0 * (self.x[:, 1] > 0))
        for logs in (known, known._replace(propensity=np.nan * known.reward)):
            for choice in (0, self.x[:, 1] > 0.1):
                found = self.judge(logs, choice)
                self.assertEqual(found.verdict, "unsupported")
                self.assertEqual(failed(found)[0], "overlap")

    def test_wrong_propensities_fail_a_check(self):
        logs, best = self.logs(0.2), self.x[:, 0] > 0
        for propensity, name in [(0.2, "propensities"), (1.0, "overlap")]:
            wrong = logs._replace(propensity=np.full(self.ROWS, propensity))
            self.assertEqual(failed(self.judge(wrong, best))[0], name)
        # These are right on average, so that the weights have a mean of 1.
        logs = self.logs(0.2 + 0.6 * (self.x[:, 1] > 0))
        found = self.judge(logs._replace(propensity=np.full(self.ROWS, 0.5)), 1)
        self.assertEqual(failed(found), ["leakage", "agreement"])

    def test_a_small_effective_sample_is_unsupported(self):
        found = self.judge(self.logs(0.02), 1)
        self.assertEqual(failed(found), ["effective_sample"])
        self.assertRegex(found.reason, r"3,000 logged decisions .* sample of \d\d\.")

    def test_a_price(self):
        # The best price is 6 + x0, which earns 0. The best constant, 6, earns -1/3.
        x = self.rng.uniform(-1, 1, [self.ROWS, 2])
        price = self.rng.uniform(4, 8, [self.ROWS, 1])
        reward = self.rng.normal(-((price[:, 0] - 6 - x[:, 0]) ** 2), 0.3)
        zeros, space = np.zeros(self.ROWS, int), utils.Spec([], tf.float32, 4, 8)
        for density in (0.25, np.nan):
            logs = Logs(x, Actions(zeros, price), reward, np.full(self.ROWS, density))
            found = simulated_logs.judge(
                numbers(2), ActionSpace(space), logs, Actions(zeros, 6 + x[:, :1])
            )
            self.assertEqual(found.verdict, "better")
            self.assertAllClose([x.value for x in found[:4]], [0] * 4, atol=0.1)
            self.assertNear(found.lift.logged.value, 5 / 3, 0.1)
            self.assertNear(found.lift.best_constant.value, 1 / 3, 0.1)
            self.assertNear(found.lift.best_constant.action, 6, 0.3)

    def test_random_tasks_with_no_effect_are_seldom_better(self):
        tasks = [Task(seed, effect=0) for seed in range(8)]
        found = [x.judge(x.logs()).verdict for x in tasks]
        self.assertGreaterEqual(found.count("unclear"), 7)
