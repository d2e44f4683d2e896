"""What each release saved opens, and gives the numbers that the release got of it."""

import json
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import training
from sestet.training import experiment
from sestet.training.runs import files, migrations
from sestet.training.runs.snapshots import Snapshots
from sestet.utils import nests
from tests.releases import cases, cases_0_2_0, cases_0_3_0, shrink, tables, uses
from tests.training import fakes

# For rounding alone. The release's own graph and eager results differ by up to 2e-6
# once it has trained on, and metrics are logged to six digits.
OPENED, TRAINED_ON = 1e-5, 5e-5

ALL = cases.CASES | cases_0_2_0.CASES | cases_0_3_0.CASES
WHOLE = shrink.KEEP_POLICIES
KILLED = "0.2.0/DQN_bound_critic"
# Bandits learn by a better model than they did; `bandits_test.py` resumes theirs. The
# cases with the suffix `_privileged` have all that those of A2C and PQN have.
_ELSEWHERE = (*WHOLE, KILLED, "0.2.0/A2C", "0.2.0/PQN")
RESUMED = tuple(x for x in ALL if x not in _ELSEWHERE and "Lin" not in x)


def each(names):
    return parameterized.named_parameters((x.replace("/", "_"), x) for x in names)


def stored_format(run):
    return json.loads((run / "run.json").read_text())["format_version"]


class StoredCase(fakes.QuickCase):
    def setUp(self):
        super().setUp()
        # All weights come from the files, and reseeding would drop the cached kernels.
        self.enterContext(mock.patch.object(tf.random, "set_seed"))

    def copy(self, name):
        folder = uses.folder_of(name)
        return shutil.copytree(folder, self.folder / folder.parent.name / folder.name)

    def assertGives(self, expected, got, tolerance):
        self.assertNotEmpty(expected)
        self.assertContainsSubset(expected, got)  # A later release may log more.
        for key, value in expected.items():
            self.assertEqual(np.shape(got[key]), value.shape, key)
            if value.dtype.kind == "f":
                self.assertAllClose(value, got[key], tolerance, tolerance, msg=key)
            else:
                self.assertAllEqual(value, got[key], key)

    def assertTrainsOn(self, name, run):
        """Resumes without saving, since tracing a policy takes most of the time."""
        trainers, case = [], ALL[name]
        save = mock.patch.object(
            training.Trainer, "_save", lambda x, **_: trainers.append(x)
        )
        with save, mock.patch.object(Snapshots, "prepare"):
            uses.resume(case, run)
        observations = uses.stored_observations(name, case)
        got = uses.agent_outputs(trainers[-1].agent, observations) | uses.metrics(run)
        expected = {
            key: x
            for key, x in uses.stored(name, "resumed").items()
            if key.split("/")[0] not in ("last", "best", "step")
        }
        self.assertGives(expected, got, TRAINED_ON)


class WholeRunsTest(StoredCase):
    @each(WHOLE)
    def test_reading_a_run_writes_nothing_and_needs_no_lock(self, name):
        run, case = self.copy(name) / "run", ALL[name]
        observations = uses.stored_observations(name, case)
        with files.locked(run):
            before = fakes.contents(run)
            for use in (uses.exported, uses.evaluated):
                got = use(case, run, observations)
                self.assertGives(uses.stored(name, use.__name__), got, OPENED)
            agent = uses.restored(case, run, observations)
            self.assertEqual(fakes.contents(run), before)
        exported = uses.stored(name, "exported")["last/greedy/0"]
        self.assertAllClose(agent["greedy/0"], exported, OPENED, OPENED)
        if (run.parent / "restored.npz").exists():
            self.assertGives(uses.stored(name, "restored"), agent, OPENED)

    @each(WHOLE)
    def test_resume_and_save(self, name):
        run, case = self.copy(name) / "run", ALL[name]
        (old,) = fakes.checkpoints(run)
        before, lines = fakes.contents(old), uses.metrics(run)
        observations = uses.stored_observations(name, case)
        got = uses.resumed(case, run, observations)
        self.assertGives(uses.stored(name, "resumed"), got, TRAINED_ON)
        self.assertContainsSubset(lines.items(), uses.metrics(run).items())
        self.assertEqual(fakes.contents(old), before)
        self.assertEqual(stored_format(run), migrations.FORMAT_VERSION)

        # The best weights have come into the new checkpoint.
        with uses.load_env(case) as env:
            agent = uses.build(case, env, run, uses.SEED + 1)
        training.warm_start(agent, run, best=True)
        greedy = uses.agent_outputs(agent, observations)["greedy/0"]
        exported = uses.stored(name, "exported")
        self.assertAllClose(greedy, exported["best/greedy/0"], OPENED, OPENED)

    def test_each_release_has_a_best_policy_that_is_not_its_last(self):
        exports = {name: uses.stored(name, "exported") for name in WHOLE}
        releases = {
            uses.folder_of(name).parent.name
            for name, x in exports.items()
            if np.any(x["best/greedy/0"] != x["last/greedy/0"])
        }
        self.assertEqual(releases, {x.name for x in uses.RELEASES})


def resuming(names):
    class ResumeTest(StoredCase):
        @each(names)
        def test_resume(self, name):
            self.assertTrainsOn(name, self.copy(name) / "run")

    return ResumeTest


# In several classes, so that pytest's processes can share them out.
ResumeATest, ResumeBTest, ResumeCTest = (resuming(RESUMED[i::3]) for i in range(3))


class ReleaseTest(StoredCase):
    @each(["plain", "0.2.0/plain"])
    def test_a_users_own_checkpoint_is_read_and_trains_on(self, name):
        observations = uses.stored_observations(name, cases.PLAIN)
        path = uses.folder_of(name) / "agent"
        got = uses.plain_checkpoint(cases.PLAIN, path, observations)
        self.assertGives(uses.stored(name, "plain_checkpoint"), got, TRAINED_ON)

    def test_a_kill_while_a_run_is_migrated_loses_nothing(self):
        """The folder is copied at each sync of the save, as a kill would leave it."""
        name, remains, sync = KILLED, {}, files.sync
        run = self.copy(name) / "run"
        config = (run / "config.gin").read_text()

        def copy_and_sync(path):
            stage = (
                (run / "config.gin").read_text() != config,
                stored_format(run),
                any(run.glob("checkpoints/*.partial")),
            )
            if stage[0] and stage not in remains and len(fakes.checkpoints(run)) == 1:
                remains[stage] = shutil.copytree(run, self.folder / str(len(remains)))
            sync(path)

        with mock.patch.object(files, "sync", copy_and_sync), fakes.without_policies():
            uses.resume(ALL[name], run)
        for stage in (True, 2, False), (True, migrations.FORMAT_VERSION, True):
            self.assertTrainsOn(name, remains[stage])

    def test_every_released_agent_has_a_stored_run(self):
        stored = {case.agent.__name__ for name, case in ALL.items() if "/" in name}
        names = "".join((x / "public_api.txt").read_text() for x in uses.RELEASES)
        released = {x for x in experiment.built_in_agents() if f"agents.{x}(" in names}
        self.assertEqual(stored - {"crew"}, released)

    def test_no_file_names_a_folder_of_the_machine_that_made_it(self):
        for release in uses.RELEASES:
            for path, data in fakes.contents(release).items():
                self.assertNotEqual(path.name, ".lock")
                self.assertNotRegex(
                    data, rb"site-packages|/tmp/|releases/|\w{4}\.py\b", path
                )

    @each(["0.2.0/recording", "0.3.0/recording"])
    def test_a_recording_gives_each_step_that_it_holds(self, name):
        drawn = training.load_data(uses.folder_of(name)).sample(512, seed=0)
        leaves = nests.flatten_with_paths(drawn)
        got = {"/".join(map(str, path)): np.asarray(x[0]) for path, x in leaves}
        stored = uses.stored(name, "part-00000")
        del stored["propensity"]
        for steps in stored, got:  # The last row is cut off, even if it is terminal.
            steps["truncated"] = steps["truncated"] & ~steps["terminated"]
        rewards, rows = np.unique(got["reward"], return_index=True)
        order = np.argsort(stored["reward"])  # No two steps have the same reward.
        self.assertGreater(len(rewards), 3)
        for key, values in stored.items():
            self.assertAllEqual(values[order], got[key][rows], key)


class TablesTest(StoredCase):
    @each(tables.CASES)
    def test_export(self, name):
        got = tables.exported(name, self.copy(name))
        self.assertGives(uses.stored(name, "exported"), got, OPENED)

    @each(["0.2.0/table_IQL", "0.3.0/table_LinUCB"])
    def test_resume(self, name):
        got = tables.resumed(name, self.copy(name))
        self.assertGives(uses.stored(name, "resumed"), got, TRAINED_ON)
