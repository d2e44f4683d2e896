"""The linear posterior against NumPy, and the regret of each bandit."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, utils
from tests.agents import support


def logged(seen, action, reward):
    ends = np.ones(len(reward), bool)
    rows = utils.Transition(seen, action, np.float32(reward), ends, ~ends, seen)
    return utils.nests.index(rows, None)


def ridge(x, y, precision=1.0):
    """The weights and the covariance."""
    covariance = np.linalg.inv(x.T @ x + precision * np.eye(x.shape[1]))
    return covariance @ x.T @ y, covariance


def with_one(x):
    return np.concatenate([x, np.ones([*x.shape[:-1], 1])], -1)


class PosteriorTest(support.TestCase):
    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(0)
        self.seen = np.float32(rng.normal(size=[500, 2]))
        self.action = np.int32(rng.choice(3, 500, p=[0.9, 0.09, 0.01]))
        self.reward = self.seen[:, 0] * (self.action - 1) + rng.normal(size=500)
        self.rows = logged(self.seen, self.action, self.reward)

    def expected(self, seen):
        """Each action's mean and width, [N, 3]."""
        x, means, widths = with_one(seen), [], []
        for own in (self.action == a for a in range(3)):
            weights, covariance = ridge(with_one(self.seen[own]), self.reward[own], 2.0)
            means.append(x @ weights)
            widths.append(np.sqrt(np.sum(x @ covariance * x, 1)))
        return np.transpose(means), np.transpose(widths)

    @parameterized.parameters(500, 50, 2)
    def test_any_order_and_batching_gives_the_ridge_regression(self, size):
        agent = support.make(agents.LinUCB, alpha=1.5, ridge=2.0)
        update = tf.function(agent.update, autograph=False)
        for picks in np.random.default_rng(size).permutation(500).reshape(-1, size):
            update(utils.nests.index(self.rows, np.s_[:, picks]), {}, tf.constant(0))
        means, widths = self.expected(self.seen)
        self.assertAllClose(agent.value(self.seen, {}), means.max(1), atol=1e-5)
        self.assertAllEqual(agent.serve(self.seen, {}, 0)[0], means.argmax(1))
        bold = (means + 1.5 * widths).argmax(1)
        self.assertAllEqual(agent.act(self.seen, {}, 0)[0], bold)
        self.assertNotAllEqual(bold, means.argmax(1))

    def test_thompson_draws_from_that_posterior(self):
        agent = support.make(agents.LinearThompson, alpha=2.0, ridge=2.0)
        agent.update(self.rows, {}, 0)
        means, widths = self.expected(np.zeros([1, 2]))
        draws = means + 2.0 * widths * np.random.default_rng(0).normal(size=[50_000, 3])
        chances = np.exp(agent.log_prob(np.zeros([3, 2]), {}, [0, 1, 2]))
        self.assertAllClose(chances, np.bincount(draws.argmax(1)) / 50_000, atol=0.06)

    def test_forgetting_follows_a_change(self):
        seen, action = np.zeros([100, 2], np.float32), np.zeros(100, np.int32)
        agent = support.make(agents.LinUCB, forgetting=0.99, ridge=1e-6)
        for reward in (1.0, 3.0):
            agent.update(logged(seen, action, np.full(100, reward)), {}, 0)
        old = 0.99**100
        self.assertAllClose(agent.value(seen[:1], {}), [(old + 3) / (old + 1)])

    def test_one_model_scores_thousands_of_described_actions(self):
        rng = np.random.default_rng(0)
        items = np.float32(rng.normal(size=[40, 3000, 2]))
        spec = {"action_features": utils.Spec([3000, 2])}
        agent = agents.LinUCB(spec, utils.Spec([], tf.int32, 0, 2999, categorical=True))
        action = np.int32(rng.integers(3000, size=40))
        taken = items[np.arange(40), action]
        seen, reward = {"action_features": items}, taken @ [1.0, -2.0]
        agent.update(logged(seen, action, reward), {}, 0)
        scores = with_one(items) @ ridge(with_one(taken), reward)[0]
        self.assertAllEqual(agent.serve(seen, {}, 0)[0], scores.argmax(1))

    def test_features_that_would_drift_are_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "NeuralLinear can normalise"):
            support.make(agents.LinUCB, normalize_observations=True)


class RegretTest(support.TestCase):
    @parameterized.product(agent_class=support.BANDITS, action_features=(False, True))
    def test_it_falls_on_a_linear_bandit(self, agent_class, action_features):
        options = {"actions": 4, "features": 3, "action_features": action_features}
        env = envs.load("LinearBandit-v0", 4, **options)
        agent = support.make(agent_class, env.action_spec, env.observation_spec)
        lines = support.train(agent, env, 2560, log_every=256)
        self.assertLess(lines[-1]["regret"], 0.08)  # A random player's is about 1.
        total = sum(256 * line["regret"] for line in lines)
        self.assertNear(lines[-1]["total_regret"], total, 0.01)

    def test_the_wheel_pays_as_published(self):
        env = envs.load("WheelBandit-v0", 4)
        seen = tf.constant([[0.1, 0.1], [0.1, 0.1], [0.6, 0.6], [-0.6, 0.6]])
        regret = env.compute_regret(seen, tf.constant([0, 3, 1, 1]), None)
        self.assertAllClose(regret, [0, 0.2, 0, 49])
