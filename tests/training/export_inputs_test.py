"""What exports refuse, which specs they carry, and where they can be written."""

import functools
import pathlib
import shutil
import stat

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

from sestet import agents, envs, training, utils
from sestet.training.policies import policy_specs
from sestet.utils import SestetError
from tests.training import fakes
from tests.training.make_format_1 import RUN

SPACE = spaces.Dict(
    image=spaces.Box(0, 255, (2, 3), np.uint8),
    label=spaces.Discrete(4),
    x=spaces.Box(-1, 1, (4,)),
)
SOUND = {
    "image": np.full([4, 2, 3], 200, np.uint8),
    "label": np.int64([0, 1, 2, 3]),
    "x": np.zeros([4, 4], np.float32),
}
BAD_VALUES = (
    ({"x": np.full([4, 4], np.nan, np.float32)}, "observation/x is NaN"),
    ({"x": np.full([4, 4], -np.inf, np.float32)}, "observation/x is NaN or infinite"),
    ({"label": np.int64([0, 1, 99, 3])}, "observation/label is outside"),
)
BAD_SHAPES = (
    {"x": np.zeros([4], np.float32)},
    {"x": np.zeros([4, 1], np.float32)},
    {"x": np.zeros([1, 4], np.float32)},
    {"x": np.zeros([4, 4, 1], np.float32)},
    {"image": np.zeros([4, 3, 2], np.uint8)},
)


class Echo(fakes.Scripted):
    """Its action is the label, plus the first pixel."""

    def act(self, observation, state, seed, greedy=False):
        pixel = tf.cast(tf.reshape(observation["image"], [-1, 6])[:, 0], tf.int64)
        return observation["label"] + pixel, (), state


def flat(observation):
    return {f"observation_{name}": leaf for name, leaf in observation.items()}


class InputsTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.agent = Echo(SPACE, spaces.Discrete(300))
        for name in ("policy", "policy.tflite"):
            training.export(cls.agent, cls.shared / name)
        cls.policy = tf.saved_model.load(str(cls.shared / "policy"))

    def serve(self, observation):
        tensors = tf.nest.map_structure(tf.constant, flat(observation))
        return self.policy.signatures["serving_default"](**tensors)["action"]

    def test_every_function_refuses_nan_and_unknown_labels(self):
        for call in (
            self.serve,
            self.policy.act,
            lambda x: self.policy.step(observation=x, state={})[0],
            lambda x: self.policy.sample(x, {}, 0)[0],
        ):
            self.assertAllEqual(call(SOUND), [200, 201, 202, 203])
            for change, message in BAD_VALUES:
                with self.assertRaisesRegex(tf.errors.InvalidArgumentError, message):
                    call(SOUND | change)

    def test_the_signature_refuses_other_shapes(self):
        for change in BAD_SHAPES:
            with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "expected sha"):
                self.serve(SOUND | change)

    def test_litert_refuses_them_all(self):
        def serve(observation):
            interpreter = Interpreter(str(self.shared / "policy.tflite"))
            return interpreter.get_signature_runner()(**flat(observation))["action"]

        self.assertAllEqual(serve(SOUND), [200, 201, 202, 203])
        for change in (*BAD_SHAPES, *(change for change, _ in BAD_VALUES)):
            with self.assertRaises(RuntimeError, msg=change):
                serve(SOUND | change)

    def test_litert_of_a_released_run_refuses_an_observation_without_a_batch(self):
        training.export(RUN, self.folder / "old.tflite")
        serve = Interpreter(str(self.folder / "old.tflite")).get_signature_runner()
        with self.assertRaises(RuntimeError):
            serve(observation=np.zeros(4, np.float32))
        self.assertLen(serve(observation=np.zeros([1, 4], np.float32))["action"], 1)

    def test_pixels_are_cast_only_if_nothing_is_lost(self):
        for dtype in (np.int64, np.float32, np.float64):
            usual = {"image": SOUND["image"].astype(dtype), "x": np.zeros([4, 4])}
            self.assertAllEqual(self.policy.act(SOUND | usual), [200, 201, 202, 203])
        lists = {name: leaf.tolist() for name, leaf in SOUND.items()}
        self.assertAllEqual(self.policy.act(lists), [200, 201, 202, 203])
        agent = agents.A2C(SPACE, spaces.Discrete(2), hidden_sizes=(2,))
        whole = SOUND | {"image": np.float32(SOUND["image"])}
        self.assertAllEqual(agent.value(whole, {}), agent.value(SOUND, {}))
        for pixel in (0.7, 300, np.float32(-1)):
            lossy = SOUND | {"image": np.full([4, 2, 3], pixel)}
            for call, error in (
                (self.policy.act, tf.errors.InvalidArgumentError),
                (lambda x: self.policy.step(x, {}), tf.errors.InvalidArgumentError),
                (lambda x: agent.act(x, {}, 0), SestetError),
                (lambda x: agent.value(x, {}), SestetError),
            ):
                with self.assertRaisesRegex(error, "image: expected dtype uint8, got"):
                    call(lossy)

    def test_an_export_carries_its_specs(self):
        self.assertEqual(
            policy_specs.carried_by(self.policy), policy_specs.leaves_of(self.agent)
        )


class Pole(fakes.Walk):
    """Has the specs that it is given."""

    def __init__(self, observation_spec, action_spec):
        self.observation_spec, self.action_spec = observation_spec, action_spec
        super().__init__()


class FitTest(fakes.TestCase):
    def test_other_bounds_are_named(self):
        def task(label=3, x=1.0, action=1):
            observation = {
                "label": utils.Spec([], tf.int64, 0, label, categorical=True),
                "x": utils.Spec([2], tf.float32, 0, x),
            }
            return Pole(observation, utils.Spec([], tf.int64, 0, action))

        env = task()
        agent = fakes.Scripted(env.observation_spec, env.action_spec)
        training.export(agent, self.folder)
        policy = tf.saved_model.load(str(self.folder))
        for other, message in (
            (
                task(action=100),
                "action: expected values from 0 to 1, got from 0 to 100",
            ),
            (task(label=7), "label: expected values from 0 to 3, got from 0 to 7"),
        ):
            with self.assertRaisesRegex(SestetError, message):
                training.evaluate(policy, other)
        with self.assertWarnsRegex(UserWarning, "x: expected values from 0.0 to 1.0"):
            policy_specs.require_fit(policy, task(x=2.0))

    def test_a_released_run_is_checked_by_its_record_and_its_export_by_shapes(self):
        wider = Pole(utils.Spec([4]), utils.Spec([], tf.int64, 0, 2, categorical=True))
        with self.assertRaisesRegex(SestetError, "from 0 to 1, got from 0 to 2"):
            training.evaluate(RUN, wider)
        policy = tf.saved_model.load(str(fakes.checkpoints(RUN)[-1] / "policy"))
        policy_specs.require_fit(policy, envs.load("CartPole-v1"))
        with self.assertRaisesRegex(SestetError, r"action: expected int64 \[\], got"):
            training.evaluate(policy, Pole(utils.Spec([4]), utils.Spec([1])))

    def test_a_record_gives_back_every_kind_of_bound(self):
        record = {
            "action/a": "float32 [2] from [-inf, 0.5] to [1.0, inf]",
            "action/b": "bool [] from False to True",
            "observation": "uint8 [3, 4]",
            "agent": "DQN",
        }
        expected = {
            "action/a": utils.Spec([2], tf.float32, [-np.inf, 0.5], [1, np.inf]),
            "action/b": utils.Spec([], tf.bool),
            "observation": tf.TensorSpec([3, 4], tf.uint8),
        }
        self.assertEqual(policy_specs.from_experiment(record), expected)


class DestinationsTest(fakes.TestCase):
    def test_urls_are_written_through_gfile(self):
        agent = functools.partial(
            fakes.Scripted, spaces.Box(0, 1, (1,)), spaces.Discrete(3)
        )
        self.addCleanup(tf.io.gfile.rmtree, "ram://bucket")
        for action, kind in ((1, str), (2, pathlib.Path)):
            training.export(agent([action]), kind("ram://bucket/policy"))
            policy = tf.saved_model.load("ram://bucket/policy")
            self.assertAllEqual(policy.act([[0.0]]), [action])
        training.export(agent(), "ram://bucket/policy.tflite")
        fakes.sestet("plot", RUN, "--out=ram://bucket/curves.png")
        for name, mark in (("policy.tflite", b"TFL3"), ("curves.png", b"PNG")):
            with tf.io.gfile.GFile(f"ram://bucket/{name}", "rb") as file:
                self.assertIn(mark, file.read(8))
        for path, message in (
            ("ram://bucket", "is not such an export"),
            ("nowhere://bucket/policy", "Cannot write to nowhere://"),
            (None, "Expected a path, got None"),
        ):
            with self.assertRaisesRegex(SestetError, message):
                training.export(agent(), path)
        self.assertFalse(pathlib.Path("ram:").exists())

    def test_a_url_is_no_run_directory(self):
        for words in ("train ppo CartPole-v1 --run_dir", "eval", "plot"):
            outcome = fakes.sestet(*words.split(), "ram://bucket/run")
            self.assertRefused(outcome, "ram://bucket/run cannot be a run directory")
        self.assertEqual(
            training.read_metrics(f"file://{RUN}"), training.read_metrics(RUN)
        )

    def test_a_read_only_run_whose_name_looks_like_a_glob(self):
        run = shutil.copytree(RUN, self.folder / "lr[0.1]*")
        for path in (run, *run.rglob("*")):
            path.chmod(0o555)
        training.export(run, out := self.folder / "out")
        for path in (out, *out.rglob("*")):
            self.assertTrue(path.stat().st_mode & stat.S_IWUSR, path)
        observation = np.float32(np.random.default_rng(0).normal(size=[16, 4]))
        policy = tf.saved_model.load(str(out))
        self.assertAllEqual(
            training.load_policy(run).act(observation), policy.act(observation)
        )

    def test_nothing_is_written_among_a_runs_checkpoints(self):
        run = shutil.copytree(RUN, self.folder / "run")
        (link := self.folder / "link").symlink_to(fakes.checkpoints(run)[-1])
        before = fakes.contents(run)
        for path in (link / "policy", run / "workers/1/checkpoints/9/a.tflite"):
            with self.assertRaisesRegex(SestetError, "among the checkpoints"):
                training.export(run, path, best=True)
        self.assertEqual(fakes.contents(run), before)
