"""What each release saved opens, and gives the numbers that the release got of it."""

import json
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet.training import experiment
from sestet.training.runs import files
from tests.releases import cases, cases_0_2_0, uses
from tests.training import fakes

# For rounding alone. The release's own graph and eager results differ by up to 2e-6
# once it has trained on, and metrics are logged to six digits.
OPENED, TRAINED_ON = 1e-5, 5e-5

ALL = cases.CASES | cases_0_2_0.CASES

each_case = parameterized.named_parameters((name, name) for name in cases.CASES)
of_all_releases = parameterized.named_parameters((x.replace("/", "_"), x) for x in ALL)


class ReleaseTest(fakes.TestCase, parameterized.TestCase):
    def assertGives(self, name, use, tolerance):
        case = ALL.get(name, cases.PLAIN)
        saved = shutil.copytree(uses.folder_of(name), self.folder / name)
        path = saved / ("agent" if case is cases.PLAIN else "run")
        got = use(case, path, uses.stored_observations(name, case))
        expected = uses.stored(name, use.__name__)
        self.assertContainsSubset(expected, got)  # A later release may log more.
        for key, value in expected.items():
            self.assertEqual(np.shape(got[key]), value.shape, key)
            if value.dtype.kind == "f":
                self.assertAllClose(value, got[key], tolerance, tolerance, msg=key)
            else:
                self.assertAllEqual(value, got[key], key)

    @each_case
    def test_restore(self, name):
        self.assertGives(name, uses.restored, OPENED)

    @of_all_releases
    def test_export(self, name):
        self.assertGives(name, uses.exported, OPENED)

    @each_case
    def test_eval(self, name):
        self.assertGives(name, uses.evaluated, OPENED)

    @of_all_releases
    def test_resume(self, name):
        self.assertGives(name, uses.resumed, TRAINED_ON)

    def test_every_agent_has_a_run_of_format_2(self):
        folders = uses.FOLDER.with_name("0.2.0").glob("*/run")
        records = [json.loads((x / "run.json").read_text()) for x in folders]
        self.assertEqual(
            {(x["experiment"]["agent"], x["format_version"]) for x in records},
            {(name, 2) for name in experiment.built_in_agents()},
        )

    def test_a_plain_checkpoint_is_read_and_trains_on(self):
        self.assertGives("plain", uses.plain_checkpoint, TRAINED_ON)

    def test_a_kill_during_the_first_save_of_a_new_format_loses_nothing(self):
        """The folder is copied at the save's syncs, as a kill would leave it."""
        name, remains, sync = "vmpo", {}, files.sync
        case = cases.CASES[name]
        run = shutil.copytree(uses.FOLDER / name / "run", self.folder / "run")
        observations = uses.stored_observations(name, case)

        def copy_and_sync(path):
            record = json.loads((run / "run.json").read_text())["format_version"]
            stage = record, *sorted(x.name for x in run.glob("checkpoints/*"))
            if stage not in remains:
                remains[stage] = shutil.copytree(run, self.folder / str(len(remains)))
            sync(path)

        with mock.patch.object(files, "sync", copy_and_sync):
            whole = uses.resumed(case, run, observations)
        self.assertEqual({stage[0] for stage in remains}, {1, 3})
        self.assertIn(".partial", str(list(remains)))
        for folder in remains.values():
            again = uses.resumed(case, folder, observations)
            tf.nest.map_structure(self.assertAllEqual, whole, again)

    def test_some_best_policy_is_not_the_last(self):
        exports = [uses.stored(name, "exported") for name in cases.CASES]
        self.assertTrue(
            any(np.any(x["best/greedy/0"] != x["last/greedy/0"]) for x in exports)
        )

    def test_no_file_names_a_folder_of_the_machine_that_made_it(self):
        later = fakes.contents(uses.FOLDER.with_name("0.2.0"))
        for path, data in (fakes.contents(uses.FOLDER) | later).items():
            self.assertNotEqual(path.name, ".lock")
            self.assertNotRegex(
                data, rb"site-packages|/tmp/|releases/|\w{4}\.py\b", path
            )
