"""The episodes of a table, however it marks them."""

import numpy as np
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents
from tests.data import support
from tests.data.support import EPISODES, rows_of

# Three episodes of three rows. The reward is the row's place in the right order.
STEP, ENDS = np.tile([0, 1, 2], 3), np.tile([0, 0, 1], 3)
X = np.array([0.5, 1.5, 2.5, 10.5, 11.5, 12.5, 20.5, 21.5, 22.5])
ROWS = {"x": X, "action": [0] * 9, "reward": np.arange(9)}
IDS = np.repeat([0, 1, 2], 3)


def taken(columns, rows):
    return {name: np.asarray(x)[rows] for name, x in columns.items()}


def for_numbers():
    return agents.DQN(spaces.Box(-99, 99, (1,)), spaces.Discrete(2), hidden_sizes=())


class EpisodesTest(support.TestCase, parameterized.TestCase):
    def assert_three_episodes(self, data):
        steps = rows_of(data).steps
        self.assertAllEqual(steps.reward, np.arange(9))
        self.assertAllEqual(steps.terminated | steps.truncated, ENDS)
        seen, reached = steps.observation, steps.next_observation
        inner = np.flatnonzero(1 - ENDS)
        self.assertAllEqual(reached["numbers"][inner], seen["numbers"][inner + 1])

    def parts(self, *tables):
        folder = self.path("parts")
        folder.mkdir()
        for number, columns in enumerate(tables):
            self.write(columns, folder / f"part-{number + 8}.csv")
        return folder

    @parameterized.parameters(
        {"terminated": ENDS},
        {"terminated": 0 * ENDS, "truncated": ENDS, "next_x": X + 1},
        {"terminals": ENDS * (IDS != 1), "timeouts": ENDS * (IDS == 1)},
        {"done": ENDS == 1, "next_x": X + 1},
        {"episode_starts": STEP == 0},
        {"next_x": X + 1},
        {"step": STEP + 1},
        {"episode_id": IDS},
        {
            "episode": [0, 0, 0, 1, 1, 1, 0, 0, 0],
            "step": STEP,
            "reward": [0, 1, 2, 6, 7, 8, 3, 4, 5],
        },
    )
    def test_every_way_to_mark_them(self, **marks):
        self.assert_three_episodes(self.load(self.write(ROWS | marks)))

    def test_steps_put_shuffled_rows_in_order(self):
        order = np.random.default_rng(0).permutation(9)
        columns = taken(ROWS | {"episode": IDS, "step": STEP}, order)
        self.assert_three_episodes(self.load(self.write(columns)))
        twice = self.write(taken(ROWS | {"episode": IDS, "step": STEP}, [0, 1, 1, 2]))
        self.assert_refused("row 3: '1' repeats a step", twice)

    def test_times_that_fall_are_an_error_and_can_order_the_rows(self):
        times = [f"2024-05-01 10:00:0{x}" for x in STEP]
        path = self.write(taken(ROWS | {"episode": IDS, "at": times}, np.s_[::-1]))
        self.assert_refused("Table.step='at'", path, observation=["x"])
        self.assert_three_episodes(self.load(path, observation=["x"], step="at"))

    def test_one_log_cut_into_numbered_parts(self):
        columns = ROWS | {"episode": IDS}
        folder = self.parts(
            *(taken(columns, x) for x in np.split(np.arange(9), [2, 4, 8]))
        )
        self.assert_three_episodes(self.load(folder))

    def test_files_that_each_number_their_own_episodes(self):
        columns = ROWS | {"episode": IDS % 2}
        halves = np.s_[:6], np.s_[6:]
        folder = self.parts(*(taken(columns, x) for x in halves))
        self.assert_refused("Table.episodes_span_files", folder)
        self.assert_three_episodes(self.load(folder, episodes_span_files=False))
        self.assertEqual(self.load(folder, episodes_span_files=True).episodes, 2)
        with_steps = self.parts(*(taken(columns | {"step": STEP}, x) for x in halves))
        self.assert_three_episodes(self.load(with_steps))

    def test_a_file_that_ends_within_an_episode_of_flags(self):
        columns = ROWS | {"terminated": ENDS}
        folder = self.parts(taken(columns, np.s_[:4]), taken(columns, np.s_[4:]))
        self.assert_refused("Table.episodes_span_files", folder)
        self.assert_three_episodes(self.load(folder, episodes_span_files=True))

    def test_partitions_by_episode(self):
        root = self.path("logs")
        for episode, name in enumerate((2, 10, 11)):
            (folder := root / f"episode={name}").mkdir(parents=True)
            self.write(taken(ROWS, episode == IDS), folder / "0.csv")
        self.assert_three_episodes(self.load(root))

    def test_shuffled_transitions_do_not_lead_on_to_each_other(self):
        columns = taken(ROWS | {"next_x": X + 1, "terminated": ENDS}, np.s_[::-1])
        rows = rows_of(
            self.load(self.write(columns), for_numbers()),
        )
        self.assertAllEqual(rows.steps.terminated, ENDS[::-1])
        self.assertAllEqual(rows.steps.truncated, 1 - ENDS[::-1])
        self.assertAllEqual(rows.steps.next_observation[:, 0], X[::-1] + 1)
        self.assertTrue(rows.complete.all())

    def test_a_next_column_is_a_feature_only_if_it_is_not_the_next_value(self):
        plans = {"tier": IDS + 0.5, "next_tier": STEP + 0.5}
        data = self.load(self.write(ROWS | plans))
        self.assertEqual(
            (data.observation_spec["numbers"].shape, data.episodes), ((3,), 9)
        )
        columns = ROWS | {"episode": IDS, "next_x": X + 1, "size": IDS + 0.5}
        data = self.load(self.write(columns))
        self.assertEqual(data.observation_spec["numbers"].shape, (2,))
        self.assert_three_episodes(data)
        self.assert_refused(
            "'next_x'.*Table.observation", self.write(ROWS | {"next_x": -X})
        )

    @parameterized.parameters(
        ("done", "terminated", ENDS),
        ("timeout", "truncated", ENDS),
        ("is_first", "episode_start", STEP == 0),
    )
    def test_a_flag_with_an_everyday_name_is_a_question(self, name, role, flags):
        path = self.write(ROWS | {name: flags})
        self.assert_refused(f"Table.{role}='{name}'", path)
        self.assert_three_episodes(data := self.load(path, **{role: name}))
        self.assert_three_episodes(self.load(path, like=data))
        self.assertEqual(self.load(path, **{role: False}).episodes, 9)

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
