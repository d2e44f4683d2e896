"""The cache of compiled code and the choice of threads change no result."""

import bisect
import json
import os
import unittest
from unittest import mock

import gin
import tensorflow as tf

from sestet import agents, envs
from sestet.cli import compile_cache
from sestet.training.configuration import threads
from tests.training import fakes

# Each command is a new process to XLA, and all share one import of TensorFlow.
COMMANDS_IN_TURN = """
import json, os, sys
from sestet.cli.main import main
main(["list"])
from tests.training import fakes
for words in json.loads(sys.argv[1]):
    if not os.fork():
        with fakes.without_policies():
            os._exit(main(words))
    assert os.wait()[1] == 0
"""


@unittest.skipIf(fakes.IS_OLD, "It is off with this TensorFlow.")
class CacheTest(fakes.TestCase):
    def test_an_entry_serves_only_its_own_program_and_only_if_it_is_sound(self):
        runs = [self.folder / name for name in ("first", "second", "other")]
        words = ["train", "a2c", "CartPole-v1", "--steps=256"]
        words += fakes.params("Trainer.eval_every=0", "A2C.hidden_sizes=(4,)")
        commands = [[*words, f"--run_dir={run}"] for run in runs]
        commands[2] += fakes.params("A2C.normalize_rewards=False")
        cache = self.folder / 'my "cache"'
        variables = {"XDG_CACHE_HOME": str(cache), "TF_XLA_FLAGS": ""}
        program = "-c", COMMANDS_IN_TURN, json.dumps(commands)
        with fakes.Process(*program, **variables) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)

        saved = [fakes.checkpoints(run)[-1] for run in runs]
        first, second, other = (fakes.saved_tensors(x, ["agent"]) for x in saved)
        self.assertSameBits(first, second)
        weights = "agent/heads/policy/head/linear/w"
        self.assertNotAllEqual(first[weights], other[weights])
        ends = [os.path.getmtime(x) for x in saved]
        entries = sorted(cache.glob("sestet/*.pb"), key=os.path.getsize)
        writers = {runs[bisect.bisect_left(ends, x.stat().st_mtime)] for x in entries}
        self.assertEqual(writers, {runs[0], runs[2]})

        with entries.pop().open("r+b") as file:
            file.seek(-2000, os.SEEK_END)
            file.write(b"\xff" * 128)
        self.flags(**variables)  # As the next command begins.
        self.assertCountEqual(cache.glob("sestet/*.pb"), entries)

    def flags(self, **variables):
        variables = {"XDG_CACHE_HOME": str(self.folder), "TF_XLA_FLAGS": ""} | variables
        with mock.patch.dict(os.environ, variables):
            compile_cache.turn_on()
            return os.environ["TF_XLA_FLAGS"]

    def test_other_options_of_xla_have_other_entries(self):
        self.assertEqual(self.flags(), self.flags())
        self.assertNotEqual(self.flags(), self.flags(XLA_FLAGS="--another"))

    def test_it_is_off_if_the_user_has_chosen_or_the_folder_is_unusable(self):
        own = "--tf_xla_persistent_cache_directory="
        self.assertEqual(self.flags(TF_XLA_FLAGS=own), own)
        (self.folder / "sestet").write_text("A file.")
        self.assertEqual(self.flags(), "")

    def test_it_is_off_if_another_user_could_write_to_it(self):
        self.assertNotEmpty(self.flags())
        for folder in (self.folder / "sestet", self.folder):
            folder.chmod(0o777)
            self.assertEqual(self.flags(), "")
            folder.chmod(0o700)
        with mock.patch("os.geteuid", return_value=os.geteuid() + 1):
            self.assertEqual(self.flags(), "")

    def test_the_entries_that_were_used_last_are_kept(self):
        (self.folder / "sestet").mkdir(0o700)
        for i in range(105):
            (path := self.folder / "sestet" / f"{i}.pb").touch()
            os.utime(path, (i, 0))
        self.flags()
        kept = [int(x.stem) for x in self.folder.glob("sestet/*")]
        self.assertCountEqual(kept, range(5, 105))


class ThreadsTest(fakes.TestCase):
    def test_which_runs_are_light(self):
        self.addCleanup(gin.clear_config)
        env = envs.load("Pendulum-v1", 8)
        for agent, binding, expected in (
            (agents.PPO, "", True),
            (agents.PPO, "PPO.hidden_sizes = (512,)", False),
            (agents.PPO, "PPO.encoder = @LayerNormMLP()", False),
            (agents.SAC, "", False),
            (agents.SAC, "SAC.hidden_sizes = (64, 64)", True),
            (agents.CrossQ, "CrossQ.hidden_sizes = (64, 64)", False),
            (fakes.Scripted, "", False),
        ):
            gin.clear_config()
            gin.parse_config(binding)
            self.assertEqual(threads.is_light(agent, env), expected, (agent, binding))

    def test_a_process_that_has_run_an_op_is_left_as_it_is(self):
        env = envs.load("Pendulum-v1")
        env.reset(0)
        self.assertTrue(threads.choose(agents.PPO, env))
        self.assertEqual(tf.config.threading.get_intra_op_parallelism_threads(), 0)
