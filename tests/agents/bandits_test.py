"""What the bandits choose and serve, on logs whose right answers are known."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, utils
from tests.agents import support
from tests.agents.bandit_support import (
    greedy,
    integers,
    label,
    logged,
    normal,
    trained,
)

VECTOR = support.VECTOR
PRICE = utils.Spec([], tf.float32, 10, 50)


class Case(support.AgentsCase):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(0)

    def chances(self, agent, seen):
        """The probability that each action is served at one observation."""
        count = agent.codec.num_choices
        return np.exp(agent.log_prob(np.tile(seen, [count, 1]), {}, np.arange(count)))

    def assert_regret_falls(self, agent_class, action_features):
        options = {"actions": 4, "features": 3, "action_features": action_features}
        env = envs.load("LinearBandit-v0", 8, **options)
        agent = support.make(agent_class, env.action_spec, env.observation_spec)
        lines = support.train(agent, env, 1280, log_every=256)
        self.assertLess(lines[-1]["regret"], 0.08)  # A random player's is about 1.
        total = sum(256 * line["regret"] for line in lines)
        self.assertNear(lines[-1]["total_regret"], total, 0.01)


class ChoiceTest(Case):
    @parameterized.parameters(agents.LinUCB, agents.LinearThompson)
    def test_the_offset_and_the_scale_of_rewards_change_nothing(self, kind):
        """One action is rare, and one was never logged."""
        seen = normal(self.rng, 600, 2)
        action = np.int32(self.rng.choice(3, 600, p=[0.5, 0.48, 0.02]))
        reward = (
            np.round(4 * (seen[:, 0] * action - 3 * (action == 2)) + seen[:, 1]) / 4
        )
        first, second = (
            trained(VECTOR, label(4), seen, action, x, kind)
            for x in (reward, 1e-3 * (reward - 1000))
        )
        self.assertGreater(np.mean(greedy(first, seen) == (seen[:, 0] > 0)), 0.8)
        self.assertAllEqual(greedy(first, seen), greedy(second, seen))
        self.assertAllEqual(first.act(seen, {}, 1)[0], second.act(seen, {}, 1)[0])
        self.assertAllClose(
            *(x.log_prob(seen, {}, action) for x in (first, second)), atol=0.01
        )

    @parameterized.parameters(1, 2)
    def test_an_action_that_was_never_logged_is_never_greedy(self, logged_actions):
        seen = normal(self.rng, 300, 8)
        action = 1 + integers(self.rng, logged_actions, 300)
        slopes = normal(self.rng, 8) + 2 * normal(self.rng, 3, 8)
        reward = np.sum(seen * slopes[action], 1)
        agent = trained(utils.Spec([8]), label(4), seen, action, reward)
        self.assertSameElements(greedy(agent, normal(self.rng, 5000, 8)), action)

    def test_the_units_of_features_change_nothing(self):
        seen, action = normal(self.rng, 300, 2), integers(self.rng, 3, 300)
        reward = seen[:, 0] * action + normal(self.rng, 300)
        values = [
            trained(VECTOR, label(3), x, action, reward).action_values(x, {})
            for x in (seen, np.float32(seen * [1e-4, 50] + [0, 3000]))
        ]
        self.assertAllClose(*values, atol=1e-4)

    def test_with_no_signal_it_takes_the_best_constant_action(self):
        """The features and the stores predict the reward, but not the better action."""
        spec = {"store": label(300), "plan": label(5), "x": utils.Spec([20])}
        seen = {"store": integers(self.rng, 300, 3000), "x": normal(self.rng, 3000, 20)}
        seen["plan"], action = (integers(self.rng, n, 3000) for n in (5, 3))
        reward = (
            2 * normal(self.rng, 300)[seen["store"]] + seen["x"][:, 0] + seen["plan"]
        )
        reward += normal(self.rng, 3000) + 0.15 * (action == 1)
        agent = trained(spec, label(3), seen, action, reward)
        self.assertAllEqual(greedy(agent, seen), np.ones(3000))

    @parameterized.parameters(0.25, 0.4, 1.0)
    def test_it_finds_a_signal_in_features_that_repeat_each_other(self, effect):
        cause, action = normal(self.rng, 1000), integers(self.rng, 3, 1000)
        seen = cause[:, None] + 0.3 * normal(self.rng, 1000, 20)
        reward = cause * (1 + effect * (action - 1)) + normal(self.rng, 1000)
        agent = trained(utils.Spec([20]), label(3), seen, action, reward)
        self.assertAllEqual(greedy(agent, np.outer([-2, 2], np.ones(20))), [0, 2])

    def test_it_corrects_for_how_the_logs_chose(self):
        """Action 1 is worse by 1, and was mostly taken where both pay more."""
        seen = normal(self.rng, 2000, 2)
        action = np.int32(seen[:, 0] + normal(self.rng, 2000) > 0)
        reward = 3 * seen[:, 0] - action + normal(self.rng, 2000)
        values = trained(VECTOR, label(2), seen, action, reward).action_values(seen, {})
        self.assertAllClose(values[:, 0] - values[:, 1], np.ones(2000), atol=0.15)

    @parameterized.parameters(64, 520, 10_000)
    def test_each_value_of_a_label_has_its_own_weights(self, stores):
        store = np.repeat(np.arange(stores, dtype=np.int32), 12)
        action = np.tile(np.int32([0, 1, 2]), 4 * stores)
        best = integers(self.rng, 3, stores)
        agent = trained(label(stores), label(3), store, action, action == best[store])
        self.assertAllEqual(greedy(agent, np.arange(stores)), best)

    def test_a_label_that_repeats_another_does_not_count_twice(self):
        store, action = integers(self.rng, 400, 8000), integers(self.rng, 2, 8000)
        seen, gain = {"city": store // 4, "store": store}, normal(self.rng, 100)
        reward = action * gain[seen["city"]] + 0.3 * normal(self.rng, 8000)
        spec = {"city": label(100), "store": label(400)}
        values = trained(spec, label(2), seen, action, reward).action_values(seen, {})
        self.assertAllClose(values[:, 1] - values[:, 0], gain[seen["city"]], atol=0.3)

    def test_one_model_scores_thousands_of_described_actions(self):
        items, action = normal(self.rng, 40, 3000, 2), integers(self.rng, 3000, 40)
        spec, seen = ({"action_features": x} for x in (utils.Spec([3000, 2]), items))
        scores = items @ np.float32([1, -2])
        agent = trained(spec, label(3000), seen, action, scores[np.arange(40), action])
        self.assertAllClose(agent.action_values(seen, {}), scores, atol=0.02)

    def test_a_large_ridge_shrinks_the_slopes_away(self):
        seen, action = normal(self.rng, 300, 2), integers(self.rng, 2, 300)
        reward = seen[:, 0] * action
        agent = agents.LinUCB(VECTOR, label(2), ridge=1e9)
        # As when a run with the default goes on with this one.
        earlier = trained(VECTOR, label(2), seen, action, reward)
        for variable, value in zip(agent.variables, earlier.variables, strict=True):
            variable.assign(value)
        agent.posterior.apply_settings({"ridge"})
        self.assertAllClose(
            agent.value(seen, {}), np.full(300, reward.mean()), atol=1e-4
        )

    @parameterized.parameters((0.9, [1000]), (0.99, [1000]), (0.99, [300, 650, 49, 1]))
    def test_forgetting_acts_after_each_row(self, forgetting, sizes):
        agent = agents.LinUCB(VECTOR, label(1), forgetting=forgetting)
        reward, seen = np.arange(1000) >= 900, np.zeros([1000, 2], np.float32)
        for rows in np.split(np.arange(1000), np.cumsum(sizes)[:-1]):
            agent.update(logged(seen[rows], np.int32(0 * rows), reward[rows]), {}, 0)
        mean = np.average(reward, weights=forgetting ** np.arange(1000)[::-1])
        self.assertAllClose(agent.value(seen[:1], {}), [mean], atol=1e-4)

    def test_the_order_and_the_batching_of_rows_do_not_matter(self):
        seen, action = normal(self.rng, 900, 2), integers(self.rng, 3, 900)
        reward = seen[:, 0] * action + normal(self.rng, 900)
        at_once = trained(VECTOR, label(3), seen, action, reward)
        agent, order = agents.LinUCB(VECTOR, label(3)), self.rng.permutation(900)
        for rows in np.split(order, [5, 600]):
            agent.update(logged(seen[rows], action[rows], reward[rows]), {}, 0)
        self.assertAllClose(
            *(x.action_values(seen, {}) for x in (agent, at_once)), atol=1e-5
        )

    def test_a_small_batch_counts_at_once(self):
        """An action's first row takes its value most of the way from the others'."""
        seen, action = np.zeros([500, 2], np.float32), integers(self.rng, 2, 500)
        agent = trained(
            VECTOR, label(3), seen, action, action + 0.1 * normal(self.rng, 500)
        )
        self.assertNear(agent.action_values(seen, {})[0, 2], 0.5, 0.05)
        agent.update(logged(seen[:1], np.int32([2]), [2.0]), {}, 0)
        self.assertAllClose(agent.action_values(seen, {})[0], [0, 1, 2], atol=0.1)

    def test_noise_that_a_network_has_memorised_is_no_signal(self):
        seen, action = normal(self.rng, 256, 30), integers(self.rng, 2, 256)
        reward = 100 + normal(self.rng, 256) + 0.3 * action
        agent = agents.NeuralLinear(
            utils.Spec([30]), label(2), memory_size=256, rows_per_step=1
        )
        tf.function(agent.update, autograph=False)(logged(seen, action, reward), {}, 0)
        self.assertLess(agent.loss(0)[0], 0.05)
        self.assertAllEqual(greedy(agent, seen), np.ones(256))

    def test_features_that_would_drift_are_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "NeuralLinear can normalise"):
            support.make(agents.LinUCB, normalize_observations=True)


class ServingTest(Case):
    @parameterized.parameters(
        (agents.LinUCB, 0.0, 0.1),
        (agents.LinUCB, 0.3, 0.3),
        (agents.LinearThompson, 0.0, 0.1),
    )
    def test_it_serves_the_best_action_and_explores_a_little(
        self, kind, epsilon, share
    ):
        """Clicks are rare, and least is known of the worst action."""
        action = np.repeat(np.int32([0, 1, 2]), [16_000, 3000, 1000])
        reward = self.rng.random(20_000) < np.array([0.02, 0.01, 0.001])[action]
        seen = normal(self.rng, 20_000, 2)
        agent = trained(VECTOR, label(3), seen, action, reward, kind, epsilon=epsilon)
        expected = share / 3 + (1 - share) * np.array([1, 0, 0])
        self.assertAllClose(self.chances(agent, [0.0, 0.0]), expected, atol=0.01)
        served = agent.serve(seen, {}, 0, greedy=False)[0]
        self.assertAllClose(np.bincount(served) / 20_000, expected, atol=0.02)

    def test_thompson_sampling_follows_the_posterior(self):
        """The actions have 2,000, 20, 3 and no rows."""
        action = np.repeat(np.int32([0, 1, 2]), [2000, 20, 3])
        seen, reward = (
            np.zeros([2023, 2], np.float32),
            normal(self.rng, 2023) - action / 4,
        )
        agent = trained(VECTOR, label(4), seen, action, reward, agents.LinearThompson)
        features = tf.constant(seen[:1]), None
        means, widths = (
            agent.posterior.scores(features, True),
            agent.posterior.widths(features),
        )
        self.assertNear(widths[0, 0], 2000**-0.5, 1e-3)
        draws = means + widths * normal(self.rng, 100_000, 4)
        expected = np.bincount(np.argmax(draws, 1)) / 100_000
        self.assertAllClose(
            self.chances(agent, [0.0, 0.0]), 0.025 + 0.9 * expected, atol=0.01
        )

    def test_each_of_a_thousand_untried_actions_has_its_chance(self):
        agent = agents.LinearThompson(VECTOR, label(1000))
        self.assertAllClose(self.chances(agent, [1.0, 2.0]), np.full(1000, 1e-3))
        drawn = agent.act(np.ones([1500, 2], np.float32), {}, 0)[0]
        self.assertNear(len(np.unique(drawn)), 1000 * (1 - np.exp(-1.5)), 40)


class ContinuousTest(Case):
    def test_it_finds_the_price_that_suits_each_customer(self):
        seen, price = (
            normal(self.rng, 8000, 2),
            np.float32(self.rng.uniform(10, 50, 8000)),
        )

        def revenue(price):
            return price / (1 + np.exp((price - 30 - 5 * seen[:, 0]) / 5))

        reward = price * (self.rng.random(8000) < revenue(price) / price)
        agent = trained(VECTOR, PRICE, seen, price, reward)
        best = np.max([revenue(x) for x in range(10, 51)], 0).mean()
        self.assertGreater(revenue(greedy(agent, seen)).mean(), 0.98 * best)
        values = agent.action_values(seen, {}, price)
        self.assertLess(np.std(values - revenue(price)), 1.5)

    def test_each_store_gets_its_own_dose(self):
        store, best = integers(self.rng, 100, 6000), self.rng.uniform(20, 40, 100)
        dose = np.float32(self.rng.uniform(10, 50, 6000))
        agent = trained(label(100), PRICE, store, dose, -((dose - best[store]) ** 2))
        self.assertAllClose(greedy(agent, np.arange(100)), best, atol=0.5)

    @parameterized.parameters(
        (agents.LinUCB, PRICE),
        (agents.LinearThompson, utils.Spec([], tf.int32, 10, 209)),
        (agents.LinUCB, utils.Spec([2], tf.float32, [10, -1], [50, 1])),
    )
    def test_log_prob_is_the_density_of_what_it_serves(self, kind, spec):
        def uniform(count):
            high = spec.maximum + spec.dtype.is_integer
            values = self.rng.uniform(spec.minimum, high, [count, *spec.shape])
            return values.astype(spec.dtype.as_numpy_dtype), np.prod(
                high - spec.minimum
            )

        def is_near(action):
            return np.abs(np.reshape(action, [len(action), -1])[:, 0] - 30) < 4

        seen, (action, volume) = np.zeros([4000, 2], np.float32), uniform(4000)
        reward = -np.square(
            (action - [30, 0][: action.ndim]).reshape(4000, -1) / spec.maximum
        )
        agent = trained(VECTOR, spec, seen, action, reward.sum(1), kind)
        self.assertTrue(is_near(greedy(agent, seen[:1])))
        # For draws from a density, the mean of 1 / density is the volume.
        served = agent.serve(seen, {}, 0, greedy=False)[0].numpy()
        inverse = np.exp(-agent.log_prob(seen, {}, served))
        self.assertNear(inverse.mean() / volume, 1, 0.15)
        self.assertNear(
            np.mean(inverse * is_near(served)) / volume, is_near(action).mean(), 0.06
        )
        self.assertLess(inverse.max(), 21 * volume)
        self.assertAllEqual(agent.log_prob(seen[:1], {}, action[:1] + 300), [-np.inf])

    def test_an_action_without_bounds_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "LinUCB needs.*finite bounds"):
            agents.LinUCB(VECTOR, utils.Spec([]))


class RegretTest(Case):
    def test_it_falls_on_a_linear_bandit(self):
        self.assert_regret_falls(agents.LinUCB, action_features=False)

    def test_an_action_that_looks_hopeless_is_tried_again_ever_more_rarely(self):
        for rows, expected in (80, 0), (120, 1):  # Action 1 has 5, then 4, of them.
            action = np.int32(np.arange(rows) < 5 - expected)
            seen = np.zeros([rows, 2], np.float32)
            agent = trained(VECTOR, label(2), seen, action, -action)
            self.assertAllEqual(agent.act(seen[:3], {}, 0)[0], [expected] * 3)
            self.assertAllClose(self.chances(agent, [0.0, 0.0]), [0.95, 0.05])

    def test_the_wheel_pays_as_published(self):
        env = envs.load("WheelBandit-v0", 4)
        seen = tf.constant([[0.1, 0.1], [0.1, 0.1], [0.6, 0.6], [-0.6, 0.6]])
        regret = env.compute_regret(seen, tf.constant([0, 3, 1, 1]), None)
        self.assertAllClose(regret, [0, 0.2, 0, 49])
