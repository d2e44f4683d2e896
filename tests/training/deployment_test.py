"""What exports say of themselves, tables in ONNX, quantising, and numbered versions."""

import importlib.metadata
import json
import pathlib
import shutil
import sys
import textwrap
import zipfile
from unittest import mock

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2

from sestet import agents, envs, training
from sestet.training.deployment import metadata as descriptions
from sestet.training.deployment import onnx_graph, versions
from sestet.training.runs import destinations
from sestet.utils import SestetError
from tests.training import fakes
from tests.training.make_format_1 import RUN, STEPS

VERSION = importlib.metadata.version("sestet")
BOX, TWO = spaces.Box(-1, 1, (3,)), spaces.Discrete(2)


def read(path):
    """As a user does who has no Sestet."""
    if path.suffix == ".onnx":
        metadata = onnxruntime.InferenceSession(path).get_modelmeta()
        return json.loads(metadata.custom_metadata_map["sestet"])
    if path.suffix == ".tflite":
        return json.loads(zipfile.ZipFile(path).read("sestet.json"))
    return json.loads((path / "assets.extra" / "sestet.json").read_text())


def act(path, observation):
    policy = tf.saved_model.load(str(path))
    return policy.act(observation)


class Still(fakes.Scripted):
    def act(self, observation, state, seed, greedy=False):
        return tf.zeros([tf.size(observation["gear"]), 3]), (), state


class DescriptionTest(fakes.QuickCase):
    def test_every_format_says_the_same(self):
        seen = spaces.Dict({"Arm angle": spaces.Box(-np.inf, 2, (2,)), "gear": TWO})
        agent = Still(seen, BOX)
        agent.steps.assign(96)
        numbers = {"dtype": "float32", "categorical": False}
        expected = {
            "agent": "Still",
            "environment": None,
            "step": 96,
            "sestet": VERSION,
            "trained_with": VERSION,
            "inputs": {
                "observation_arm_angle": numbers
                | {"path": "observation/Arm angle", "shape": [2]}
                | {"minimum": None, "maximum": 2},
                "observation_gear": {"path": "observation/gear", "shape": []}
                | {"dtype": "int64", "minimum": 0, "maximum": 1, "categorical": True},
            },
            "outputs": {
                "action": numbers
                | {"path": "action", "shape": [3], "minimum": -1, "maximum": 1}
            },
        }
        for name in ("policy", "policy.tflite", "policy.onnx"):
            for source in (fakes.Scripted(BOX, TWO), agent):  # The second replaces it.
                written = training.export(source, path := self.folder / name)
            self.assertEqual(read(path), expected)
            self.assertEqual(written, expected | {"path": str(path.resolve())})

    def test_a_run_of_the_first_release_goes_to_onnx(self):
        run = shutil.copytree(RUN, self.folder / "run")
        self.assertEqual(fakes.sestet("export", run, run / "policy.onnx").status, 0)
        own = read(run / "policy.onnx")
        facts = [own[x] for x in ("agent", "environment", "step", "trained_with")]
        self.assertEqual(facts, ["DQN", "CartPole-v1", STEPS, "0.1.0"])
        seen = np.float32(np.random.default_rng(0).normal(size=[64, 4]))
        session = onnxruntime.InferenceSession(run / "policy.onnx")
        (actions,) = session.run(["action"], {"observation": seen})
        self.assertAllEqual(actions, training.load_policy(run).act(seen))
        with self.assertRaisesRegex(Exception, "out of data bounds"):
            session.run(["action"], {"observation": seen * np.float32("nan")})

    def test_a_users_file_beside_the_description_is_not_lost(self):
        agent = fakes.Scripted(BOX, TWO)
        training.export(agent, self.folder / "policy")
        (self.folder / "policy/assets.extra/tf_serving_warmup_requests").touch()
        with self.assertRaisesRegex(SestetError, "is not such an export"):
            training.export(agent, self.folder / "policy")


class OnnxTest(fakes.QuickCase):
    def test_a_table_with_strings_ids_and_gaps(self):
        cities, offers = ["Oslo", "Zürich", "Lima"], ["none", "coupon", "gift"]
        rows = [
            f"{cities[i % 3]},{100 + i % 7},{i % 11 or ''},{offers[i // 3 % 3]},"
            f"{int(i % 3 == i // 3 % 3)}"
            for i in range(450)
        ]
        table = self.folder / "logs.csv"
        table.write_text("\n".join(["city,shop_id,age,action,reward", *rows]), "utf-8")
        run, out = self.folder / "run", self.folder / "policy.onnx"
        fakes.sestet("train", "LinUCB", "--data", table, "--run_dir", run, "--eager")
        inputs = training.export(run, out)["inputs"]
        self.assertCountEqual(inputs["observation_city"]["labels"], cities)
        self.assertCountEqual(read(out)["outputs"]["action"]["labels"], offers)
        columns = {
            "city": np.array([*cities, "Atlantis"], object),
            "shop_id": np.array(
                [100, 106, 7, 999], inputs["observation_shop_id"]["dtype"]
            ),
            "age": np.array([3, np.nan, 5, 1], inputs["observation_age"]["dtype"]),
        }
        named = {f"observation_{key}": x for key, x in columns.items()}
        (actions,) = onnxruntime.InferenceSession(out).run(["action"], named)
        expected = training.load_policy(run).act(columns).numpy()
        self.assertEqual(list(actions), [x.decode() for x in expected])
        self.assertEqual(list(actions[:3]), offers)

    def test_a_keras_encoder(self):
        layers = keras.layers
        encoder = keras.Sequential(
            [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.5)]
        )
        agent = agents.SAC(BOX, BOX, encoder=encoder, hidden_sizes=(4,))
        training.export(agent, out := self.folder / "policy.onnx")
        seen = np.float32(np.random.default_rng(0).uniform(-1, 1, [7, 3]))
        (got,) = onnxruntime.InferenceSession(out).run(None, {"observation": seen})
        self.assertAllClose(got, agent.act(seen, agent.initial_state(7), 0, True)[0])

    def test_a_model_that_acts_otherwise_is_not_written(self):
        def other(**batch):
            return {"action": np.zeros(len(batch["observation"]), np.int64)}

        with (
            mock.patch.object(onnx_graph, "runner", return_value=other),
            self.assertRaisesRegex(SestetError, "On 100% of random observations"),
        ):
            training.export(fakes.Scripted(BOX, TWO), self.folder / "policy.onnx")
        self.assertEmpty(list(self.folder.iterdir()))

    def test_without_the_extra(self):
        with (
            mock.patch.dict(sys.modules, tf2onnx=None),
            self.assertRaisesRegex(SestetError, "needs the 'onnx' extra"),
        ):
            training.export(fakes.Scripted(BOX, TWO), self.folder / "policy.onnx")


class QuantizingTest(fakes.QuickCase):
    def test_the_model_shrinks_and_the_reported_share_is_true(self):
        agent = agents.DQN(BOX, spaces.Discrete(200), hidden_sizes=(128, 128))
        paths = {x: self.folder / f"{x}.tflite" for x in ("int8", "float16")}
        in_float32 = 4 * sum(np.prod(x.shape) for x in agent.trainable_variables)
        for quantize, most in ("int8", 0.35), ("float16", 0.6):
            training.export(agent, paths[quantize], quantize=quantize)
            self.assertLess(paths[quantize].stat().st_size, most * in_float32)

        seen = np.float32(np.random.default_rng(1).uniform(-1, 1, [20_000, 3]))
        serve = Interpreter(str(paths["int8"])).get_signature_runner("serving_default")
        exact = agent.act(seen, agent.initial_state(len(seen)), 0, True)[0]
        share = np.mean(serve(observation=seen)["action"] != exact)
        self.assertGreater(share, 0.015)
        reported = read(paths["int8"])["quantized"]
        self.assertNear(reported.pop("differing"), share, 0.012)
        self.assertEqual(
            reported, {"to": "int8", "observations": 2000, "on": "random values"}
        )

    def test_a_recurrent_policy_is_compared_on_its_own_episodes(self):
        env = envs.load(fakes.Walk, 100)
        agent = agents.PPO(env.observation_spec, env.action_spec, recurrent=True)
        out = self.folder / "policy.tflite"
        changes = training.export(agent, out, quantize="float16", env=env)["quantized"]
        self.assertEqual(changes["on"], f"episodes of {env.name}")
        self.assertLess(changes["differing"], 0.02)

    def test_options_that_do_not_fit_the_format(self):
        for name, options, complaint in (
            ("policy", {"quantize": "int8"}, "Only LiteRT"),
            ("policy.tflite", {"quantize": "int4"}, "must be one of"),
            ("policy.onnx", {"versioned": True}, "Only SavedModels"),
        ):
            with self.assertRaisesRegex(SestetError, complaint):
                training.export(fakes.Scripted(BOX, TWO), self.folder / name, **options)
        self.assertEmpty(list(self.folder.iterdir()))


class VersionsTest(fakes.QuickCase):
    def steps_in(self, folder):
        return {int(x.name): read(x)["step"] for x in folder.iterdir()}

    def test_each_appears_whole_after_the_highest(self):
        models, agent, seen = self.folder / "models", fakes.Scripted(BOX, TWO), []
        (models / "0009").mkdir(parents=True)
        save = descriptions.save

        def save_and_look(*arguments):
            result = save(*arguments)
            seen.extend(x.name for x in models.glob("[0-9]*"))
            return result

        with mock.patch.object(descriptions, "save", save_and_look):
            written = training.export(agent, models, versioned=True)
        self.assertEqual(seen, ["0009"])
        self.assertCountEqual([x.name for x in models.iterdir()], ["0009", "10"])
        self.assertAllEqual(act(written["path"], [[0.0] * 3]), [1])
        with self.assertRaisesRegex(SestetError, "not a folder of versions"):
            training.export(agent, models / "10", versioned=True)

    def test_a_number_that_another_process_takes_is_left_to_it(self):
        agent = fakes.Scripted(BOX, TWO)
        training.export(agent, self.folder, versioned=True)
        agent.steps.assign(5)
        with mock.patch.object(versions, "next_number", side_effect=[1, 1, 2]):
            training.export(agent, self.folder, versioned=True)
        self.assertEqual(self.steps_in(self.folder), {1: 0, 2: 5})

    def test_a_url(self):
        for _ in range(2):
            written = training.export(
                fakes.Scripted(BOX, TWO), "ram://versions", versioned=True
            )
        self.assertEqual(written["path"], "ram://versions/2")
        self.assertAllEqual(act(written["path"], [[0.0] * 3]), [1])

    def train(self, steps, **settings):
        """Only the policy of step 10 is paid."""
        return fakes.trainer(
            lambda *specs: fakes.Scripted(*specs, plan=(0, 0, 1, 0)),
            envs.load(fakes.Counter),
            publish_to=self.folder / "models",
            checkpoint_every=5,
            eager=True,
            **settings,
        ).run(steps)

    def test_training_publishes_at_each_checkpoint(self):
        self.train(15, run_dir=self.folder / "run")
        models = self.folder / "models"
        self.assertEqual(self.steps_in(models), {1: 5, 2: 10, 3: 15})
        actions = [act(models / x, [[0.0]]) for x in "123"]
        self.assertAllEqual(actions, [[0], [1], [0]])

    def test_training_publishes_only_a_new_best(self):
        self.train(15, run_dir=self.folder / "run", publish_best=True, eval_every=5)
        self.assertEqual(self.steps_in(self.folder / "models"), {1: 5, 2: 10})

    def test_training_needs_no_run_directory_and_fails_only_for_its_last_version(self):
        self.train(5)
        self.assertLen(self.steps_in(self.folder / "models"), 1)
        with (
            mock.patch("os.rename", side_effect=PermissionError(13, "Denied")),
            self.assertWarnsRegex(UserWarning, "No version was published.*Denied"),
            self.assertRaisesRegex(SestetError, "last version was not.*Denied"),
        ):
            self.train(10, callbacks=[(lines := []).append], log_every=5)
        self.assertEqual(lines[-1]["step"], 10)

    def test_the_next_export_clears_what_a_killed_one_left(self):
        program = f"""
            import os
            from sestet import training
            from sestet.training.runs import files
            files.sync = lambda path: os.kill(os.getpid(), 9)
            training.export({str(RUN)!r}, {str(self.folder)!r}, versioned=True)
        """
        with fakes.Forked("-c", textwrap.dedent(program)) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), -9, process.output)
        self.assertLen(list(self.folder.glob(".*/new/saved_model.pb")), 1)
        with destinations.scratch_in(str(self.folder)) as of_a_living_export:
            training.export(RUN, self.folder, versioned=True)
            self.assertTrue(of_a_living_export.is_dir())
        self.assertEqual([x.name for x in self.folder.iterdir()], ["1"])

    def test_a_bad_folder_is_refused_before_training(self):
        with self.assertRaisesRegex(SestetError, "outside the run"):
            self.train(5, run_dir=self.folder)
        (self.folder / "models").write_text("A file.")
        with self.assertRaisesRegex(SestetError, "Cannot write"):
            self.train(5)

    def test_the_commands_and_servings_own_protos(self):
        run, models = shutil.copytree(RUN, self.folder / "run"), self.folder / "models"
        words = "train", "dqn", "CartPole-v1", "--run_dir", run, "--eager"
        words += "--gin_param=Trainer.eval_every=0", "--steps"
        fakes.sestet(*words, STEPS + 8, "--publish_to", models)
        fakes.sestet(*words, STEPS + 16)
        outcome = fakes.sestet("export", run, models, "--versioned")
        self.assertEqual(outcome.out, f"Wrote {models.resolve()}/2.\n")
        self.assertEqual(self.steps_in(models), {1: STEPS + 8, 2: STEPS + 16})

        seen = np.float32(np.random.default_rng(0).normal(size=[9, 4]))
        request = predict_pb2.PredictRequest(
            model_spec={"signature_name": "serving_default"},
            inputs={"observation": tf.make_tensor_proto(seen)},
        )
        request = predict_pb2.PredictRequest.FromString(request.SerializeToString())
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            graph = tf.compat.v1.saved_model.load(session, ["serve"], str(models / "2"))
            metadata = get_model_metadata_pb2.SignatureDefMap(
                signature_def=dict(graph.signature_def)
            )
            signature = metadata.signature_def[request.model_spec.signature_name]
            self.assertCountEqual(signature.inputs, request.inputs)
            taken = signature.inputs["observation"]
            self.assertEqual(taken.dtype, request.inputs["observation"].dtype)
            feed = {taken.name: tf.make_ndarray(request.inputs["observation"])}
            actions = session.run(signature.outputs["action"].name, feed)
        self.assertAllEqual(actions, training.load_policy(run).act(seen))

        tool = pathlib.Path(sys.executable).with_name("saved_model_cli")
        with fakes.Forked(tool, "show", "--all", "--dir", models / "2") as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)
            self.assertIn("name: serving_default_observation:0", process.output)
