"""Data-parallel training, on two real processes that talk over loopback."""

import contextlib
import json
import os
import pickle
import re
import signal
from unittest import mock

import numpy as np

from benchmarks.workers import loopback_configs
from sestet import agents, training, utils
from tests.training import fakes, worker_program


@contextlib.contextmanager
def cluster(*words):
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(fakes.Process(*words, TF_CONFIG=config))
            for config in loopback_configs(2)
        ]


class PythonTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        with cluster("-m", "tests.training.worker_program", cls.shared) as processes:
            for process in processes:
                assert process.wait(fakes.PATIENCE) == 0, "\n".join(
                    p.output for p in processes
                )
        cls.found = [pickle.loads((cls.shared / i).read_bytes()) for i in "01"]

    def test_one_update_equals_that_of_one_process_on_the_joined_batch(self):
        for name in ("PPO", "VMPO", "DQN"):
            chief, other = (found[name] for found in self.found)
            self.assertSameBits(chief["together"], other["together"])
            self.assertAllClose(chief["alone"], chief["together"], 1e-4, 1e-5, name)
            self.assertNotAllClose(chief["before"], chief["together"], 1e-2, 1e-2)

    def test_weights_stay_identical_even_if_they_were_drawn_apart(self):
        self.assertSameBits(*(found["IMPALA"] for found in self.found))

    def test_logged_rows_are_shared_out_and_their_statistics_add(self):
        for name in ("logged LinUCB", "logged IQL"):
            self.assertSameBits(*(found[name] for found in self.found))
        alone = agents.LinUCB(*worker_program.SPECS)
        alone.update(utils.nests.index(worker_program.bandit_logs(), None), {}, 0)
        self.assertAllClose(
            worker_program.values(alone), self.found[0]["logged LinUCB"]
        )

    def test_lines_count_all_workers_and_the_chiefs_callback_ends_all(self):
        for found in self.found:
            self.assertEqual(
                (found["line"]["step"], found["line"]["episodes"]), (100, 10)
            )

    def test_workers_that_disagree_are_told_so(self):
        for found in self.found:
            self.assertIn("The workers differ in their steps", found["other steps"])

    def test_a_missing_folder_does_not_start_the_run_afresh(self):
        for found in self.found:
            self.assertIn("is whole for every worker", found["lost folder"])
        self.assertLen(fakes.checkpoints(self.shared / "run"), 1)


class CommandTest(fakes.TestCase):
    def test_a_killed_worker_ends_the_other_and_the_launcher_resumes_both(self):
        run, steps = self.folder, lambda: [int(p.name) for p in fakes.checkpoints(run)]
        words = ["-m", "sestet.cli", "train", "sac", "Pendulum-v1", "--run_dir", run]
        words += ["--steps=1e9", "--checkpoint_every=40"]
        words += fakes.params(
            "SAC.hidden_sizes=(4,)",
            "SAC.rollout_length=1",
            "Run.num_envs=1",
            "ReplaySettings.capacity=50",
            "ReplaySettings.batch_size=4",
            "ReplaySettings.warmup_steps=5",
            "ReplaySettings.steps_per_update=1",
            "Trainer.log_every=10",
            "Trainer.eval_every=0",
        )
        with cluster(*words) as (chief, other):
            chief.wait_until(lambda: len(steps()) > 1)
            chief.kill()
            self.assertEqual(other.wait(60), 1)
            self.assertRegex(
                other.output,
                r"\AWaiting for all 2 workers in TF_CONFIG.\n"
                r"sestet: Another worker has stopped .* last checkpoint.\n\Z",
            )

        reached = steps()[-1]
        with fakes.Process(*words, "--workers=2") as process:
            process.wait_until(lambda: max(steps()) > reached)
            process.send_signal(signal.SIGINT)
            self.assertEqual(process.wait(fakes.PATIENCE), 130)
            first, *bars, last = process.output.splitlines()
        resumed = re.search(r"on each of 2 workers, from step (\d+)$", first)
        self.assertIn(int(resumed[1]), (reached - 40, reached))
        self.assertEmpty([line for line in bars if not line.startswith("|")])
        self.assertStartsWith(last, "Stopped.")

        folders = [fakes.checkpoints(own)[-1] for own in (run, run / "workers" / "1")]
        self.assertEqual(folders[0].name, folders[1].name)
        self.assertSameBits(*(fakes.saved_tensors(x, ["agent"]) for x in folders))
        own = [fakes.saved_tensors(x, ["runner"]) for x in folders]
        replay = [name for name in own[0] if own[0][name].shape == (50, 3)]
        self.assertNotEmpty(replay)
        for name in replay:
            self.assertFalse(np.allclose(own[0][name], own[1][name]))
        self.assertFalse((folders[1] / "policy").exists())
        lines = [line["step"] for line in training.read_metrics(run)]
        self.assertEqual(lines, list(range(10, steps()[-1] + 1, 10)))

    def test_a_bad_tf_config_is_refused_before_any_port_is_opened(self):
        def alone(kind, index):
            task = {"type": kind, "index": index}
            return json.dumps({"cluster": {"worker": ["127.0.0.1:1"]}, "task": task})

        for config in ("{", "[]", alone("worker", 1), alone("evaluator", 0)):
            with mock.patch.dict(os.environ, TF_CONFIG=config):
                outcome = fakes.sestet("train", "ppo", "CartPole-v1")
            self.assertRefused(outcome, "TF_CONFIG must list")
        with mock.patch.dict(os.environ, TF_CONFIG=alone("worker", 0)):
            outcome = fakes.sestet("train", "ppo", "CartPole-v1", "--workers=2")
        self.assertRefused(outcome, "--workers is 2, but TF_CONFIG lists 1")
