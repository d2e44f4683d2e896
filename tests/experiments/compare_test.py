import json
import shutil

from sestet import experiments
from sestet.experiments import intervals
from tests.experiments import cases
from tests.training import fakes


class CompareTest(fakes.TestCase):
    def write(self, name, scores, config="", metric="eval_return", **settings):
        for seed, score in enumerate(scores):
            (run := self.folder / name / str(seed)).mkdir(parents=True)
            experiment = {"agent": "PPO", "environment": "Walk", "seed": seed}
            experiment |= {"agent.seed": seed, "agent.epochs": 4}
            experiment |= {f"agent.{key}": x for key, x in settings.items()}
            record = {"format_version": 2, "experiment": experiment}
            (run / "run.json").write_text(json.dumps(record))
            (run / "config.gin").write_text(f"Run.seed = {seed}\n{config}")
            lines = {"step": 1, metric: 99}, {"step": 2, metric: score}
            (run / "metrics.jsonl").write_text(
                "".join(json.dumps(x) + "\n" for x in lines)
            )

    def test_the_numbers_of_rliable(self):
        # rliable 1.2.0 gives these; `python -m benchmarks.agreement` compares anew.
        self.write("a", cases.SECOND, epochs=1)
        self.write("b", cases.FIRST)
        outcome = fakes.sestet("compare", self.folder, "--json")
        first, second = json.loads(outcome.out)
        self.assertEqual((first["name"], first["seeds"]), ("PPO, epochs=4", 10))
        self.assertNear(first["iqm"], 4.2, 1e-12)
        self.assertAllClose([first["low"], first["high"]], [2.97, 5.58], atol=0.1)
        beats = first["beats"][second["name"]]
        self.assertNear(beats["value"], 0.75, 1e-12)
        self.assertAllClose([beats["low"], beats["high"]], [0.493, 0.957], atol=0.02)
        self.assertNear(
            second["beats"][first["name"]]["value"], 1 - beats["value"], 1e-12
        )

    def test_an_outlier_moves_no_interquartile_mean(self):
        found = intervals.bootstrap(
            intervals.interquartile_mean, [1e9, 1, 2, 3, 0, 2, 1, 3]
        )
        self.assertEqual(found.value, 2)

    def test_settings_that_only_gin_knows_set_runs_apart(self):
        for width in (8, 16):
            self.write(
                f"net{width}", [width] * 5, f"Net.width = {width}\nRun.steps = 9"
            )
        self.write("longer", [20] * 5, "Net.width = 8\nRun.steps = 99")
        self.assertEqual(
            [x.name for x in experiments.compare(self.folder)],
            [
                "PPO, Net.width=8, Run.steps=99",
                "PPO, Net.width=16",
                "PPO, Net.width=8, Run.steps=9",
            ],
        )

    def test_a_class_that_is_named_like_run_sets_other_seeds_apart(self):
        self.write("a", [1] * 5, "RunningNorm.decay = 0.5")
        self.write("b", [2] * 10, "RunningNorm.decay = 0.9")
        for seed in range(5):
            shutil.rmtree(self.folder / "b" / str(seed))
        self.assertEqual(
            [(x.name, x.iqm) for x in experiments.compare(self.folder)],
            [("PPO, RunningNorm.decay=0.9", 2), ("PPO, RunningNorm.decay=0.5", 1)],
        )

    def test_fewer_lost_games_rank_higher(self):
        for metric in ("eval_loss_rate", "eval_loss_rate/careful"):
            self.write(f"{metric}/a", [0.4] * 5, metric=metric, epochs=1)
            self.write(f"{metric}/b", [0.1] * 5, metric=metric)
            found = experiments.compare(self.folder / metric, metric=metric)
            self.assertAllClose([x.iqm for x in found], [0.1, 0.4])

    def test_a_seed_counts_once(self):
        self.write("first", [1, 2, 3, 4, 5])
        self.write("again", [1, 2, 3, 4, 5])
        with open(self.folder / "first/0/metrics.jsonl", "a") as file:
            file.write(json.dumps({"step": 2.1, "eval_return": 9}) + "\n")
        with self.assertWarnsRegex(UserWarning, "again.0 is left out: it repeats"):
            (only,) = experiments.compare(self.folder)
        self.assertEqual((only.seeds, only.iqm), (5, 4))

    def test_it_says_when_the_seeds_cannot_tell(self):
        self.write("a", [1, 5, 3], epochs=1, metric="held_out_loss")
        self.write("b", [2, 4, 9], metric="held_out_loss")
        with self.assertWarnsRegex(UserWarning, "too few seeds"):
            outcome = fakes.sestet(
                "compare", self.folder, "--out", self.folder / "a.svg"
            )
        self.assertRegex(outcome.out, r"(?s)epochs=1 +3 +3 .*epochs=4.*cannot tell")
        self.assertIn("epochs=1 (3 seeds)", (self.folder / "a.svg").read_text())
        self.assertRefused(
            fakes.sestet("compare", self.folder, "--metric=x"), "No run has"
        )
