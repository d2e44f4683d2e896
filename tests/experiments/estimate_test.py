import warnings
from unittest import mock

import numpy as np
import tensorflow as tf

from sestet import agents, experiments, training, utils
from sestet.experiments.off_policy_evaluation import estimation, estimators
from tests.data import support
from tests.data.support import OFFERS, customers, payoffs, shop
from tests.experiments import cases


def simulated(rng, count):
    return cases.decisions(cases.bandit_logs(rng, count))


class EstimatorsTest(tf.test.TestCase):
    def test_the_numbers_of_open_bandit_pipeline(self):
        # obp 0.5.7 gives these; `python -m benchmarks.agreement` compares anew.
        found = estimators.estimates(simulated(np.random.default_rng(0), 500), 1.0, 0)
        theirs = [0.546666666667, 0.585365853659, 0.653075806134, 0.572581558415]
        self.assertAllClose([x.value for x in found[:4]], theirs, atol=1e-11, rtol=0)

    def test_intervals_cover_the_true_value(self):
        covered = np.zeros(2)
        for seed in range(200):
            rows = simulated(np.random.default_rng(seed), 400)
            found = estimators.estimates(rows, 1.0, seed)
            covered += [
                x.low <= cases.TRUE_VALUE <= x.high for x in (found.ips, found.dr)
            ]
        self.assertAllInRange(covered, 180, 198)

    def test_episodes_are_weighted_per_decision(self):
        rows = estimators.Decisions(
            age=np.array([0, 1, 0, 0, 1]),
            reward=np.array([1.0, 2.0, 3.0, 4.0, 5.0]),
            weight=np.array([2.0, 1.5, 0.5, 0.0, 3.0]),
            taken=np.array([1.0, 1.0, 1.0, 1.0, 1.0]),
            expected=np.array([3.0, 2.0, 6.0, 0.0, 9.0]),
        )
        found = estimators.estimates(rows, 0.5, 0)
        self.assertNear(found.ips.value, (2 + 0.5 * 3 * 2 + 1.5) / 3, 1e-12)
        self.assertNear(found.snips.value, 3.5 / 2.5 + 0.5 * 6 / 3.5, 1e-12)
        self.assertNear(found.dm.value, 3, 1e-12)
        self.assertNear(found.dr.value, (3 + 0.5 * (3 + 4) + 6 + 1) / 3, 1e-12)
        self.assertNear(found.logged, (2 + 3 + 6.5) / 3, 1e-12)
        self.assertNear(found.effective_samples, 3.5**2 / 9.25, 1e-12)


class EstimateTest(support.TestCase):
    def trained(self, path, like=None):
        data, run = self.load(path, like), self.path("run")
        agent = agents.LinUCB(data.observation_spec, data.action_spec, epsilon=0.6)
        training.Trainer(agent, data, run, progress=False).run(100)
        return run

    def test_the_full_circle(self):
        """A poor policy serves and logs; the next learns from that, and is judged."""
        poor = shop(200) | {"reward": -shop(200)["reward"]}
        first, rng = self.trained(self.write(poor)), np.random.default_rng(1)

        def serve(run, count, seed):
            seen = customers(rng, count)
            served = training.load_policy(run).signatures["sample"](
                observation_plan=tf.constant(seen["plan"]),
                observation_age=tf.constant(seen["age"], tf.float32),
                seed=tf.constant(seed),
            )
            action = served["action"].numpy().astype(str)
            mean = payoffs(seen)[np.arange(count), np.searchsorted(OFFERS, action)]
            return seen | {
                "action": action,
                "reward": mean + rng.normal(0, 0.2, count),
                "propensity": np.exp(served["log_prob"]),
            }

        second = self.trained(self.write(serve(first, 3000, 0)))
        later = self.write(serve(first, 5000, 1))
        best = payoffs(customers(rng, 100_000)).max(1).mean()
        sampled = serve(second, 100_000, 2)["reward"].mean()
        for sample, truth in ((False, best), (True, sampled)):
            with (
                warnings.catch_warnings(),
                mock.patch.object(
                    estimation, "_MOST_ROWS_TO_FIT", 4000 + 9000 * sample
                ),
            ):
                warnings.simplefilter("error", UserWarning)
                found = experiments.estimate(second, later, sample=sample)
            for x in found[:4]:
                self.assertNear(x.value, truth, 0.05)
                self.assertGreater(x.low, found.logged + 0.1)
            self.assertNear(found.dm.value, truth, 0.02)

    def test_it_warns_of_what_it_cannot_show(self):
        columns = shop(150) | {"propensity": [1.0] * 150}
        run = self.trained(path := self.write(columns))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            experiments.estimate(run, path)
        said = " ".join(str(x.message) for x in caught)
        self.assertRegex(said, "was trained on.*sample is only.*a mean of 0.[34]")
        del columns["propensity"]
        with self.assertWarnsRegex(UserWarning, "no propensities"):
            found = experiments.estimate(run, self.write(columns | {"age": [30] * 150}))
        self.assertEqual((found.ips, found.dr, found.effective_samples), (None,) * 3)

    def test_fitted_q_evaluation_of_a_policy_with_memory(self):
        # Action 1 climbs a ladder, and each of four steps pays the height before it.
        rng, height = np.random.default_rng(0), utils.Spec([1], tf.float32)
        action = rng.integers(2, size=[2000, 4])
        seen = (np.cumsum(action, 1) - action).ravel()
        columns = {"episode": np.arange(8000) // 4, "x": seen, "action": action.ravel()}
        path = self.write(columns | {"reward": seen, "propensity": [0.5] * 8000})
        choice = utils.Spec([], tf.int32, 0, 1, categorical=True)
        agent = agents.BC(height, choice, hidden_sizes=(4,), recurrent=True)
        agent.policy.head.variables[0].assign([-9.0, 9.0])
        found = experiments.estimate(agent, path, discount=0.9)
        truth = 0.9 + 2 * 0.9**2 + 3 * 0.9**3
        self.assertNear(found.logged, truth / 2, 0.1)
        self.assertNear(found.dm.value, truth, 0.1)
        self.assertNear(found.dr.value, truth, 0.05)
        self.assertBetween(truth, found.ips.low, found.ips.high)
