"""Data-parallel training, on real processes: local ones, and a cluster."""

import contextlib
import json
import os
import pathlib
import pickle
import re
import signal
from unittest import mock

import numpy as np

from benchmarks.workers import loopback_configs
from sestet import agents, training, utils
from sestet.utils.tracing import host_call
from tests.training import fakes, worker_program

SUMMING = "tests.training.fakes:Summing"


@contextlib.contextmanager
def cluster(*words):
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(fakes.Forked(*words, TF_CONFIG=config))
            for config in loopback_configs(2)
        ]


def results_of(folder, count, in_cluster=False):
    words = "-m", "tests.training.worker_program", folder, count
    with contextlib.ExitStack() as stack:
        if in_cluster:
            processes = stack.enter_context(cluster(*words))
        else:
            processes = [stack.enter_context(fakes.Forked(*words))]
        for process in processes:
            assert process.wait(fakes.PATIENCE) == 0, [p.output for p in processes]
    return [pickle.loads((folder / str(i)).read_bytes()) for i in range(count)]


def family_of(pid):
    """The folders in /proc of a process and its children."""
    stats = {x.parent: x for x in pathlib.Path("/proc").glob("[0-9]*/stat")}
    for folder, stat in stats.items():
        with contextlib.suppress(OSError):
            if str(pid) in (
                folder.name,
                stat.read_text().rpartition(")")[2].split()[1],
            ):
                yield folder


def reachable_sockets(folder):
    """A process's sockets, apart from the Unix ones that have no name."""
    rows = map(str.split, (folder / "net/unix").read_text().splitlines()[1:])
    unnamed = {f"socket:[{row[6]}]" for row in rows if len(row) == 7}
    held = set()
    for descriptor in (folder / "fd").iterdir():
        with contextlib.suppress(OSError):
            held.add(os.readlink(descriptor))
    return {x for x in held if x.startswith("socket:")} - unnamed


class MeanTest(fakes.TestCase):
    def assertMeans(self, results):
        own = np.arange(len(results)) + 1.0
        factors = {"eager": own.mean(), "loop": (own**2).mean() * own.mean()}
        for found in results:
            for way, factor in factors.items():
                self.assertAllClose(found[way]["short"], factor)
                self.assertAllClose(found[way]["long"], factor * np.arange(3e5), 1e-5)
                self.assertSameBits(results[0][way], found[way])

    def test_three_local_workers(self):
        results = results_of(self.folder, 3)
        self.assertMeans(results)
        self.assertEqual(results[0]["compiles"], host_call.is_available())

    def test_a_cluster(self):
        self.assertMeans(results_of(self.folder, 2, in_cluster=True))


class PythonTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.found = results_of(cls.shared, 2)

    def test_one_update_equals_that_of_one_process_on_the_joined_batch(self):
        for name in ("PPO", "VMPO", "DQN"):
            chief, other = (found[name] for found in self.found)
            self.assertSameBits(chief["together"], other["together"])
            self.assertAllClose(chief["alone"], chief["together"], 1e-4, 1e-5, name)
            self.assertNotAllClose(chief["before"], chief["together"], 1e-2, 1e-2)

    def test_weights_stay_identical_even_if_they_were_drawn_apart(self):
        self.assertSameBits(*(found["IMPALA"] for found in self.found))

    def test_logged_rows_are_shared_out_and_their_statistics_add(self):
        for name in ("logged LinUCB", "logged BC"):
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

    def test_workers_resume_from_their_own_disks(self):
        for found in self.found:
            self.assertEqual(found["own disk"], (20, 2))

    def test_a_missing_folder_does_not_start_the_run_afresh(self):
        for found in self.found:
            self.assertIn("is whole for every worker", found["lost folder"])
        self.assertLen(fakes.checkpoints(self.shared / "run"), 1)


class CommandTest(fakes.TestCase):
    def test_a_killed_worker_ends_the_other_and_the_launcher_resumes_both(self):
        run, steps = self.folder, lambda: [int(p.name) for p in fakes.checkpoints(run)]
        words = ["-m", "sestet.cli", "train", SUMMING, "CartPole-v1"]
        words += "--run_dir", run, "--steps=1e9", "--checkpoint_every=40"
        words += fakes.params(
            "Summing.replay=@ReplaySettings()",
            "Summing.rollout_length=1",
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
            sockets = list(map(reachable_sockets, family_of(process.pid)))
            self.assertEqual(sockets, [set()] * 3)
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
        replay = [name for name in own[0] if own[0][name].shape == (50, 4)]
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
