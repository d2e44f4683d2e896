"""The labels and numbers in a table's cells, however they are spelled."""

import json
import re

import numpy as np
import pyarrow as pa
import tensorflow as tf
from absl.testing import parameterized

from sestet import training
from sestet.data.logged import fingerprints
from tests.data import support
from tests.data.support import actions_of, column_of, first_numbers_of, rows_of, shop

NAN = float("nan")


class Case(support.TestCase, parameterized.TestCase):
    def table(self, delimiter=",", **columns):
        size = len(next(iter(columns.values())))
        usual = {"action": ["a"] * size, "reward": [0] * size}
        return self.write(usual | columns, delimiter=delimiter)

    def lines(self, **columns):
        rows = (
            dict(zip(columns, x, strict=True))
            for x in zip(*columns.values(), strict=True)
        )
        lines = (json.dumps({"action": "a", "reward": 0} | x) for x in rows)
        return self.text("\n".join(lines), "logs.jsonl")


class NumbersTest(Case):
    @parameterized.parameters(
        (["1,200.5", "950", "12,34,567"], [1200.5, 950, 1234567]),
        (["1.200,5", "950", "0,25"], [1200.5, 950, 0.25]),
        (["1 200", "1\xa0300", "1'400"], [1200, 1300, 1400]),
        (["$1,200.00", "-$5", "($7.50)", "0"], [1200, -5, -7.5, 0]),
        (["12,5 €", "\u22123 €"], [12.5, -3]),
        (["50%", "12.5 %", "0"], [0.5, 0.125, 0]),
        (["12 kg", "1e2 kg"], [12, 100]),
        (["1.200", "950"], [1.2, 950]),
        (["unknown", "21", "22", "N/A"], [NAN, 21, 22, NAN]),
    )
    def test_spellings(self, texts, expected):
        self.assertAllClose(
            first_numbers_of(self.load(self.table(x=texts))),
            expected,
            atol=1e-6 * np.nanmax(expected),
        )

    @parameterized.parameters((",", "1,200", ".", ","), (";", "1.200", ",", "."))
    def test_two_readings_are_named_unless_the_table_settles_it(
        self, delimiter, text, mark, other
    ):
        path = self.table(delimiter, reward=["950", text])
        self.assert_refused(
            r"row 2: .* is (1200|1.2) with .* (1.2|1200) with.*Table.decimal", path
        )
        self.assertAllClose(
            rows_of(self.load(path, decimal=mark)).steps.reward[1], 1200
        )
        self.assertAllClose(
            rows_of(self.load(path, decimal=other)).steps.reward[1], 1.2
        )
        path = self.table(delimiter, reward=["950", text], x=["1", f"0{mark}25"])
        self.assertAllEqual(rows_of(self.load(path)).steps.reward, [950, 1200])

    def test_a_word_among_numbers_is_a_question(self):
        path = self.table(x=["1", "2", "3", "refused"])
        self.assert_refused("'x', row 4: 'refused'.*Table.missing.*Table.labels", path)
        data = self.load(path, missing=["Refused"])
        self.assertAllClose(first_numbers_of(data), [1, 2, 3, NAN])
        self.assertLen(column_of(self.load(path, labels=["x"]), "x").labels, 4)
        self.assert_refused("row 4: '€4'", self.table(x=["$1", "$2", "$3", "€4"]))

    def test_a_number_may_stand_for_a_missing_one(self):
        columns = {"x": [1, -999, 3, np.inf], "action": ["a"] * 4}
        for source in (self.write(columns), pa.table(columns)):
            data = self.load(source, missing=["-999", "inf"])
            self.assertAllClose(first_numbers_of(data), [1, NAN, 3, NAN])

    def test_numbers_in_json_strings_and_lists(self):
        self.assertAllClose(
            first_numbers_of(self.load(self.lines(x=["20", "30"]))), [20, 30]
        )
        seen = rows_of(
            self.load(self.lines(x=[[50_000, 0], [50_200, 1]]))
        ).steps.observation
        self.assertAllClose(seen["numbers"], [[-1, -1], [1, 1]])

    def test_yes_and_no_as_rewards(self):
        data = self.load(self.table(reward=["yes", "No", "TRUE", "0"]))
        self.assertAllEqual(rows_of(data).steps.reward, [1, 0, 1, 0])
        self.assert_refused("row 2: 'no'", self.table(reward=["2.5", "no"]))

    @parameterized.parameters(
        "9 Jan 2024",
        "January 9th, 2024",
        "09-Jan-24",
        "09.01.2024",
        "1/9/24 3:05 PM",
        "20240109",
        "Tue, 09 Jan 2024 10:00:00 GMT",
    )
    def test_dates_are_no_features(self, text):
        with self.assertWarnsRegex(UserWarning, "'joined' .it is a time"):
            data = training.load_data(self.table(joined=[text] * 2, x=[1, 5]))
        self.assertEqual(list(data.observation_spec), ["numbers"])


class LabelsTest(Case):
    @parameterized.parameters(
        (["1_11", "11_1"],),
        (["none", "5", "10"],),
        (["1.1", "1.10"] * 20,),
        (["007", "7"],),
        (["10%", "20%"] * 20,),
        (["NA", "null", "EU"],),
        (["1e3", "5"] * 2,),
    )
    def test_actions_are_the_tables_own(self, labels):
        self.assertEqual(actions_of(self.load(self.table(action=labels))), labels)

    @parameterized.parameters(
        (["09:00", "10:30"],),
        (["6F9619FF-8B86-D011-B42D-00C04FC964FF"],),
        (["1", "2"],),
        ([1, 2],),
        ([True, False],),
    )
    def test_so_are_those_in_json(self, labels):
        self.assertEqual(
            repr(actions_of(self.load(self.lines(action=labels)))), repr(labels)
        )

    def test_spellings_of_one_label(self):
        texts = [
            "Café Pro",
            "Café Pro",
            " café  pro ",
            "CAFÉ\xa0PRO",
            "Cafe\u0301 Pro",
            "Café Pro.",
        ]
        data = self.load(self.table(plan=[*texts, "free"], action=[*texts, "free"]))
        self.assertEqual(actions_of(data), ["Café Pro"] * 6 + ["free"])
        self.assertAllEqual(
            rows_of(data).steps.observation["labels"]["plan"], [1] * 6 + [2]
        )

    def test_case_matters_in_ids(self):
        path = self.table(item_id=["aB", "Ab", " aB"], video=["aB", "Ab", "aB"])
        self.assertEqual(column_of(self.load(path), "item_id").labels, ["Ab", "aB"])
        self.assertEqual(column_of(self.load(path), "video").labels, ["aB"])
        self.assertLen(column_of(self.load(path, ids=["video"]), "video").labels, 2)

    def test_the_pattern_for_onnx_is_the_same_rule(self):
        rng = np.random.default_rng(0)
        letters = list("aAéÉ.*( \xa0\t")
        texts = ["".join(rng.choice(letters, rng.integers(4))) for _ in range(300)]
        data = self.load(self.table(x=texts[:60], x_id=texts[:60]))
        for column in (column_of(data, "x"), column_of(data, "x_id")):
            places = column.find(tf.constant(texts)).numpy()
            self.assertTrue(0.2 < (places >= 0).mean() < 1)
            for place in range(len(column.labels)):
                own = [x for x, i in column.spellings.items() if i == place]
                found = tf.strings.regex_full_match(texts, column.pattern(own))
                self.assertAllEqual(found, places == place)

    def test_the_most_common_labels_are_kept(self):
        ids = np.repeat(np.arange(600), [3, 2] * 300)
        data = self.load(self.table(store_id=ids), max_labels=300)
        self.assertEqual(column_of(data, "store_id").labels, list(range(0, 600, 2)))
        codes = rows_of(data).steps.observation["labels"]["store_id"]
        self.assertAllEqual(codes, np.where(ids % 2, 0, ids // 2 + 1))

    def test_whole_numbers_as_actions(self):
        rng = np.random.default_rng(0)
        rare, common = rng.integers(100, 900, 200), rng.integers(100, 150, 600)
        for path, settings in (
            (self.table(action=rare), {}),
            (self.table(price=common), {"action": "price", "ignore": ["action"]}),
            (self.table(action=common), {"numbers": ["action"]}),
        ):
            self.assertEqual(self.load(path, **settings).action_spec.dtype, tf.float32)
        self.assert_refused(
            "Table.numbers or to Table.labels", self.table(action=common)
        )
        data = self.load(
            self.table(item_id=common), action="item_id", ignore=["action"]
        )
        self.assertEqual(actions_of(data), common.tolist())
        self.assertEqual(
            self.load(self.table(action=common - 100)).action_spec.maximum, 49
        )

    def test_a_slate_is_several_labels(self):
        slates = np.random.default_rng(0).integers(101, 110, [40, 3])
        columns = {f"action_{i}": x for i, x in enumerate(slates.T)}
        for path in (
            self.write(columns | {"reward": [0] * 40}),
            self.lines(action=slates.tolist()),
        ):
            self.assertEqual(actions_of(self.load(path)), slates.tolist())


class FingerprintTest(support.TestCase):
    def shared(self, earlier, later):
        first, second = (
            fingerprints.Fingerprint([x // 4], [x // 2 % 2], [x % 2], {})
            for x in (earlier, later)
        )
        return second.shared_rows(json.loads(json.dumps(first.record())))

    def test_independent_days_share_nothing(self):
        rng = np.random.default_rng(0)
        for kinds in (2, 8, 300, 3000, 30_000, 10**9):
            for skew in (1, 8):
                for size in (100, 2000):
                    for arrange in (np.asarray, np.sort):
                        days = (kinds * rng.random([2, size]) ** skew).astype(np.int64)
                        self.assertEqual(
                            self.shared(*arrange(days)), 0, (kinds, skew, size)
                        )

    def test_reused_rows_are_counted(self):
        rng = np.random.default_rng(0)
        few, many = rng.integers(8, size=4000), rng.integers(10**9, size=4000)
        self.assertEqual(self.shared(few, rng.permutation(few)), 4000)
        self.assertNear(self.shared(few[:2000], few[1000:]), 1000, 150)
        self.assertNear(
            self.shared(many[:2000], rng.permutation(many[1500:])), 500, 120
        )

    def test_the_same_customers_on_another_day_are_new_rows(self):
        rng = np.random.default_rng(0)
        customers = 4 * rng.integers(10**9, size=2000)
        usual = rng.random(2000) < 0.5
        monday, tuesday = (
            customers + 2 * (usual ^ (rng.random(2000) < 0.05)) + (x < 0.03)
            for x in rng.random([2, 2000])
        )
        self.assertEqual(self.shared(monday, tuesday), 0)
        self.assertEqual(self.shared(monday, np.append(monday, tuesday)), 2000)
        with_late_rewards = monday | (rng.random(2000) < 0.1)
        self.assertNear(self.shared(monday, with_late_rewards), 1800, 100)

    def test_the_format_makes_no_difference_but_another_day_does(self):
        columns = shop(200)
        first = self.load(self.write(columns)).contents.fingerprint.record()
        text = re.sub(
            "pro",
            "PRO",
            self.write(dict(reversed(columns.items())), delimiter=";").read_text(),
        )
        self.assertEqual(
            self.load(self.text(text)).contents.fingerprint.shared_rows(first), 200
        )
        days = [columns | {"day": [x] * 200} for x in ("2024-05-01", "2024-05-02")]
        days[1]["reward"] = np.append(columns["reward"][:-1], 7)
        monday, tuesday = (
            self.load(self.write(x), ignore=["day"]).contents.fingerprint for x in days
        )
        self.assertEqual(tuesday.shared_rows(monday.record()), 0)
