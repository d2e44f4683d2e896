"""Going on from yesterday's run with today's table."""

import json
import shutil

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, networks, training, utils
from sestet.data.logged import logged_data, schema_changes
from sestet.data.logged.schema import schema_of
from sestet.training.logged import history
from sestet.training.runs import carrying
from sestet.utils.variables import checkpoint_names
from tests.data import support
from tests.data.support import column_of, rows_of
from tests.releases import uses


def day(seed, plans=("free", "pro"), offers=("b", "d"), stores=3, count=60, gaps=False):
    rng = np.random.default_rng(seed)
    age = rng.normal(40 + 10 * seed, 5 + 3 * seed, count).round(1)
    return {
        "plan": rng.choice(plans, count),
        "age": np.where(gaps & (np.arange(count) % 7 == 6), np.nan, age),
        "store_id": 2 * (np.arange(count) % stores),
        "action": rng.choice(offers, count),
        "reward": rng.normal(size=count).round(3),
    }


def joined(*days):
    return {name: np.concatenate([x[name] for x in days]) for name in days[0]}


def build(agent_class, data, **settings):
    return agent_class(data.observation_spec, data.action_spec, **settings)


def train(agent, data, run_dir=None, **options):
    training.Trainer(agent, data, run_dir, progress=False, eager=True, **options).run(1)


MONDAY = day(0) | {"plan": ["once", *day(0)["plan"][1:]]}
TUESDAY = day(1, ("once", "PRO", "basic"), ("a", "d"), stores=5, gaps=True)


def cloner(data, **settings):
    return build(agents.BC, data, hidden_sizes=(4,), **settings)


class ChainTest(support.TestCase):
    def test_a_schema_grows_day_by_day_and_no_rows_count_twice(self):
        first, second = self.path("first"), self.path("second")
        monday = self.load(self.write(MONDAY, "monday.csv"))
        train(agent := cloner(monday), monday, first, held_out=0)
        self.assert_labels_are_matched_by_name(agent, first)

        kept = training.load_data(path := self.write(TUESDAY), like=first)
        self.assertEqual(column_of(kept, "age").centre, column_of(monday, "age").centre)
        fixed = self.load(path, first, grow=False)
        self.assertEqual(schema_of(fixed.action_spec), schema_of(monday.action_spec))
        tuesday = training.load_data(path, like=first, rescale=True)
        labels = column_of(tuesday, "plan").labels
        self.assertEqual(labels, ["basic", "free", "once", "pro"])
        both = self.load(self.write(joined(MONDAY, TUESDAY)))
        self.assertEqual(schema_of(tuesday.action_spec), schema_of(both.action_spec))
        training.warm_start(daily := cloner(tuesday), first)
        train(daily, tuesday, second, held_out=0)

        same = training.load_data(path, like=second, rescale=True)
        train(resumed := cloner(same), same, second, held_out=0)
        self.assertAllEqual(outputs(resumed, same), outputs(daily, tuesday))
        record = json.loads((second / "data.json").read_text())
        self.assertEqual(record["schema"]["action"]["labels"], ["a", "b", "d"])
        names = [x["name"] for x in history.learned_from(second)]
        self.assertEqual(names, [monday.name, tuesday.name])

        shuffled = {name: np.asarray(x)[:10:-1] for name, x in MONDAY.items()}
        again = training.load_data(self.write(joined(shuffled, day(2))), like=second)
        training.warm_start(agent := cloner(again), second)
        with self.assertRaisesRegex(utils.SestetError, "about 4. rows of .*monday.csv"):
            train(agent, again)
        train(agent, again, held_out=0, allow_repeated_rows=True)
        with self.assertRaisesRegex(utils.SestetError, "labels or scales differ"):
            training.restore(cloner(kept), second)

    def assert_labels_are_matched_by_name(self, agent, run):
        other = self.load(self.write(MONDAY | {"plan": ["pro", "team", "zoo"] * 20}))
        training.warm_start(later := cloner(other, seed=1), run)
        pros = self.write(MONDAY | {"plan": ["pro"] * 60})
        self.assertAllClose(*(outputs(x, self.load(pros, x)) for x in (agent, later)))

    def test_a_bandit_takes_a_table_once(self):
        data = self.load(self.write(MONDAY, "monday.csv"))
        train(agent := build(agents.LinUCB, data), data)
        with self.assertRaisesRegex(utils.SestetError, "60 rows of .*monday.csv"):
            train(agent, data)

    def test_small_partitions_may_be_equal_on_two_days(self):
        found = []
        for seed in (0, 1):
            root = self.path("day")
            for shop, columns in enumerate((day(seed), day(2, count=2))):
                (root / f"shop={shop}").mkdir(parents=True)
                self.write(columns, root / f"shop={shop}" / "0.csv")
            found.append(self.load(root).contents)
        entries = [history.entry_for(found[0], None)]
        self.assertIsNone(history.reused(entries, found[1]))
        self.assertIn("about 62 rows", history.reused(entries, found[0]))


class StoredRunTest(support.TestCase):
    def test_a_run_with_no_fingerprint_is_resumed_on_its_files_as_it_read_them(self):
        stored = uses.folder_of("0.2.0/table_IQL") / "run"
        run, folder = shutil.copytree(stored, self.path("run")), self.path("parts")
        header = "plan,store_id,age,action,reward,episode,step\n"
        paths = [
            self.text(f"{header}new,3,20,coupon,{n},0,{n}\n", folder / f"part-{n}.csv")
            for n in (10, 9)
        ]
        record = json.loads((run / "run.json").read_text())
        record["data_marks"] = ["2 rows, checksum 0", *map(logged_data.mark_of, paths)]
        (run / "run.json").write_text(json.dumps(record))
        data = self.load(folder, run)
        self.assertAllEqual(rows_of(data).steps.reward, [10, 9])
        self.assertNotIn("new", column_of(data, "plan").labels)
        self.assertEqual(history.identity(data.contents, run), "2 rows, checksum 0")

        self.text(f"{header}new,3,21,coupon,9,0,9\n", paths[1])
        other = (data := self.load(folder, run)).contents
        self.assertAllEqual(rows_of(data).steps.reward, [9, 10])
        self.assertIn("new", column_of(data, "plan").labels)
        self.assertEqual(history.identity(other, run), other.marks[0])


def outputs(agent, data):
    """What an agent makes of each row's logged action."""
    steps = rows_of(data).steps
    features = agent.trunk(steps.observation, agent.initial_state(data.rows))[0]
    if not isinstance(agent, agents.BC):
        code = agent.codec.encode(steps.action)
        values = agent.q_values(features, agent.codec.vector(code))
        return tf.gather(values, agent.codec.choice(code), batch_dims=1)
    return agent.log_prob(steps.observation, {}, steps.action)


class CarryingTest(support.TestCase, parameterized.TestCase):
    def test_the_map_of_numbers_is_exact(self):
        columns = day(0, gaps=True) | {"kg": np.arange(60) % 9 + 0.5}
        later = dict(
            reversed((day(1, gaps=True) | {"kg": [np.nan, 3.5, 50] * 20}).items())
        )
        old, new = self.load(path := self.write(columns)), self.load(self.write(later))
        change = schema_changes.between(*(schema_of(x.action_spec) for x in (old, new)))
        before, after = (
            rows_of(x).steps.observation["numbers"] for x in (old, self.load(path, new))
        )
        self.assertAllClose(
            np.c_[before, np.ones(60)] @ change.numbers, after, atol=1e-5
        )

    def carry(self, agent_class, old, new, **settings):
        """Asserts that the rows of `old` look the same to an agent for `new`."""
        path, rng = self.write(old), np.random.default_rng(0)
        both = [self.load(path), self.load(self.write(new))]
        agent, later = (
            build(
                agent_class,
                x,
                **{"hidden_sizes": (6,)}
                | {k: v() if callable(v) else v for k, v in settings.items()},
            )
            for x in both
        )
        for variable in agent.trainable_variables:
            variable.assign(rng.normal(0, 0.5, variable.shape))
        agent.trunk.update(rows_of(both[0]).steps.observation)
        stored = {k: x.numpy() for k, x in checkpoint_names.weights(agent).items()}
        weights, schemas = (
            checkpoint_names.weights(later),
            (schema_of(x.action_spec) for x in both),
        )
        moved = carrying.carried(later, weights, stored, *schemas)
        self.assertCountEqual(moved, weights)
        for name, variable in weights.items():
            variable.assign(np.asarray(moved[name], variable.dtype.as_numpy_dtype))
        self.assertAllClose(
            outputs(agent, both[0]), outputs(later, self.load(path, later)), 1e-4, 1e-4
        )

    @parameterized.parameters(
        (agents.DQN, {"dueling": True}),
        (agents.C51, {"dueling": True, "num_atoms": 3}),
        (agents.IQL, {"normalize_observations": False}),
        (agents.CQL, {"critic": lambda: networks.MLP([5])}),
        (agents.DQN, {"recurrent": True}),
    )
    def test_new_labels_actions_and_scales(self, agent_class, settings):
        self.carry(agent_class, MONDAY, joined(MONDAY, TUESDAY), **settings)

    def test_continuous_actions(self):
        prices = {"action": np.linspace(1.5, 9, 60)}
        days = MONDAY | prices, TUESDAY | prices
        self.carry(agents.CrossQ, days[0], joined(*days))

    @parameterized.parameters((500, 520), (520, 540))
    def test_embeddings(self, before, after):
        old, new = (day(0, stores=x, count=1100) for x in (before, after))
        self.carry(
            agents.DQN, old, new | {"store_id": new["store_id"] - 2 * (after - before)}
        )

    def test_a_slate(self):
        def slates(columns):
            offers = columns.pop("action")
            return columns | {"action_0": offers, "action_1": offers[::-1]}

        self.carry(agents.DQN, slates(dict(MONDAY)), slates(joined(MONDAY, TUESDAY)))
