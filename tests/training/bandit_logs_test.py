"""Bandits on tables: going on day by day, and judging a learned price."""

import numpy as np
from absl.testing import parameterized

from sestet import agents, experiments, training
from sestet.data.logged.schema import schema_of
from sestet.training.runs import carrying
from sestet.utils import nests
from sestet.utils.variables import checkpoint_names
from tests.data import support


def day(seed, count, stores, offers):
    """`offers` are labels, or the range of a price. Each store prefers its own."""
    rng = np.random.default_rng(seed)
    store = rng.permutation(count) % len(stores)
    age, plan = rng.normal(40 + 10 * seed, 5, count), rng.integers(2 + seed, size=count)
    if isinstance(offers[0], str):
        action = rng.choice(offers, count)
        size = np.array([ord(x) - ord("a") for x in action])
    else:
        size = action = rng.uniform(*offers, count).round(3)
    mean = size * (np.array(stores)[store] % 3 - age / 40 + plan) - size**2 / 4
    return {
        "store_id": np.array(stores)[store],
        "plan": np.array(["pro", "team", "basic"])[plan],
        "age": age.round(1),
        "action": action,
        "reward": (100 + mean + rng.normal(0, 0.3, count)).round(3),
    }


def joined(*days):
    return {name: np.concatenate([x[name] for x in days]) for name in days[0]}


def learn(agent, data):
    agent.update(nests.index(support.rows_of(data).steps, None), {}, 0)
    return agent


def values(agent, data):
    """The reward that it expects of each row's logged action."""
    steps = support.rows_of(data).steps
    return agent.action_values(steps.observation, {}, steps.action)


def last_layer(agent, data):
    features = agent.trunk(support.rows_of(data).steps.observation, {})[0]
    return agent.regressors(features)[0]


class DailyTest(support.TestCase, parameterized.TestCase):
    def go_on(self, kind, first, both, **settings):
        """An agent that has learned `first`, and its copy for the schema of `both`."""
        earlier, later = (
            kind(x.observation_spec, x.action_spec, **settings) for x in (first, both)
        )
        stored = checkpoint_names.weights(learn(earlier, first))
        weights = checkpoint_names.weights(later)
        moved = carrying.carried(
            later,
            weights,
            {name: x.numpy() for name, x in stored.items()},
            *(schema_of(x.action_spec) for x in (first, both)),
        )
        for name, variable in weights.items():
            variable.assign(np.asarray(moved[name], variable.dtype.as_numpy_dtype))
        return earlier, later

    @parameterized.named_parameters(
        ("stores_outgrow_one_hot_codes", 40, ("b", "d"), ("a", "b", "c")),
        ("prices_leave_their_range", 100, (1, 3), (0.5, 5)),
    )
    def test_two_days_equal_both_at_once(self, stores, before, after):
        monday = day(0, 600, range(100, 100 + 2 * stores, 2), before)
        tuesday = day(1, 600, range(70, 130), after)
        first, both = map(self.load, map(self.write, (monday, joined(monday, tuesday))))
        daily = self.go_on(agents.LinUCB, first, both)[1]
        learn(daily, self.load(self.write(tuesday), both))
        at_once = learn(agents.LinUCB(both.observation_spec, both.action_spec), both)
        self.assertAllClose(values(daily, both), values(at_once, both), 0, 2e-3)
        errors = values(daily, both) - support.rows_of(both).steps.reward
        self.assertLess(np.std(errors), 0.4)

    def test_a_small_day_counts_in_full(self):
        """It is under 3% of the rows, and brings a new store and a new action."""
        monday = day(0, 1000, range(100), ("b", "c"))
        tuesday = day(0, 20, [500], ("a", "b", "c"))
        first, both = map(self.load, map(self.write, (monday, joined(monday, tuesday))))
        daily = self.go_on(agents.LinUCB, first, both)[1]
        second = self.load(self.write(tuesday), both)
        training.Trainer(daily, second, progress=False, eager=True).run(1)
        at_once = learn(agents.LinUCB(both.observation_spec, both.action_spec), both)
        self.assertAllClose(values(daily, second), values(at_once, second), 0, 2e-3)

    def test_neural_linear_remembers_its_rows_under_the_new_schema(self):
        monday = day(0, 64, range(4, 8), ("b", "d"))
        tuesday = day(1, 64, range(6), ("a", "b", "c"))
        path = self.write(monday)
        first, both = self.load(path), self.load(self.write(joined(monday, tuesday)))
        settings = {"hidden_sizes": (8, 4), "memory_size": 64, "rows_per_step": 32}
        earlier, later = self.go_on(agents.NeuralLinear, first, both, **settings)
        again = self.load(path, both)
        steps = support.rows_of(again).steps
        self.assertAllClose(
            later.memory.everything()[0],
            (steps.observation, steps.action, steps.reward),
            atol=1e-5,
        )
        self.assertAllClose(
            last_layer(later, again), last_layer(earlier, first), atol=1e-5
        )
        # The actions "b" and "d" were the only two, and are now 1 and 3 of four.
        gram = later.posterior.sums.gram.numpy()
        self.assertAllClose(gram[[1, 3]], earlier.posterior.sums.gram)
        self.assertFalse(gram[[0, 2]].any())


class PriceTest(support.TestCase):
    def test_the_estimates_cover_what_a_learned_price_earns(self):
        def revenue(price, income):
            return price * (60 + 10 * income - price) / 100

        def logs(seed):
            rng = np.random.default_rng(seed)
            income, price = rng.normal(size=4000), rng.uniform(10, 50, 4000)
            reward = revenue(price, income) + rng.normal(size=4000)
            columns = {"income": income, "action": price, "reward": reward}
            return self.write(columns | {"propensity": np.full(4000, 1 / 40)}), income

        data, (path, income) = self.load(logs(0)[0]), logs(1)
        agent = learn(agents.LinUCB(data.observation_spec, data.action_spec), data)
        test = self.load(path, data)
        found, seen = experiments.estimate(agent, test), support.rows_of(test).steps
        self.assertEqual(found.verdict, "better")
        for estimates, greedy in (found, True), (found.sampling, False):
            price = agent.serve(seen.observation, {}, 0, greedy)[0].numpy()
            earned = revenue(price, income).mean()
            self.assertGreater(earned, 0.97 * revenue(30 + 5 * income, income).mean())
            self.assertBetween(earned, estimates.dr.low, estimates.dr.high)
            self.assertLess(estimates.dr.high - estimates.dr.low, 0.5)
