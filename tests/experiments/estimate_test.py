"""`experiments.estimate`, from a policy and a table to a verdict and a report."""

import html.parser
import warnings
from unittest import mock

import numpy as np
import tensorflow as tf

from sestet import agents, experiments, training, utils
from sestet.experiments.off_policy_evaluation import estimation
from tests.data import support
from tests.data.support import OFFERS, customers, payoffs, shop


class Page(html.parser.HTMLParser):
    """The tags, the attributes and the visible text of a report."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.text += "" if self.lasttag == "style" else f" {text}"


class EstimateTest(support.TestCase):
    def trained(self, columns, run=None, epsilon=0.6, **settings):
        data = self.load(self.write(columns), **settings)
        agent = agents.LinUCB(data.observation_spec, data.action_spec, epsilon=epsilon)
        training.Trainer(agent, data, run, eager=True, progress=False).run(100)
        return agent

    def failures(self, policy, source, **options):
        """The estimates, and the message of each failed check, which is a warning."""
        source = self.write(source) if isinstance(source, dict) else source
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = experiments.estimate(policy, source, **options)
        failed = {x.name: x.message for x in found.checks if not x.passed}
        said = [str(x.message) for x in caught if x.category is UserWarning]
        self.assertEqual(said, list(failed.values()))
        return found, failed

    def test_the_full_circle(self):
        """A poor policy serves and logs; the next learns from that, and is judged."""
        first = self.trained(shop(200) | {"reward": -shop(200)["reward"]})
        rng, folder = np.random.default_rng(1), self.path("export")
        training.export(first, folder)

        def serve(policy, count, seed):
            seen = customers(rng, count)
            served = policy.signatures["sample"](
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

        first, run = tf.saved_model.load(folder), self.path("run")
        self.trained(learned := serve(first, 3000, 0), run)
        second, later = training.load_policy(run), serve(first, 5000, 1)
        means = payoffs(customers(rng, 100_000))
        sampled = serve(second, 100_000, 2)["reward"].mean()
        # So that some of the rows stream past the models.
        with mock.patch.object(estimation, "_MOST_ROWS_HELD", 3000):
            found, failed = self.failures(second, later)
        self.assertEqual(failed, {})
        for own, truth in ((found, means.max(1).mean()), (found.sampling, sampled)):
            self.assertAllClose([x.value for x in own[:4]], [truth] * 4, atol=0.05)
            self.assertNear(own.dm.value, truth, 0.02)
            self.assertNear(own.lift.logged.value, truth - later["reward"].mean(), 0.03)
            self.assertNear(own.lift.best_constant.value, truth - 0.5, 0.03)
            self.assertEqual(own.verdict, "better")

        found, failed = self.failures(run, learned, sample=True)
        self.assertEqual(
            (found.verdict, list(failed)), ("unsupported", ["unseen_rows"])
        )
        self.assertEqual(found.dr, found.sampling.dr)

    def test_an_outcome_stops_training_and_supports_no_estimate(self):
        def logs(seed):
            """A mail costs 0.1 and raises visits from 0.25 to 0.65. A visit pays 1."""
            rng = np.random.default_rng(seed)
            mailed = rng.random(1500) < 0.5
            visit = 1 * (rng.random(1500) < 0.25 + 0.4 * mailed)
            return {
                "age": rng.integers(20, 61, 1500),
                "visit": visit,
                "action": np.where(mailed, "mail", "none"),
                "reward": rng.normal(visit - 0.1 * mailed, 0.1).round(2),
            }

        for propensity in (None, 0.5):
            with self.assertRaisesRegex(utils.SestetError, r"ignore=\['visit'\]"):
                self.trained(logs(0), propensity=propensity)
        later = training.Table(self.write(logs(1)), propensity=0.5)
        found, _ = self.failures(self.trained(logs(0), ignore=["visit"]), later)
        self.assertEqual(found.verdict, "better")
        self.assertBetween(0.55, found.dr.low, found.dr.high)
        # Given the visit, a mail only costs. So this policy earns 0.25, and not 0.45.
        found, _ = self.failures(self.trained(logs(0), known_before=["visit"]), later)
        self.assertNear(found.dr.value, 0.45, 0.04)
        self.assertEqual(found.verdict, "unsupported")
        self.assertRegex(found.reason, "'visit'.* measured after the decision")

    def test_logs_of_a_rule_are_learned_from_but_support_nothing(self):
        def logs(seed):
            risk, noise = np.random.default_rng(seed).normal(size=[2, 1000]).round(2)
            action = np.where(risk > 0, "call", "wait")
            return {"risk": risk, "action": action, "reward": 10 - risk**2 + noise}

        found, failed = self.failures(self.trained(logs(0)), logs(1))
        self.assertEqual([found.verdict, found.sampling.verdict], ["unsupported"] * 2)
        self.assertEqual(found.reason, failed["overlap"])

    def test_drift_names_the_columns_that_changed(self):
        def logs(seed):
            rng = np.random.default_rng(seed + 10)
            return shop(1000, seed) | {
                "flat": [7] * 1000,
                "user_id": rng.integers(3000, size=1000),  # Most are new each time.
                "device": rng.choice(["desk", "phone"], 1000),
                "income": np.where(rng.random(1000) < 0.1, np.nan, rng.random(1000)),
            }

        agent, later = self.trained(logs(0)), logs(1)
        self.assertEqual(self.failures(agent, later)[1], {})
        later |= {"age": 12 * later["age"], "plan": np.char.add(later["plan"], "_2")}
        later["device"][:800], later["income"][:500] = "phone", np.nan
        found, failed = self.failures(agent, later)
        self.assertEqual(list(failed), ["drift"])
        self.assertRegex(
            failed["drift"],
            r"training: 'plan' has labels that are new to the policy in 100% of rows; "
            r"'age' has a mean of 4\d\d.*; 'device' is '\w+' in \d+% of rows.*; "
            r"'income' is missing in 5\d% of rows, and was in \d+%\. ",
        )
        self.assertNotRegex(failed["drift"], "flat|user_id")
        self.assertNotEqual(found.verdict, "unsupported")
        gaps = logs(1) | {"flat": [""] * 3 + [7] * 997}
        self.assertRegex(
            self.failures(agent, gaps)[1]["drift"],
            "training: 'flat' had no missing values, and now has them in 3 of the rows",
        )
        # A column that looks like an outcome only in these logs can be vouched for.
        path = self.write(later | {"income": later["reward"]})
        table = training.Table(path, propensity=False, known_before=["INCOME"])
        leakage = self.failures(agent, table)[0].checks[0]
        self.assertTrue(leakage.passed)
        self.assertIn("Only 'income' looks like an outcome", leakage.message)

    def test_the_report_keeps_names_and_labels_as_text(self):
        column, label = '<img src=x onerror="f()">', '"><script>f()</script>&amp;'

        def logs(seed):
            columns = shop(1500, seed)
            columns[column] = np.where(columns.pop("plan") == "pro", "</b>é", "\x1b[2J")
            action = columns["action"]
            return columns | {"action": np.where(action == "upgrade", label, action)}

        agent, path = self.trained(logs(0)), self.path("reports") / "april.html"
        found, _ = self.failures(agent, logs(1), report=path)
        page = Page(path)
        self.assertFalse(page.tags & {"script", "img", "link", "a"})
        self.assertFalse(page.attributes & {"src", "href", "onerror"})
        lift = f"{found.lift.logged.low:+.3f} to {found.lift.logged.high:+.3f}"
        for text in (column, label, "</b>é", r"\x1b[2J", "Better than the logs", lift):
            self.assertIn(text, page.text)
        # The policy offers those on the "pro" plan little but the upgrade.
        self.assertRegex(page.text, r"</b>é +5?4?\d% of rows +Policy +(9\d|100)% +Logs")
        with self.assertRaisesRegex(utils.SestetError, "ends in .html"):
            experiments.estimate(agent, path, report=self.write(logs(1)))

    def test_fitted_q_evaluation_of_a_policy_with_memory(self):
        # Action 1 climbs a ladder, and each of four steps pays the height before it.
        rng, height = np.random.default_rng(0), utils.Spec([1], tf.float32)
        action = rng.integers(2, size=[2000, 4])
        seen = (np.cumsum(action, 1) - action).ravel()
        columns = {"episode": np.arange(8000) // 4, "x": seen, "action": action.ravel()}
        choice = utils.Spec([], tf.int32, 0, 1, categorical=True)
        agent = agents.BC(height, choice, hidden_sizes=(4,), recurrent=True)
        bias, weights = agent.policy.head.variables
        bias.assign([0.0, np.log(3)])  # Its `sample` climbs on three steps of four.
        weights.assign(0 * weights)
        columns |= {"reward": seen, "propensity": [0.5] * 8000}
        found, failed = self.failures(agent, columns, discount=0.9)
        truth = 0.9 + 2 * 0.9**2 + 3 * 0.9**3
        self.assertNear(found.logged, truth / 2, 0.1)
        for own, value in ((found, truth), (found.sampling, 0.75 * truth)):
            self.assertNear(own.dm.value, value, 0.1)
            self.assertNear(own.dr.value, value, 0.05)
            self.assertBetween(value, own.ips.low, own.ips.high)
            self.assertNear(own.lift.best_constant.value, value - truth, 0.1)
        self.assertEqual((found.verdict, failed), ("better", {}))
        self.assertEqual(found.lift.best_constant.action, 1)
