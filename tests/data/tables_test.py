import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, envs, training, utils
from tests.data import support
from tests.data.support import rows_of, shop

EPISODES = {
    "episode": ["a", "a", "a", "b", "b"],
    "x": [0.5, 1.5, 2.5, 10.5, 11.5],
    "action": [0, 1, 0, 1, 1],
    "reward": [1, 2, 3, 4, 5],
}


def for_numbers():
    return agents.DQN(spaces.Box(-99, 99, (1,)), spaces.Discrete(2), hidden_sizes=())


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

    def test_a_decimal_comma_is_named_and_can_be_set(self):
        clean, other = self.write(shop(60)), self.path("other.csv")
        other.write_text(clean.read_text().replace(",", ";").replace(".", ","))
        with self.assertRaisesRegex(utils.SestetError, "set Table.decimal=','"):
            self.load(other)
        self.assert_same_rows(self.load(clean), self.load(other, decimal=","))

    def test_a_missing_number_is_flagged(self):
        columns = shop(60) | {"age": ["", "NA", *range(20, 78)]}
        numbers = rows_of(self.load(self.write(columns))).steps.observation["numbers"]
        self.assertAllEqual(numbers[:2], [[0, 1], [0, 1]])
        self.assertAllEqual(numbers[2:, 1], np.zeros(58))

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
        ("reward", "lots", "is no finite number"),
        ("reward", "", "is no finite number"),
        ("propensity", 0, r"is outside \(0, 1\]"),
        ("propensity", 1.5, r"is outside \(0, 1\]"),
        ("action", "", "is no action"),
        ("age", "inf", "is no finite number"),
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

    def test_episodes_lead_from_row_to_row(self):
        rows = rows_of(self.load(self.write(EPISODES), for_numbers()))
        self.assertAllEqual(rows.steps.next_observation[[0, 1, 3], 0], [1.5, 2.5, 11.5])
        self.assertAllEqual(rows.steps.terminated, [0, 0, 1, 0, 1])

    def test_interleaved_episodes_are_sorted_out(self):
        mixed = {key: np.array(x)[[3, 0, 1, 4, 2]] for key, x in EPISODES.items()}
        self.assert_same_rows(*(self.load(self.write(x)) for x in (EPISODES, mixed)))

    def test_a_cut_episode_has_no_last_transition(self):
        columns = EPISODES | {"terminated": [False, False, True, False, False]}
        rows = rows_of(self.load(self.write(columns), for_numbers()))
        self.assertAllEqual(rows.steps.truncated, [0, 0, 0, 0, 1])
        self.assertAllEqual(rows.complete, [1, 1, 1, 1, 0])
        columns["next_x"] = [1.5, 2.5, 3.5, 11.5, 12.5]
        rows = rows_of(self.load(self.write(columns), for_numbers()))
        self.assertAllEqual(rows.steps.next_observation[:, 0], columns["next_x"])
        self.assertTrue(rows.complete.all())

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
