"""Random one-step tasks whose true values are known, judged in NumPy alone.

The tests and `benchmarks/verdicts.py` share them.
"""

import numpy as np
import tensorflow as tf

from sestet import utils
from sestet.data.logged import balance, leakage
from sestet.data.logged.arrays import Actions, ActionSpace, Feature, Logs
from sestet.experiments.off_policy_evaluation import checks, replaying, verdicts
from sestet.experiments.off_policy_evaluation.regression import FOLDS
from sestet.experiments.off_policy_evaluation.replaying import GREEDY, Replayed
from sestet.experiments.off_policy_evaluation.scoring import Scorer

LEAKS = ("step to the reward", "noisy reward", "noisy action")


def discrete(choice):
    return Actions(np.asarray(choice), np.zeros([len(choice), 0]))


def numbers(count):
    return [Feature(f"x{i}") for i in range(count)]


def choices(count):
    return ActionSpace(utils.Spec([], tf.int32, 0, count - 1, categorical=True))


def draw(rng, chances):
    return (rng.random([len(chances), 1]) > chances.cumsum(1)[:, :-1]).sum(1)


def folds(size, seed=0):
    return np.random.default_rng(seed).permutation(size) % FOLDS


def judge(features, space, logs, action, seed=0):
    """The estimates for the policy that takes `action` at each row."""
    size = len(logs.reward)
    policies = {GREEDY: replaying.deterministic(action)}
    rows = Replayed((), logs, np.zeros(size, int), folds(size, seed), policies)
    unknown = np.isnan(logs.propensity).any()
    scorer = Scorer([rows], features, space, 1.0, seed, None, unknown)
    leaks = [checks.leakage(leakage.find(features, logs, True), ())]
    too_small = balance.has_small_propensities(logs)
    return verdicts.judge(scorer(rows), scorer, leaks, too_small, 1.0, seed)[GREEDY]


class Task:
    """Customers with a label and some numbers, a logging policy, and rewards.

    The seed decides the sizes, the kind of reward and all weights. The logging policy
    and the reward depend on the same curved function of the features, so the logs are
    confounded. Every action has at least a fifth of its uniform chance.

    Args:
        seed: Decides everything.
        effect: How much the action matters, where the features matter by 1.
    """

    def __init__(self, seed, effect=0.5):
        self.rng = rng = np.random.default_rng(seed)
        self.rows, self.actions = rng.choice([2000, 5000]), rng.choice([2, 3, 5])
        self.kind = rng.choice(["number", "click", "spend"])
        self.features = [Feature("label", None, "abcd"), *numbers(rng.integers(3, 12))]
        self._effect, width = effect, len(self.features) + 3
        self._risk = rng.normal(size=width) / np.sqrt(width)
        self._logging = np.linspace(-1, 1, self.actions) * rng.uniform(0.3, 1.5)
        self._levels = rng.permutation(np.linspace(-1, 1, self.actions))
        self._slopes, self._policy = rng.normal(size=[2, width, self.actions])
        self._slopes /= np.sqrt(width)

    def customers(self, count):
        x = self.rng.normal(size=[count, len(self.features)])
        x[:, 0], x[:, 1] = self.rng.integers(4, size=count), np.exp(x[:, 1] / 2)
        return x

    def _terms(self, x):
        curves = [x[:, 0] == 1, x[:, 1] - 1, np.abs(x[:, 2]) - 0.8, x[:, 2] * x[:, 3]]
        return np.column_stack([*curves, np.sin(2 * x[:, 3]), x[:, 2:]])

    def _scores(self, x):
        terms = self._terms(x)
        own = self._effect * (self._levels + terms @ self._slopes)
        return (terms @ self._risk)[:, None] + own

    def means(self, x):
        """[N, actions]: the mean rewards."""
        if self.kind == "number":
            return self._scores(x)
        offset, size = (1, 1) if self.kind == "click" else (3, 50)
        return size / (1 + np.exp(offset - self._scores(x)))

    def policy(self, x):
        """A fixed policy, which has nothing to do with the rewards."""
        return np.argmax(self._terms(x) @ self._policy, 1)

    def true_value(self, count=100_000):
        x = self.customers(count)
        return self.means(x)[np.arange(count), self.policy(x)].mean()

    def logs(self, propensities=True):
        rng, x, rows = self.rng, self.customers(self.rows), np.arange(self.rows)
        chances = np.exp(np.outer(self._terms(x) @ self._risk, self._logging))
        chances = 0.8 * chances / chances.sum(1, keepdims=True) + 0.2 / self.actions
        choice = draw(rng, chances)
        mean = self.means(x)[rows, choice]
        reward = mean + rng.normal(size=self.rows)
        if self.kind == "click":
            reward = 1.0 * (rng.random(self.rows) < mean)
        elif self.kind == "spend":
            reward = (rng.random(self.rows) < mean / 50) * rng.exponential(
                50, self.rows
            )
        propensity = chances[rows, choice] if propensities else np.nan * reward
        return Logs(x, discrete(choice), reward, propensity)

    def with_leak(self, logs, kind):
        """The features and the logs, with a last column of one of the `LEAKS`."""
        rng, reward, choice = self.rng, logs.reward, logs.action.choice
        if kind == "step to the reward":
            # A visit: some actions bring more, and there is no reward without one.
            column = rng.random(self.rows) < 0.4 + 0.15 * self._levels[choice]
            reward = reward * column
        elif kind == "noisy reward":
            column = reward * rng.uniform(0.9, 1.1, self.rows)
        else:
            column = (choice == 0) + rng.normal(0, 1, self.rows)
        values = np.column_stack([logs.values, column])
        leaked = logs._replace(values=values, reward=reward)
        return [*self.features, Feature("leak")], leaked

    def judge(self, logs):
        action = discrete(self.policy(logs.values))
        return judge(self.features, choices(self.actions), logs, action)
