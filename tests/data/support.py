"""Tables whose right reading is known."""

import csv
import pathlib
import tempfile
import warnings

import numpy as np
import tensorflow as tf

from sestet import training, utils
from sestet.data.logged.schema import schema_of

OFFERS = ["coupon", "nothing", "upgrade"]
EPISODES = {
    "episode": ["a", "a", "a", "b", "b"],
    "x": [0.5, 1.5, 2.5, 10.5, 11.5],
    "action": [0, 1, 0, 1, 1],
    "reward": [1, 2, 3, 4, 5],
}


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
    return data.contents.store.read(0, data.rows)


def column_of(data, name):
    schema = schema_of(data.action_spec)
    return next(x for x in (*schema.features, schema.action) if x.name == name)


def actions_of(data):
    """Each row's action, as the export would give it."""
    labels, actions = (
        schema_of(data.action_spec).action.labels,
        rows_of(data).steps.action,
    )
    return (actions if labels is None else np.array(labels, object)[actions]).tolist()


def first_numbers_of(data):
    """The first column of numbers, in its own units, with NaN where missing."""
    column = next(x for x in schema_of(data.action_spec).features if x.width)
    seen = np.asarray(rows_of(data).steps.observation["numbers"], np.float64)
    values = seen[:, 0] * column.scale + column.centre
    return np.where(seen[:, 1] > 0, np.nan, values) if column.flagged else values


class TestCase(tf.test.TestCase):
    def path(self, name):
        return pathlib.Path(tempfile.mkdtemp(dir=self.get_temp_dir())) / name

    def write(self, columns, name="logs.csv", **options):
        path = name if isinstance(name, pathlib.Path) else self.path(name)
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, **options)
            writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
        return path

    def text(self, text, name="logs.csv", encoding="utf-8"):
        path = name if isinstance(name, pathlib.Path) else self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    def assert_refused(self, message, source, like=None, **settings):
        with self.assertRaisesRegex(utils.SestetError, message):
            self.load(source, like, **settings)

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
