"""Learning curves: which runs go together, and the numbers in the band."""

import json

from sestet import training
from sestet.training.reports import plotting
from tests.training import fakes


class PlottingTest(fakes.TestCase):
    def write(self, name, returns, seed=0, rate=0.1, environment="Walk"):
        experiment = {"agent": "PPO", "environment": environment, "seed": seed}
        experiment |= {"agent.seed": seed, "agent.learning_rate": rate}
        lines = [{"step": k, "episode_return": v} for k, v in returns.items()]
        (run := self.folder / name).mkdir()
        record = {"format_version": 1, "experiment": experiment}
        (run / "run.json").write_text(json.dumps(record))
        (run / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))

    def setUp(self):
        super().setUp()
        self.write("a", {10: 0, 20: None, 30: 4, 40: 9})
        self.write("b", {10: 2, 20: 6, 30: 8}, seed=1)
        self.write("c", {10: 1}, rate=0.5)
        self.write("d", {10: 1, 20: 3}, environment="Run")

    def test_seeds_share_a_band_and_other_differences_are_named(self):
        curves = plotting.curves([self.folder, self.folder / "a"], "episode_return")
        self.assertEqual(
            [curve[:2] for curve in curves],
            [
                ("Walk", "PPO, learning_rate=0.1 (2 seeds)"),
                ("Walk", "PPO, learning_rate=0.5"),
                ("Run", "PPO"),
            ],
        )
        self.assertAllEqual(
            curves[0][2:6], [[10, 20, 30, 40], [1, 4, 6, 9], [0, 2, 4, 9], [2, 6, 8, 9]]
        )

    def test_a_run_without_the_metric_is_named(self):
        self.write("e", {10: None})
        with self.assertWarnsRegex(UserWarning, "e has not logged 'episode_return'"):
            self.assertLen(plotting.curves([self.folder], "episode_return"), 3)

    def test_the_picture_has_a_panel_for_each_environment(self):
        path = self.folder / "curves.svg"
        self.assertEqual(fakes.sestet("plot", self.folder, "--out", path).status, 0)
        for text in ("Walk", "Run", "(2 seeds)", "episode return"):
            self.assertIn(text, path.read_text())
        training.plot(self.folder / "a", path)
        self.assertNotIn("(2 seeds)", path.read_text())
