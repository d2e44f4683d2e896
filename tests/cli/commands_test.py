"""Each command, and what it says about a user's mistakes."""

import codecs
import json
import shutil
import sys
from unittest import mock

import gin
import imageio.v2 as imageio
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from sestet import training
from sestet.cli import usage
from sestet.training import experiment
from tests.training import fakes
from tests.training.make_format_1 import RUN

WALK = "tests.training.fakes:Walk"


class UsageTest(fakes.TestCase):
    def test_help_does_not_import_tensorflow(self):
        program = (
            "import sys; from sestet.cli.main import main; main(['--help']); "
            "main(['train', '--help']); sys.exit('tensorflow' in sys.modules)"
        )
        with fakes.Process("-c", program) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)
            for word in (*usage.COMMANDS, "--gin_param", "--workers"):
                self.assertIn(word, process.output)

    def test_malformed_command_lines(self):
        for line, pattern in {
            "trian ppo CartPole-v1": "Did you mean 'train'",
            "train ppo": r"Usage: sestet train AGENT \[ENV\].*Give ENV or --data",
            "estimate run": "Give --data",
            "train ppo CartPole-v1 --stpes 5": "stpes.*steps",
            "train ppo CartPole-v1 --steps 1.5": "whole number",
            "train ppo CartPole-v1 --workers 0": "1 or more",
            "export a b --format torch": "savedmodel.litert.onnx",
            "plot": "Usage: sestet plot DIR",
        }.items():
            self.assertRefused(fakes.sestet(*line.split()), pattern, status=2)

    def test_flags_take_all_of_absls_forms(self):
        for words, name, value in (
            ("--eager --noeager", "eager", False),
            ("--eager --eager=false", "eager", False),
            ("-steps 1e6", "steps", 10**6),
            ("--steps=100_000", "steps", 10**5),
            ("--run_dir -a", "run_dir", "-a"),
        ):
            flags = usage.parse("train", ["ppo", *words.split(), "CartPole-v1"])[1]
            self.assertEqual(flags[name].value, value, words)

    def test_flags_may_be_spelt_with_hyphens(self):
        words = ["ppo", "--run-dir", "a-b", "CartPole-v1", "--gin-param=x.y=-1"]
        arguments, flags = usage.parse("train", words)
        self.assertEqual(arguments, ["ppo", "CartPole-v1"])
        self.assertEqual((flags.run_dir, flags.gin_param), ("a-b", ["x.y=-1"]))


class BadInputTest(fakes.TestCase):
    def train(self, *words, run_dir="run"):
        return fakes.sestet("train", *words, "--run_dir", self.folder / run_dir)

    def test_unknown_names_get_the_nearest_and_nothing_is_written(self):
        for words, pattern in {
            ("ppp", "CartPole-v1"): "Unknown agent 'ppp'. Did you mean 'PPO'",
            ("nowhere:Agent", "CartPole-v1"): "Cannot load the agent",
            ("json:loads", "CartPole-v1"): "is not a subclass of agents.Agent",
            ("ppo", "cartpole-v1"): "Did you mean 'CartPole-v1'",
            ("dqn", "Pendulum-v1"): "DQN needs discrete actions",
            ("ppo", "CartPole-v1", "--gin_file=none.gin"): "Cannot read the gin file",
        }.items():
            self.assertRefused(self.train(*words), pattern)
        self.assertEmpty(list(self.folder.iterdir()))

    def test_bad_bindings(self):
        for binding, pattern in {
            "PPO.lerning_rate=1e-3": "Did you mean 'learning_rate'",
            "PP0.learning_rate=1e-3": "nothing named 'PP0'. Did you mean 'PPO'",
            "PPO.learning_rate=@LinearShedule()": "Did you mean 'LinearSchedule'",
            "PPO.learning_rate=@LinearSchedule()": None,
            "PPO.learning_rate=@other/LinearSchedule": "needs its parentheses",
            "PPO.learning_rate=%RATE": "RATE",
            "PPO.learning_rate=0,001": "Python literal",
            "PPO.learning_rate": "Name.setting = value",
            "PPO.distribution=beta": "strings in plain quotes",
            "PPO.epochs=0": "PPO.epochs must be a positive integer",
            "PPO.seed=1": "Use --seed",
            "Trainer.seed=1": "Use --seed",
            "Trainer.log_every='often'": "Trainer.log_every must be",
            "Trainer.eval_env=%ENV": "ENV",
            "PPO.normalize_advantages=false": "Write False, not false",
            "a=%a": "%a is defined in terms of itself",
            "PPO.hidden_sizes=" + "[" * 99 + "]" * 99: "nested too deeply",
            "PPO.learning_rate=1e999": "PPO.learning_rate must be",
            "PPO.hidden_sizes=(10000000,)": "16,384",
            "Run.seed=9223372036854775808": "seed must be",
            "Run.num_envs=1000000000": "num_envs must be at most",
            "envs.load.subprocess='no'": "subprocess must be",
            "learning_rate=0.1": "Did you mean 'PPO.learning_rate'",
        }.items():
            outcome = self.train("ppo", WALK, f"--gin_param={binding}")
            self.assertRefused(outcome, pattern or "LinearSchedule.*start")
        self.assertEmpty(list(self.folder.iterdir()))

    def test_missing_extras(self):
        for module, words, extra in (
            ("Box2D", ["train", "ppo", "LunarLander-v3"], "box2d"),
            ("matplotlib.figure", ["plot", RUN], "plot"),
            ("imageio.v2", ["play", RUN], "play"),
        ):
            with mock.patch.dict(sys.modules, {module: None}):
                self.assertRefused(fakes.sestet(*words), rf"pip install .*\[{extra}\]")

    def test_folders_that_cannot_be_written_or_hold_something_else(self):
        (self.folder / "notes").write_text("Mine.")
        shutil.copytree(RUN, self.folder / "run")
        before = fakes.contents(self.folder)
        scripted = "tests.training.fakes:Scripted", WALK
        for outcome, pattern in (
            (self.train(*scripted, run_dir="notes/run"), "Cannot write to"),
            (self.train(*scripted, run_dir="."), "holds files that are not a run's"),
            (self.train("ppo", "CartPole-v1"), "its agent is 'DQN', not 'PPO'"),
            (self.train("dqn", "Acrobot-v1"), "its environment is 'CartPole-v1'"),
            (self.train("dqn", "CartPole-v1", "--seed=1"), "its seed is 0, not 1"),
            (
                self.train("dqn", "CartPole-v1", "--gin_param=DQN.double=False"),
                "its agent.double is True, not False",
            ),
            (fakes.sestet("eval", self.folder), "is not a run directory"),
            (
                fakes.sestet("eval", RUN, "--env=Acrobot-v1"),
                r"observation: expected float32 \[4\], got float32 \[6\]",
            ),
            (fakes.sestet("export", RUN, self.folder / "notes/x"), "Cannot write to"),
            (fakes.sestet("plot", RUN, "--metric=los"), "Did you mean 'loss'"),
            (fakes.sestet("plot", RUN, "--out", self.folder / "notes"), "must end in"),
            (fakes.sestet("play", RUN, "--out", self.folder / "notes"), "must end in"),
        ):
            self.assertRefused(outcome, pattern)
        self.assertEqual(fakes.contents(self.folder), before)


class ConfigurationTest(fakes.TestCase):
    def test_flags_beat_bindings_which_beat_files_which_beat_the_preset(self):
        (self.folder / "base.gin").write_text("PPO.discount = 0.5\nPPO.value_cost = 2")
        (path := self.folder / "own.gin").write_text(
            "include 'base.gin'\nPPO.epochs = 77\nRun.steps = 1"
        )
        bindings = ["PPO.discount = 0.25", "Run.steps = 2"]
        preset, _ = experiment.configure(
            "Ppo", "CartPole-v1", None, [path], bindings, {"Run.steps": 3}
        )
        self.assertEqual(preset, "ppo_CartPole-v1.gin")
        names = ("PPO.value_cost", "PPO.epochs", "PPO.discount", "Run.steps")
        self.assertEqual(
            [gin.query_parameter(name) for name in names], [2, 77, 0.25, 3]
        )

    def test_a_file_reads_the_same_however_it_was_saved(self):
        text = "# Réglages\nPPO.epochs = 3\n\nPPO.hidden_sizes = (\n    8,\n    8)\n"
        windows, path = text.replace("\n", "\r\n"), self.folder / "saved.gin"
        for data in (
            codecs.BOM_UTF8 + windows.encode(),
            text.replace("\n", "\r").rstrip().encode(),
            text.replace(" = ", "\xa0=\t").encode(),
            text.replace("PPO", "  PPO").encode(),
        ):
            path.write_bytes(data)
            gin.clear_config()
            experiment.configure("ppo", WALK, None, [path])
            self.assertEqual(
                gin.get_bindings("PPO"), {"epochs": 3, "hidden_sizes": (8, 8)}
            )

    def test_a_file_in_another_encoding_is_refused(self):
        for encoding in ("utf-16", "cp1252"):
            (path := self.folder / "own.gin").write_text("# Réglages", encoding)
            outcome = fakes.sestet("train", "ppo", WALK, "--gin_file", path)
            self.assertRefused(outcome, "own.gin is not UTF-8. Save it as UTF-8")

    def test_an_error_names_the_file_and_the_line(self):
        (path := self.folder / "own.gin").write_bytes(
            b"\r\n# Note\r\nPPO.epoch = 3\r\n"
        )
        outcome = fakes.sestet("train", "ppo", WALK, "--gin_file", path)
        self.assertRefused(outcome, "own.gin, line 3: .* Did you mean 'epochs'")

    def test_very_deep_brackets_and_false_are_explained_with_their_line(self):
        path = self.folder / "own.gin"
        for value, pattern in (
            ("[" * 2000 + "]" * 2000, "nested too deeply"),
            ("false", "line 6: Write False"),
        ):
            path.write_text("\n" * 5 + f"PPO.recurrent = {value}")
            outcome = fakes.sestet("train", "ppo", WALK, "--gin_file", path)
            self.assertRefused(outcome, f"own.gin.*{pattern}")

    def test_gins_own_features_work_and_the_run_resumes(self):
        (self.folder / "far").mkdir()
        (self.folder / "far" / "short.gin").write_text("A2C.rollout_length = 2")
        gin.add_config_file_search_path(str(self.folder / "far"))
        (path := self.folder / "own.gin").write_text(
            "from __gin__ import dynamic_registration\n"
            "from sestet import agents\n"
            "import sonnet as snt\n"
            "include 'short.gin'\n"
            "agents.A2C.encoder = @shared/gin.singleton()\n"
            "shared/gin.singleton.constructor = @snt.Linear\n"
            "snt.Linear.output_size = 3\n"
        )
        words = ["train", "a2c", "Pendulum-v1", "--run_dir", self.folder / "run"]
        words += ["--eager", "--gin_param=Trainer.eval_every=0"]
        self.enterContext(fakes.without_policies())
        first = fakes.sestet(*words, "--gin_file", path, "--steps=1")
        self.assertIn("is at step 16.", first.out, first)
        self.assertIn("is at step 32.", fakes.sestet(*words, "--steps=17").out)
        saved = fakes.saved_tensors(fakes.checkpoints(self.folder / "run")[-1])
        self.assertEqual(saved["agent/trunk/encoder/network/w"].shape, (3, 3))

    def test_a_schedule_of_the_users_leaves_the_presets_alone(self):
        values = ("start = 0.05", "end = 0.0", "steps = 9")
        bindings = [f"LinearSchedule.{value}" for value in values]
        bindings.append("PPO.entropy_cost = @LinearSchedule()")
        experiment.configure("ppo", "CartPole-v1", None, (), bindings)
        settings = gin.get_bindings("PPO")
        self.assertEqual(settings["entropy_cost"].start, 0.05)
        self.assertEqual(settings["learning_rate"].start, 1e-3)

    def test_bindings_that_nothing_takes_are_named(self):
        bindings = fakes.params(
            "SAC.discount=0.5",
            "A2C.entropy_cost=@bonus/LinearSchedule()",
            "LinearSchedule.start=1",
            "LinearSchedule.end=1",
            "bonus/LinearSchedule.end=0",
            "bonus/LinearSchedule.steps=9",
            "A2C.rollout_length=1",
            "Trainer.eager=True",
            "Trainer.eval_every=0",
        )
        unused = "does not use LinearSchedule.end, SAC.discount.$"
        with self.assertWarnsRegex(UserWarning, unused), fakes.without_policies():
            fakes.sestet(
                "train", "a2c", WALK, "--steps=1", "--run_dir", self.folder, *bindings
            )

    def test_an_environment_keeps_its_bindings_in_other_processes_and_in_eval(self):
        words = [
            "train",
            "tests.training.fakes:Scripted",
            "tests.cli.registering:Paying-v0",
        ]
        words += ["--run_dir", self.folder, "--num_envs=1", "--steps=5"]
        bindings = ("make.pay=7.0", "envs.load.subprocess=True", "Trainer.eval_every=0")
        self.assertEqual(fakes.sestet(*words, *fakes.params(*bindings)).status, 0)
        self.assertEqual(training.read_metrics(self.folder)[-1]["episode_return"], 35)
        outcome = fakes.sestet("eval", self.folder, "--json", "--episodes=1")
        self.assertEqual(json.loads(outcome.out)["mean_return"], 35)


class CommandsTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.words = ["train", "tests.training.fakes:Scripted", WALK, "--num_envs=1"]
        cls.words += ["--run_dir", cls.shared, "--gin_param=Trainer.eval_every=0"]
        cls.trained = fakes.sestet(*cls.words, "--steps=10", "--eager")

    def test_train_says_where_the_run_is_and_does_not_repeat_it(self):
        self.assertEqual(self.trained.out, f"{self.shared} is at step 10.\n")
        before = fakes.contents(self.shared / "checkpoints")
        self.assertEqual(fakes.sestet(*self.words).out, self.trained.out)
        self.assertEqual(fakes.contents(self.shared / "checkpoints"), before)
        experiment.configure("tests.training.fakes:Scripted", WALK, self.shared)
        self.assertFalse(gin.query_parameter("Trainer.eager"))

    def test_eval(self):
        outcome = fakes.sestet("eval", self.shared, "--json", "--episodes=13")
        result = json.loads(outcome.out)
        self.assertEqual(result["episodes"], 13)
        self.assertEqual(result["mean_return"], result["mean_length"])
        self.assertBetween(result["mean_return"], 3, 6)
        self.assertRefused(
            fakes.sestet("eval", self.shared, "--best"), "no best policy"
        )

    def test_eval_reports_an_empty_mask(self):
        empty = lambda _, state: {"action_mask": state > [9.0] * 3, "position": state}  # noqa: E731
        with mock.patch.object(fakes.Walk, "observe", empty):
            outcome = fakes.sestet("eval", self.shared)
        self.assertRefused(outcome, "Walk: observation/action_mask allows no action")

    def test_export_to_litert(self):
        path = self.folder / "new" / "policy.tflite"
        outcome = fakes.sestet("export", RUN, path, "--format=litert")
        self.assertEqual(outcome, (0, f"Wrote {path}.\n", ""))
        observation = np.float32(np.random.default_rng(0).normal(size=[64, 4]))
        self.assertAllEqual(
            Interpreter(str(path)).get_signature_runner()(observation=observation)[
                "action"
            ],
            training.load_policy(RUN).act(observation),
        )

    def test_play_draws_each_step_of_one_episode(self):
        for name in ("walk.gif", "walk.mp4"):
            outcome = fakes.sestet("play", self.shared, "--out", self.folder / name)
            with imageio.get_reader(self.folder / name) as reader:
                frames = [frame[..., 0].astype(int) for frame in reader]
            self.assertIn(f"{len(frames)} steps, return {len(frames)}.00", outcome.out)
            places = [frame.sum(0).argmax() for frame in frames]
            self.assertAllInRange(np.diff(places), 3, 7)
        self.assertLen(list(self.folder.iterdir()), 2)

    def test_play_draws_gymnasiums_own_task_for_an_in_graph_run(self):
        fakes.sestet("play", RUN, "--out", self.folder / "pole.gif")
        self.assertEqual(imageio.imread(self.folder / "pole.gif").shape[:2], (400, 600))

    def test_check_env(self):
        outcome = fakes.sestet("check-env", "tests.training.fakes:Counter")
        self.assertEqual(outcome.status, 0, outcome)
