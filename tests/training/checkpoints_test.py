"""A run directory under damage, a full disk, and the wrong experiment."""

import errno
import fcntl
import functools
import json
import resource
import shutil
from unittest import mock

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, envs, training
from sestet.training.reports import plotting
from sestet.utils import SestetError
from tests.training import fakes


class Heavy(fakes.Scripted):
    def __init__(self, *specs):
        super().__init__(*specs)
        self.ballast = tf.Variable(tf.zeros([2**20]))


def make(run_dir, agent=fakes.Scripted, **settings):
    env = envs.load(fakes.Counter)
    return fakes.trainer(
        agent, env, run_dir, checkpoint_every=10, eager=True, **settings
    )


def steps(run_dir):
    return [int(path.name) for path in fakes.checkpoints(run_dir)]


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


class CheckpointsTest(fakes.QuickCase):
    saves_policies = False

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        make(cls.shared).run(30)

    def setUp(self):
        super().setUp()
        self.run_dir = shutil.copytree(self.shared, self.folder / "run")

    def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(self):
        damages = {
            "agent.data-00000-of-00001": flip_a_byte,
            "runner.index": lambda path: path.unlink(),
            "manifest.json": lambda path: path.write_text(""),
        }
        for name, damage in damages.items():
            self.assertEqual(steps(self.run_dir), [20, 30])
            damage(fakes.checkpoints(self.run_dir)[-1] / name)
            seen = []
            with self.assertWarnsRegex(UserWarning, f"30 is damaged .{name}"):
                make(self.run_dir, callbacks=[seen.append]).run(30)
            self.assertEqual([line["count"] for line in seen], [5, 6])
            lines = training.read_metrics(self.run_dir)
            self.assertEqual([line["count"] for line in lines], [1, 2, 3, 4, 5, 6])

    def test_with_no_whole_checkpoint_nothing_is_overwritten(self):
        for folder in fakes.checkpoints(self.run_dir):
            flip_a_byte(folder / "agent.index")
        before = fakes.contents(self.run_dir)
        refusal = self.assertRaisesRegex(SestetError, "No checkpoint .* is whole")
        with self.assertWarns(UserWarning), refusal:
            make(self.run_dir).run(40)
        self.assertEqual(fakes.contents(self.run_dir), before)

    def test_a_damaged_last_policy_gives_way_to_the_one_before(self):
        flip_a_byte(fakes.checkpoints(self.run_dir)[-1] / "policy" / "saved_model.pb")
        with self.assertWarnsRegex(UserWarning, "damaged"):
            policy = training.load_policy(self.run_dir)
        self.assertEqual([int(weight) for weight in policy.weights], [4])

    def test_a_write_that_the_system_refuses_spares_the_last_checkpoint(self):
        trainer = make(self.folder / "heavy", Heavy)
        trainer.run(10)
        before = fakes.contents(self.folder / "heavy" / "checkpoints")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
        try:
            with self.assertRaisesRegex(SestetError, "no room left on the disk"):
                trainer.run(20)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertEqual(fakes.contents(self.folder / "heavy" / "checkpoints"), before)
        self.assertEqual(trainer.run(20)["count"], 4)

    def test_a_full_disk_that_shows_only_when_syncing(self):
        full = OSError(errno.ENOSPC, "No space left on device")
        refusal = self.assertRaisesRegex(SestetError, "no room left on the disk")
        with mock.patch("os.fsync", side_effect=full), refusal:
            make(self.run_dir).run(40)
        self.assertEqual(steps(self.run_dir), [20, 30])

    def test_a_second_trainer_is_refused_and_the_first_goes_on(self):
        def intrude(line):
            with self.assertRaisesRegex(SestetError, "in use by another trainer"):
                make(self.run_dir).run(50)

        self.assertEqual(make(self.run_dir, callbacks=[intrude]).run(35)["count"], 7)

    def test_the_lock_is_the_flock_that_earlier_releases_take(self):
        def try_flock(line):
            with open(lock) as file, self.assertRaises(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

        lock = self.run_dir / ".lock"
        trainer = make(self.run_dir, callbacks=[try_flock])
        with open(lock, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with self.assertRaisesRegex(SestetError, "in use by another trainer"):
                trainer.run(35)
        self.assertEqual(trainer.run(35)["count"], 7)

    def test_resuming_keeps_lines_that_are_not_its_own(self):
        path = self.run_dir / "metrics.jsonl"
        first, *rest = path.read_text().splitlines(keepends=True)
        kept = [first, "\n", '{"note": "new GPU"}\n', "# Mine\n", "7\n", *rest]
        path.write_text("".join(kept) + '{"step": 35}\n{"step": null}\n{"step": 4')
        make(self.run_dir).run(35)
        self.assertStartsWith(path.read_text(), "".join(kept) + '{"step": null}\n')
        self.assertEqual(
            [line.get("step") for line in training.read_metrics(self.run_dir)],
            [5, None, 10, 15, 20, 25, 30, None, 35],
        )
        (curve,) = plotting.curves([self.run_dir], "count")
        self.assertAllEqual(curve.mean, [1, 2, 3, 4, 5, 6, 7])

    def test_a_later_format_is_refused(self):
        record = json.loads((self.run_dir / "run.json").read_text())
        (self.run_dir / "run.json").write_text(
            json.dumps(record | {"format_version": 99})
        )
        with self.assertRaisesRegex(SestetError, "format version 99.*Upgrade"):
            training.load_policy(self.run_dir)

    def test_other_networks_under_the_same_settings_are_refused(self):
        def agent(size):
            actor = snt.nets.MLP([size])
            return functools.partial(agents.A2C, actor=actor, rollout_length=5)

        run_dir = self.folder / "own"
        make(run_dir, agent(3)).run(5)
        before = fakes.contents(run_dir)
        with self.assertRaisesRegex(
            SestetError, r"its heads/policy/head/linear/w has the shape"
        ):
            make(run_dir, agent(4)).run(10)
        self.assertEqual(fakes.contents(run_dir), before)

    def test_settings_are_compared_by_value_whatever_their_type(self):
        def trainer(discount):
            env = envs.load(lambda shape: fakes.Counter(), shape=(1, 2))
            agent = functools.partial(
                agents.A2C, hidden_sizes=[np.int64(2)], discount=discount
            )
            return fakes.trainer(agent, env, self.folder / "typed", eager=True)

        first = trainer(np.float32(0.5))
        with mock.patch.object(training.Trainer, "_train"):
            first.run(1)
        trainer(0.5)
        with self.assertRaisesRegex(SestetError, "agent.discount is 0.5, not 0.25"):
            trainer(np.float32(0.25))
