import gzip
import json
import os
import sys
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from absl.testing import parameterized

from sestet import envs, training, utils
from sestet.data.logged.schema import schema_of
from sestet.data.tables import cells
from tests.data import support
from tests.data.support import EPISODES, actions_of, column_of, rows_of, shop


class ReadingTest(support.TestCase, parameterized.TestCase):
    def test_labels_and_numbers(self):
        columns = shop()
        data = self.load(self.write(columns))
        rows, age = rows_of(data), columns["age"]
        seen = rows.steps.observation
        self.assertAllEqual(seen["labels"]["plan"], 1 + (columns["plan"] == "pro"))
        self.assertAllClose(
            seen["numbers"][:, 0], (age - age.mean()) / age.std(), atol=0.02
        )
        self.assertAllEqual(
            np.array(support.OFFERS)[rows.steps.action], columns["action"]
        )
        self.assertAllClose(rows.steps.reward, columns["reward"])
        self.assertAllEqual(rows.propensity, columns["propensity"])
        self.assertTrue(rows.steps.terminated.all())
        self.assertIn("plan: 2 labels (free, pro)", data.description)

    @parameterized.named_parameters(
        ("semicolons", lambda x: x.replace(",", ";")),
        ("tabs", lambda x: x.replace(",", "\t")),
        ("byte_order_mark", lambda x: "\ufeff" + x),
        ("mark_and_semicolons", lambda x: "\ufeff" + x.replace(",", ";")),
        ("capitals", lambda x: x.replace("action,reward", "Action,REWARD")),
        ("spaces", lambda x: x.replace(",", ", ")),
        ("windows_lines", lambda x: x.replace("\n", "\r\n")),
        ("blank_lines", lambda x: x.replace("\n", "\n\n", 3) + "\n\n"),
        ("blank_first_line", lambda x: "\n" + x),
        ("line_of_spaces", lambda x: x.replace("\n", "\n  \n", 2)),
        ("rows_of_commas", lambda x: x.replace("\n", "\n,,,,\n", 2) + ",,,,\n"),
        ("header_again", lambda x: x + x.partition("\n")[0]),
        ("no_last_newline", str.rstrip),
        ("titles", lambda x: 'Offers, March\n"by shop"\n\n' + x),
        (
            "mixed_line_ends",
            lambda x: x.replace("\n", "\r\n", 5).replace("\n", "\r", 2),
        ),
        ("quoted_line_end", lambda x: x.replace("pro,", '"pro\n",', 1)),
        ("decimal_commas", lambda x: x.replace(",", ";").replace(".", ",")),
    )
    def test_a_file_as_it_is_really_saved(self, change):
        clean, other = self.write(shop(60)), self.path("other.csv")
        other.write_bytes(change(clean.read_text()).encode())
        self.assert_same_rows(self.load(clean), self.load(other))

    def test_every_format_gives_the_same(self):
        columns = shop(60)
        clean, table = self.write(columns), pa.table(columns)
        (zipped := self.path("a.csv.gz")).write_bytes(gzip.compress(clean.read_bytes()))
        pq.write_table(table, parquet := self.path("a.parquet"))
        lines = self.path("a.jsonl")
        lines.write_text("\n".join(map(json.dumps, table.to_pylist())))
        (folder := self.path("parts [1]")).mkdir()
        pq.write_table(table[:25], folder / "a.parquet")
        pq.write_table(table[25:].select([4, 3, 2, 1, 0]), folder / "b.parquet")
        (folder / "_SUCCESS").touch()
        expected = self.load(clean)
        for source in (zipped, parquet, lines, folder, parquet.parent / "*.parquet"):
            self.assert_same_rows(expected, self.load(source))

    def test_data_frames_give_the_same(self):
        columns = shop(60)
        expected, frame = self.load(self.write(columns)), pd.DataFrame(columns)
        for source in (
            pa.table(columns),
            frame.astype({"plan": "category"}),
            pl.DataFrame(columns).cast({"action": pl.Categorical}),
        ):
            self.assert_same_rows(expected, self.load(source))
        self.assert_same_rows(expected, training.load_data(frame))
        self.assert_refused("cannot be read.*age", frame.assign(age=[1, "x"] * 30))

    def test_a_data_frame_may_be_shuffled_and_lack_values(self):
        columns = {"age": [None, 30.0, 50.0], "plan": ["pro", None, "free"]}
        columns |= {"action": ["a", "b", "a"], "reward": [1.0, 0.0, 2.0]}
        expected = self.load(self.write(columns))
        for source in (pd.DataFrame(columns, index=[7, 2, 4]), pl.DataFrame(columns)):
            self.assert_same_rows(expected, self.load(source))

    def test_a_copy_of_a_file_is_an_error(self):
        first = self.write(shop(60), "march.csv")
        self.write(shop(60), first.with_name("march (1).csv"))
        self.assert_refused(r"march.csv is a copy of .*march \(1\).csv", first.parent)

    def test_a_column_that_the_policy_lacks_is_named(self):
        data = self.load(self.write(shop(60)))
        later = self.write(shop(60) | {"height": [1.5] * 60})
        said = self.load(later, data, known_before=["AGE"])
        self.assertIn("left out: 'height' (the policy has no such", said.description)
        self.assertEqual(schema_of(said.action_spec).known_before, ["age"])

    @parameterized.parameters('"b,0,x\nc,1,x\nd,0,x\n', 'b,0,"x\nc,1,x\n', 'b,0,"x')
    def test_a_quote_that_is_never_closed_loses_no_rows(self, rest):
        path = self.text("action,reward,note\na,1,x\n" + rest)
        self.assert_refused("logs.csv .*Line: 3 .*unterminated quote", path)

    def test_an_encoding_is_asked_for(self):
        text = "city,action,reward\nBesançon €,a,1\n"
        path = self.text(text, encoding="cp1252")
        self.assert_refused("Table.encoding", path)
        self.assert_refused("encoding.*'hex'", path, encoding="hex")
        data = self.load(path, encoding="cp1252")
        self.assertEqual(column_of(data, "city").labels, ["Besançon €"])

    def test_json_lines_may_have_many_keys(self):
        rows = [{f"x{i}": i * row for i in range(250)} for row in (1, 3)]
        lines = (json.dumps(x | {"action": "a", "reward": 1}) for x in rows)
        data = self.load(self.text("\n".join(lines), "a.jsonl"))
        self.assertEqual(data.observation_spec["numbers"].shape, (250,))
        self.assertEqual(column_of(data, "x249").centre, 498)

    def test_partitions_are_columns_but_folders_above_the_source_are_not(self):
        root = self.path("action=b") / "run=3"
        for country, reward in (("NO", 1.0), ("S%C3%A3o", 2.0)):
            (folder := root / f"country={country}").mkdir(parents=True)
            part = pa.table({"action": ["a"], "reward": [reward]})
            pq.write_table(part, folder / "0.parquet")
            (folder / "_SUCCESS").touch()
        for source in (root, root / "*" / "*"):
            data = self.load(source)
            self.assertEqual(column_of(data, "country").labels, ["NO", "São"])
            self.assertEqual(list(data.observation_spec["labels"]), ["country"])
            self.assertEqual(actions_of(data), ["a", "a"])

    def test_a_column_that_is_twice_there_or_in_one_file_only_is_an_error(self):
        self.assert_refused(
            "two columns named 'Reward'", self.text("action,reward,Reward\na,1,1")
        )
        first = self.text("age,action,reward\n3,a,1", "a.csv")
        self.text("action,reward\na,1", first.with_name("b.csv"))
        self.assert_refused("b.csv has no column 'age'", first.parent)
        root, row = self.path("days"), {"action": ["a"], "reward": [1]}
        for day, columns in enumerate((row | {"age": [3]}, row)):
            (folder := root / f"shop={day}").mkdir(parents=True)
            pq.write_table(pa.table(columns), folder / "0.parquet")
        self.assert_refused("shop=1/0.parquet has no column 'age'", root)

    def test_no_temporary_file_has_a_name(self):
        path, scratch, seen = self.write(shop(60)), self.path("tmp"), []
        scratch.mkdir()

        def look(frame, event, _):
            if event == "return" and "/data/tables/" in frame.f_code.co_filename:
                seen.append(os.listdir(scratch))

        with mock.patch("tempfile.tempdir", str(scratch)):
            sys.setprofile(look)
            self.addCleanup(sys.setprofile, None)
            self.load(path)
        self.assertGreater(len(seen), 100)
        self.assertFalse(any(seen))

    def test_large_columns_may_be_kept_on_the_disk(self):
        path = self.write(EPISODES | {"episode": list("babab")})
        expected = self.load(path)
        with mock.patch.object(cells, "_BYTES_IN_MEMORY", 1):
            self.assert_same_rows(expected, self.load(path))

    def test_escape_codes_are_printed_as_text(self):
        columns = {"\x1b[2Jx": ["\x1b[31mred"], "action": ["a"], "reward": [1]}
        said = self.load(path := self.write(columns)).description
        self.assertIn("\\x1b[2Jx: 1 label (\\x1b[31mred)", said)
        with self.assertRaises(utils.SestetError) as caught:
            self.load(path, reward="paid")
        self.assertNotIn("\x1b", said + str(caught.exception))

    def test_other_names_of_the_propensity(self):
        columns = shop(60)
        expected, chances = self.load(self.write(columns)), columns.pop("propensity")
        self.assert_same_rows(
            expected, self.load(self.write(columns | {"pscore": chances}))
        )
        path = self.write(columns | {"churn_propensity": chances})
        self.assert_refused("churn_propensity.*Table.propensity=False", path)
        data = self.load(path, propensity=0.25)
        self.assertAllEqual(rows_of(data).propensity, [0.25] * 60)
        self.assertAllClose(
            column_of(data, "churn_propensity").centre, chances.mean(), 0.01
        )

    def test_rewards_that_are_still_to_come(self):
        path = self.write(EPISODES | {"reward": [1, "", 3, 4, 5]})
        self.assert_refused("row 2: .*Table.skip_missing_rewards", path)
        data = self.load(path, skip_missing_rewards=True)
        self.assertAllEqual(rows_of(data).steps.reward, [4, 5])
        self.assertEqual(column_of(data, "x").centre, 11)

    def test_a_setting_cannot_contradict_the_policy(self):
        data = self.load(path := self.write(shop(60)))
        self.assert_refused("sees the column 'age'", path, data, ignore=["age"])
        self.assert_refused("reads 'age' as numbers", path, data, labels=["age"])

    def test_a_missing_number_is_flagged(self):
        columns = shop(60) | {"age": ["", "NA", *range(20, 78)]}
        numbers = rows_of(self.load(self.write(columns))).steps.observation["numbers"]
        self.assertAllEqual(numbers[:2], [[0, 1], [0, 1]])
        self.assertAllEqual(numbers[2:, 1], np.zeros(58))

    def test_a_number_that_was_never_missing_gets_the_mean_aloud(self):
        data = self.load(self.write(shop(60)))
        later = self.load(self.write(shop(60) | {"age": ["", "NA", *range(58)]}), data)
        self.assertAllClose(rows_of(later).steps.observation["numbers"][:2], [[0], [0]])
        self.assertIn("age: numbers, and 2 rows with no value", later.description)
        self.assertNotIn("with no value", data.description)

    def test_ids_are_labels_and_unseen_ones_share_a_bucket(self):
        columns = shop(60) | {"store_id": [7, 900, 2**53 + 1] * 20}
        data = self.load(self.write(columns))
        later = columns | {"store_id": [2**53, 2**53 + 1, 7] * 20}
        seen = rows_of(self.load(self.write(later), like=data)).steps.observation
        self.assertAllEqual(seen["labels"]["store_id"][:3], [0, 3, 1])

    def test_indices_and_times_are_left_out_aloud(self):
        columns = shop(60)
        times = [f"2024-05-01 10:00:{i:02}" for i in range(60)]
        more = {"": range(60), "when": times, "ts": 17 * 10**8 + np.arange(60) * 7}
        path = self.write(more | columns)
        with self.assertWarnsRegex(UserWarning, "an index.*'when'.*'ts' .it is a time"):
            data = training.load_data(path)
        self.assert_same_rows(self.load(self.write(columns)), data)
        chosen = rows_of(self.load(path, observation=["ts"])).steps.observation
        self.assertAllClose(np.diff(chosen["numbers"][:, 0]), [7 / 121] * 59, rtol=1e-3)

    def test_names_and_paths_stay_text(self):
        columns, name = shop(60), "x'); DROP TABLE logs; --\" {x}"
        odd = {name if key == "age" else key: x for key, x in columns.items()}
        data = self.load(
            self.write(odd, "it's {a} [b].csv"), observation=["plan", name]
        )
        self.assert_same_rows(self.load(self.write(columns)), data)

    def test_roles_can_be_renamed(self):
        columns, names = shop(60), {"action": "offer", "reward": "paid"}
        path = self.write({names.get(key, key): x for key, x in columns.items()})
        data = self.load(path, **names)
        self.assert_same_rows(self.load(self.write(columns)), data)
        self.assert_same_rows(data, self.load(path, like=data))

    @parameterized.parameters(
        ("reward", "lots", "is not a finite number"),
        ("reward", "", "is not a finite number"),
        ("propensity", 0, r"is outside \(0, 1\]"),
        ("propensity", 1.5, r"is outside \(0, 1\]"),
        ("action", "", "is not an action"),
        ("age", "inf", "is not a finite number"),
    )
    def test_a_bad_value_names_its_file_column_and_row(self, name, value, fault):
        columns, first = shop(60), self.write(shop(60), "a.csv")
        columns[name] = [*columns[name][:41], value, *columns[name][42:]]
        self.write(columns, first.with_name("b.csv"))
        message = f"b.csv, column '{name}', row 42: .* {fault}"
        with self.assertRaisesRegex(utils.SestetError, message):
            self.load(first.parent)

    def test_what_is_no_table_is_named(self):
        columns = shop(9)
        columns["rewards"] = columns.pop("reward")
        (broken := self.path("a.parquet")).write_text("no")
        (ragged := self.write(shop(9))).write_text(
            ragged.read_text() + "a,1,b,1,1,7,7\n"
        )
        for source, message in (
            (self.write(columns), "logs.csv has no column 'reward'. Did you mean 'rew"),
            (self.write(shop(0)), "has no rows"),
            (self.write(columns, "a.xlsx"), "is not a table"),
            (self.path("none.csv"), "does not exist"),
            (broken, "a.parquet cannot be read"),
            (ragged, "logs.csv.*row 10"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                self.load(source)

    def test_a_table_can_fit_an_environment(self):
        rng = np.random.default_rng(0)
        seen, action = rng.uniform(-1, 1, (3, 50)), rng.uniform(-2, 2, 50)
        columns = dict(zip("abc", seen, strict=True)) | {
            "action": action,
            "reward": action,
        }
        steps = rows_of(self.load(self.write(columns), envs.load("Pendulum-v1"))).steps
        self.assertAllClose(steps.observation, seen.T)
        self.assertAllClose(steps.action, action[:, None])
        with self.assertRaisesRegex(utils.SestetError, "has 4 numbers.*have 3"):
            self.load(self.write(columns), envs.load("CartPole-v1"))

    def test_continuous_actions_take_their_bounds_from_the_data(self):
        action = np.linspace([-1, 5], [2, 6], 50)
        columns = {
            "x": action[:, 0],
            "action_0": action[:, 0],
            "action_1": action[:, 1],
        }
        data = self.load(self.write(columns | {"reward": action[:, 0]}))
        self.assertAllEqual(data.action_spec.minimum, [-1, 5])
        self.assertAllEqual(data.action_spec.maximum, [2, 6])
        self.assertAllClose(rows_of(data).steps.action, action)

    @parameterized.parameters("csv", "parquet")
    def test_masks_and_action_features_are_lists(self, kind):
        columns = {
            "action_mask": [[True, False, True], [True, True, False]],
            "action_features": [[[1.0], [2.0], [3.0]], [[4.0], [5.0], [6.0]]],
            "action": [2, 0],
            "reward": [1.0, 0.0],
        }
        path = self.write(columns, f"a.{kind}")
        if kind == "parquet":
            pq.write_table(pa.table(columns), path)
        steps = rows_of(self.load(path)).steps
        self.assertAllEqual(steps.action, [2, 0])
        for key in ("action_mask", "action_features"):
            self.assertAllEqual(steps.observation[key], columns[key])
