"""`record`, `train --data` and `estimate`."""

import contextlib
import json

from sestet import training
from tests.data import support
from tests.training import fakes


class LoggedTest(fakes.TestCase, support.TestCase):
    def sestet(self, *words):
        with contextlib.chdir(self.folder):
            outcome = fakes.sestet(*words)
        self.assertEqual(outcome.status, 0, outcome)
        return outcome

    def test_a_table_and_a_later_one(self):
        for seed, name in enumerate(("march.csv", "april.csv")):
            columns = support.shop(1500, seed)
            columns["sold"] = columns.pop("reward")
            self.write(columns, self.folder / name)
        named = fakes.params("Table.reward='sold'")
        said = self.sestet("train", "linucb", "--data", "march.csv", "--eager", *named)
        self.assertIn("sold: the reward", said.err)
        run = "runs/linucb-march-0"
        self.assertIn(f"sestet estimate {run} --data", said.out)
        found = json.loads(
            self.sestet("estimate", run, "--data=april.csv", "--json").out
        )
        for own in (found, found["sampling"]):
            self.assertContainsSubset(
                ["ips", "snips", "dm", "dr", "logged", "effective_samples"], own
            )
            self.assertCountEqual(own["lift"]["logged"], ["value", "low", "high"])
            self.assertIn(own["lift"]["best_constant"]["action"], ["coupon", "upgrade"])
        self.assertEqual(found["verdict"], "better")
        for check in found["checks"]:
            self.assertEqual(list(check), ["name", "passed", "message"])
            self.assertIs(check["passed"], True)
        self.assertBetween(0.72, found["dr"]["low"], found["dr"]["high"])
        self.assertNear(found["logged"], columns["sold"].mean(), 1e-6)
        self.sestet(
            "train", "linucb", "--data=april.csv", "--eager", "--start_from", run
        )
        (last,) = fakes.checkpoints(self.folder / "runs/linucb-april-0")
        gram = fakes.saved_tensors(last)["agent/posterior/sums/gram"]
        self.assertEqual(gram[:, -1, -1].sum(), 3000)
        # Only the run before it learned from these rows.
        words = "runs/linucb-april-0", "--data=march.csv", "--report=march.html"
        said = self.sestet("estimate", *words).out
        self.assertRegex(said, r"FAILED +unseen_rows(.|\n)*Verdict: unsupported\n$")
        self.assertIn("Unsupported", (self.folder / "march.html").read_text("utf-8"))
        self.assertRefused(fakes.sestet("eval", self.folder / run), "sestet estimate")

    def test_a_recording_is_learned_from_and_the_run_resumes(self):
        words = "train", "a2c", "CartPole-v1", "--steps=1", "--eager", "--run_dir=a"
        self.sestet(
            *words, *fakes.params("A2C.rollout_length=1", "Trainer.eval_every=0")
        )
        said = self.sestet("record", "a", "logs", "--steps=300", "--sample").out
        self.assertIn("300 steps", said)
        words = ["train", "bc", "CartPole-v1", "--data=logs", "--run_dir=b"]
        words += fakes.params("Trainer.xla=False", "Trainer.eval_episodes=2")
        with fakes.without_policies():
            self.sestet(*words, "--steps=3")
            said = self.sestet(*words, "--steps=5").err
        self.assertIn("from step 3", said)
        lines = training.read_metrics(self.folder / "b")
        self.assertEqual(
            [x["step"] for x in lines if "eval_return" in x], [1, 2, 3, 4, 5]
        )
