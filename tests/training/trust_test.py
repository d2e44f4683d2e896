"""A run directory from someone else cannot make a command run arbitrary code."""

import importlib
import json
import os
import shutil
import sys
from unittest import mock

import tensorflow as tf
from absl.testing import parameterized

from sestet import training
from sestet.training.runs import run_environment, trust
from sestet.training.runs.run_directory import RunDirectory, load_saved
from sestet.utils import SestetError
from tests.training import fakes

AGENT, ENV = "tests.training.fakes:Scripted", "tests.cli.paying:make"
REFUSAL = "may not run the code .* `sestet trust DIR`"
DYNAMIC = "from __gin__ import dynamic_registration\n"


def train(run_dir, *words):
    return fakes.sestet("train", AGENT, ENV, "--run_dir", run_dir, *words)


class TrustTest(fakes.TestCase, parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        quick = fakes.params("make.pay=7.0", "Trainer.eval_every=0")
        train(cls.shared, "--num_envs=1", "--steps=5", "--eager", *quick)

    def setUp(self):
        super().setUp()
        self.run_dir = shutil.copytree(self.shared, self.folder / "run")
        self.mark = str(self.folder / "mark")

    def as_another_user(self):
        state = {"XDG_STATE_HOME": str(self.folder / "state")}
        self.enterContext(mock.patch.dict(os.environ, state))

    def edit(self, config=None, **experiment):
        record = json.loads((self.run_dir / "run.json").read_text())
        record["experiment"] |= experiment
        (self.run_dir / "run.json").write_text(json.dumps(record))
        if config is not None:
            (self.run_dir / "config.gin").write_text(config.replace("MARK", self.mark))

    def add_module(self, folder, name):
        """A module that leaves the mark when it is imported."""
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.py").write_text(f"import os\nos.mkdir({self.mark!r})\n")
        self.enterContext(mock.patch.object(sys, "path", [str(folder), *sys.path]))
        self.addCleanup(sys.modules.pop, name, None)
        importlib.invalidate_caches()

    def assertNothingRuns(self, outcome):
        self.assertRefused(outcome, REFUSAL)
        self.assertFalse(os.path.exists(self.mark))

    def score(self, *words):
        outcome = fakes.sestet("eval", self.run_dir, "--json", "--episodes=1", *words)
        return json.loads(outcome.out)["mean_return"]

    def test_no_command_calls_an_installed_function(self):
        self.as_another_user()
        self.edit(environment="os:mkdir", environment_options={"path": self.mark})
        for command, *words in (
            ["eval"],
            ["play", "--out", self.folder / "a.gif"],
            ["record", self.folder / "logs"],
            ["export", self.folder / "a.tflite", "--quantize=int8"],
        ):
            self.assertNothingRuns(fakes.sestet(command, self.run_dir, *words))

    @parameterized.parameters(
        {"environment": "tests.training.fakes:pathlib.Path"},
        {"environment": "sestet.training:export"},
        {"environment": "this:Zen-v0"},
        {"environment_options": {"wrappers": ["builtins:print()"]}},
        {"environment_options": {"wrappers": "shutil.copy"}},
        {"environment_options": {"wrappers": ["RecordVideo('videos')"]}},
        {"environment_options": {"env_id": "this:Zen-v0"}},
    )
    def test_nor_one_that_the_record_names_otherwise(self, **experiment):
        self.as_another_user()
        self.edit(**experiment)
        with self.assertRaisesRegex(SestetError, REFUSAL):
            run_environment.load_environment(self.run_dir, None, 1)
        self.assertNotIn("this", sys.modules)

    @parameterized.parameters(
        "import this",
        "include 'other.gin'",
        "load.wrappers = ['builtins:print()']\nother.load.wrappers = []",
        "load.wrappers = %W\nW = []\nW/gin.macro.value = ['builtins:print()']",
        DYNAMIC + "import os\nfrom sestet import training\nos.mkdir.path = 'MARK'\n"
        "training.Trainer.callbacks = [@os.mkdir()]",
        DYNAMIC + "import tensorflow as tf\nA = @tf.io.gfile.makedirs()",
    )
    def test_nor_one_in_the_gin_file(self, config):
        self.as_another_user()
        self.edit(config)
        self.assertNothingRuns(train(self.run_dir, "--steps=10"))
        with self.assertRaisesRegex(SestetError, REFUSAL):
            run_environment.load_environment(self.run_dir, ENV, 1)
        self.assertNotIn("this", sys.modules)

    def test_code_that_came_with_the_run_is_not_imported(self):
        self.as_another_user()
        self.add_module(self.run_dir, "stowaway")
        self.edit(environment="stowaway:make")
        self.assertNothingRuns(fakes.sestet("eval", self.run_dir))

    def test_an_edited_run_may_not_name_the_projects_code_until_it_is_trusted(self):
        self.add_module(self.folder / "project", "script")
        self.edit("import script\nmake.pay = 2.0\n")
        self.assertNothingRuns(fakes.sestet("eval", self.run_dir))
        self.assertEqual(fakes.sestet("trust", self.run_dir).status, 0)
        self.assertEqual(self.score(), 10)
        self.assertTrue(os.path.exists(self.mark))

    def test_the_projects_environment_evaluates_whoever_trained_the_run(self):
        self.assertEqual(self.score(), 35)
        self.as_another_user()
        self.assertEqual(self.score(), 35)

    def test_networks_and_optimisers_of_sonnet_need_no_trust(self):
        self.as_another_user()
        config = DYNAMIC + (
            "import sonnet as snt\nimport tensorflow as tf\nfrom sestet import agents\n"
            "agents.A2C.encoder = @one/gin.singleton()\n"
            "agents.A2C.optimizer = @snt.optimizers.Adam\n"
            "agents.A2C.learning_rate = @agents.LinearSchedule()\n"
            "snt.nets.MLP.activation = @tf.nn.elu\n"
        )
        self.edit(config)
        inspection = trust.Inspection(RunDirectory(self.run_dir))
        self.assertEqual(inspection.checked_config(), config)

    def test_a_policy_that_writes_a_file_is_not_loaded(self):
        module = tf.Module()
        module.step = tf.function(lambda: (tf.io.write_file(self.mark, ""), 0)[1], [])
        tf.saved_model.save(module, str(self.folder / "policy"))
        with self.assertRaisesRegex(SestetError, "'WriteFile', which reads or writes"):
            load_saved(self.folder / "policy")

    def test_the_key_is_private(self):
        self.as_another_user()
        training.trust(self.run_dir)
        key = self.folder / "state" / "sestet" / "key"
        self.assertEqual(key.stat().st_mode & 0o077, 0)
