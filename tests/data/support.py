"""Tables whose right reading is known."""

import csv
import pathlib
import tempfile
import warnings

import numpy as np
import tensorflow as tf

from sestet import training
from sestet.data.logged.logged_data import contents_of

OFFERS = ["coupon", "nothing", "upgrade"]


def payoffs(columns):
    """[N, 3]: each offer's mean reward. Which is best depends on both features."""
    is_pro, age = np.asarray(columns["plan"]) == "pro", np.asarray(columns["age"])
    return np.stack([0.5 - 0.02 * (age - 40), 0.3 + 0 * age, 0.1 + 0.8 * is_pro], 1)


def customers(rng, count):
    return {
        "plan": rng.choice(["free", "pro"], count),
        "age": rng.integers(20, 61, count),
    }


def shop(count=600, seed=0, chances=(0.5, 0.3, 0.2)):
    """Columns of one-step decisions, logged by a policy that ignores the features."""
    rng = np.random.default_rng(seed)
    columns, picks = customers(rng, count), rng.choice(3, count, p=chances)
    reward = payoffs(columns)[np.arange(count), picks] + rng.normal(0, 0.2, count)
    return columns | {
        "action": np.array(OFFERS)[picks],
        "reward": reward.round(4),
        "propensity": np.array(chances)[picks],
    }


def rows_of(data):
    return contents_of(data).store.read(0, data.rows)


class TestCase(tf.test.TestCase):
    def path(self, name):
        return pathlib.Path(tempfile.mkdtemp(dir=self.get_temp_dir())) / name

    def write(self, columns, name="logs.csv", **options):
        path = name if isinstance(name, pathlib.Path) else self.path(name)
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, **options)
            writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
        return path

    def load(self, source, like=None, **settings):
        """Fails on any warning."""
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            return training.load_data(training.Table(source, **settings), like)

    def assert_same_rows(self, first, second):
        for a, b in zip(
            *(tf.nest.flatten(rows_of(x)) for x in (first, second)), strict=True
        ):
            np.testing.assert_array_equal(a, b)
