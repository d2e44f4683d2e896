"""One rule for a table's raw columns, in every format of export."""

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from sestet import agents, training, utils
from sestet.data.logged.schema import schema_of
from sestet.training.policies import inputs
from tests.data import support


class TableExportTest(support.TestCase):
    def run_on(self, columns, **settings):
        """A run whose policy has learned to take the action of each row."""
        actions = sorted(set(columns["action"]))
        rows = {name: list(x) * len(actions) * 8 for name, x in columns.items()}
        tried = np.repeat(actions, len(columns["action"]) * 8)
        rows |= {"action": tried, "reward": 1 * (tried == rows["action"])}
        data, run = self.load(self.write(rows), **settings), self.path("run")
        agent = agents.LinUCB(data.observation_spec, data.action_spec)
        training.Trainer(agent, data, run, progress=False, eager=True).run(9)
        return run

    def test_spellings_and_bad_values(self):
        plans = ["free", "Café pro", "team"]
        run = self.run_on(
            {"plan": plans, "年": [1.0] * 3, "新": [True] * 3, "action": list("abc")}
        )
        texts = [" CAFÉ\xa0 Pro\t", "Cafe\u0301 pro", "Team ", "FREE"]
        columns = {"plan": texts, "年": [1.0] * 4, "新": [True] * 4}
        act = training.load_policy(run).act
        self.assertAllEqual(act(columns), list("bbca"))
        for name, value in (("年", None), ("年", "30"), ("新", 1), ("plan", None)):
            with self.assertRaisesRegex(utils.SestetError, f"column '{name}' must be"):
                act(columns | {name: [value] * 4})
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "is NaN"):
            act(columns | {"年": [np.nan] * 4})

        described = training.export(run, out := self.path("policy.onnx"))["inputs"]
        self.assertEqual(described["observation_u5e74"]["path"], "observation/年")
        session = onnxruntime.InferenceSession(out)
        named = {
            "observation_plan": np.array(texts, object),
            "observation_u5e74": np.ones(4, "f"),
            "observation_u65b0": np.ones(4, bool),
        }
        self.assertEqual(list(session.run(["action"], named)[0]), list("bbca"))
        with self.assertRaisesRegex(Exception, "out of data bounds"):
            session.run(
                ["action"], named | {"observation_u5e74": np.full(4, np.nan, "f")}
            )

    def test_litert_looks_up_whole_numbers(self):
        run = self.run_on({"shop_id": [5, 2**40, 70], "action": [0, 1, 2]})
        training.export(run, out := self.path("policy.tflite"))
        serve = Interpreter(str(out)).get_signature_runner("serving_default")
        found = serve(observation_shop_id=np.array([70, 5, 2**40]))["action"]
        self.assertAllEqual(found, [2, 0, 1])

    def test_a_number_that_stood_for_a_missing_one_still_does(self):
        columns = {"age": [20, -999, 60], "action": [0, 1, 2]}
        run, ages = self.run_on(columns, missing=["-999"]), [20, -999, np.nan, 60]
        ages = np.float32(ages)
        self.assertAllEqual(training.load_policy(run).act({"age": ages}), [0, 1, 1, 2])
        training.export(run, out := self.path("policy.tflite"))
        serve = Interpreter(str(out)).get_signature_runner("serving_default")
        self.assertAllEqual(serve(observation_age=ages)["action"], [0, 1, 1, 2])

        later = training.Table(self.write(columns), missing=["-1"])
        schema = schema_of(training.load_data(later, like=run).action_spec)
        self.assertEqual(schema.roles["missing"], ["-999", "-1"])

    def test_only_names_that_would_be_lost_are_spelled_out(self):
        names = [f"observation/{x}" for x in ("größe", "in $", "in €")]
        expected = ["observation_gr_e", "observation_in_u0024", "observation_in_u20ac"]
        self.assertEqual(inputs.signature_names(names), expected)
