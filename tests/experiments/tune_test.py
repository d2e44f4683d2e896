import contextlib
import getpass
import inspect
import json
import shutil
import subprocess
import tempfile
import unittest
from unittest import mock

import gin
import optuna

from sestet import experiments, training, utils
from sestet.experiments import comparison, recipes
from sestet.experiments.tuning import search_spaces, studies
from sestet.training import experiment
from tests.data import support
from tests.experiments import toys
from tests.training import fakes


@contextlib.contextmanager
def postgresql():
    """The URL of a new server, which listens on a socket in its own folder alone."""
    user = "nobody" if getpass.getuser() == "root" else None  # It refuses root.
    with tempfile.TemporaryDirectory() as folder:

        def run(*words):
            subprocess.run(
                words, user=user, cwd=folder, check=True, capture_output=True
            )

        if user:
            shutil.chown(folder, user)
        run("initdb", "-D", "db", "-U", "sestet", "-A", "trust", "--no-sync")
        options = f"-k {folder} -h '' -F"
        run("pg_ctl", "-D", "db", "-l", "log", "-o", options, "-w", "start")
        try:
            yield f"postgresql+psycopg://sestet@/postgres?host={folder}"
        finally:
            run("pg_ctl", "-D", "db", "-m", "immediate", "stop")


class TuneTest(toys.TestCase, support.TestCase):
    def test_it_prunes_and_scores_the_winner_on_fresh_seeds(self):
        self.enterContext(toys.rehearsing())
        options = {"run_dir": self.folder, "jobs": 1, "steps": 5}
        options["gin_params"] = ["Trainer.eager=True"]
        options["space"] = {"Dial.level": {"low": -1.0, "high": 1.0}}
        best = experiments.tune(toys.AGENT, toys.ENV, trials=9, **options)
        level = best.settings["Dial.level"]
        storage = studies._storage(optuna, str(self.folder / "study.log"))
        trials = optuna.load_study(study_name=None, storage=storage).trials
        self.assertNear(
            level,
            min((x.params["Dial.level"] for x in trials), key=lambda x: abs(x - 0.3)),
            1e-3,
        )
        # Seeds 0 and 1 made the trial's score, and seeds 2 to 6 the last.
        self.assertNear(best.trial_score, -abs(level + 0.0005 - 0.3), 1e-5)
        self.assertNear(best.score.value, -abs(level + 0.004 - 0.3), 1e-5)
        pruned = [x.number for x in trials if x.state.name == "PRUNED"]
        self.assertNotEmpty(pruned)
        (run,) = (self.folder / "trials" / str(pruned[0])).iterdir()
        self.assertLess(training.read_metrics(run)[-1]["step"], 5)
        made = experiments.prepare(toys.AGENT, toys.ENV, gin_files=[best.path])
        self.assertEqual((made.agent.level, made.steps), (level, 5))
        with self.assertRaisesRegex(utils.SestetError, "another search"):
            experiments.tune(toys.AGENT, toys.ENV, **options | {"steps": 8})

    def test_the_best_settings_keep_each_teams_algorithm(self):
        self.enterContext(toys.rehearsing())
        options = {"run_dir": self.folder, "jobs": 1, "steps": 1, "trials": 1}
        options |= {"space": {"Dial.level": [0.0]}, "team_agents": {"odd": "dqn"}}
        best = experiments.tune(toys.AGENT, toys.ENV, **options)
        gin.clear_config()
        gin.parse_config(best.path.read_text())
        self.assertEqual(gin.query_parameter("Run.team_agents"), {"odd": "dqn"})

    def test_the_trial_of_a_killed_process_does_not_count(self):
        (self.folder / "trials").mkdir()
        abandoned = studies.Study(None, "a", self.folder, 2, 0).trials()
        next(abandoned)
        self.assertLen(studies.Study(None, "a", self.folder, 2, 0)._counted(), 1)
        abandoned.close()
        again = studies.Study(None, "a", self.folder, 2, 0)
        self.assertEqual([trial.number for trial, _ in again.trials()], [1, 2])

    def test_logs_are_scored_by_other_logs(self):
        first, second = (self.write(support.shop(600, seed)) for seed in (0, 1))
        self.enterContext(mock.patch.object(comparison, "FEWEST_SEEDS", 1))
        space = {"LinUCB.ridge": [1.0]}
        best = experiments.tune(
            "linucb",
            run_dir=self.folder,
            trials=1,
            seeds=1,
            jobs=1,
            space=space,
            data=first,
            eval_data=second,
            gin_params=["Trainer.eager=True"],
        )
        self.assertNear(best.score.value, 0.72, 0.06)

    def test_a_loss_that_does_not_measure_the_policy_is_no_default_score(self):
        logs = self.write(support.shop(60, 0))
        with self.assertRaisesRegex(utils.SestetError, "loss of iql.*--eval_data"):
            experiments.tune("iql", run_dir=self.folder, trials=1, jobs=1, data=logs)

    def test_each_agent_has_a_space_of_its_own_settings(self):
        for name, agent_class in experiment.built_in_agents().items():
            self.assertContainsSubset(
                search_spaces._BY_AGENT[name], inspect.signature(agent_class).parameters
            )
            gin.clear_config()
            space = search_spaces.checked(search_spaces.built_in(agent_class))
            gin.parse_config(
                recipes.as_bindings(
                    search_spaces.draw(space, optuna.create_study().ask())
                )
            )

    def test_what_the_user_binds_is_not_searched(self):
        params = "PPO.learning_rate=1e-3", "PPO.epochs=2"
        left = search_spaces.left_open(
            recipes.Recipe.of("ppo", "CartPole-v1", (), params, {})
        )
        self.assertIn("PPO.discount", left)
        self.assertEmpty([x for x in left if "learning_rate" in x or "epochs" in x])
        with self.assertRaisesRegex(
            utils.SestetError, "a list of choices for PPO.epochs"
        ):
            search_spaces.checked({"PPO.epochs": {"low": 0, "high": 4, "log": True}})


class SharedSearchTest(fakes.TestCase):
    def assert_shared(self, storage):
        (space := self.folder / "space.gin").write_text("Dial.level = [0.0, 0.25, 1.0]")
        (gate := self.folder / "gate").touch()
        words = ["tune", toys.AGENT, toys.ENV, "--trials=6", "--seeds=1", "--steps=1"]
        words += ["--jobs=1", "--space", space, "--storage", storage]
        words += [f"--gin_param=Dial.fate={str(gate)!r}", "--run_dir"]
        with (
            toys.command(*words, self.folder / "a", rehearses=True) as first,
            toys.command(*words, self.folder / "b", rehearses=True) as second,
        ):
            first.wait_until(lambda: len(list(self.folder.glob("?/trials/?"))) == 2)
            gate.unlink()
            for process in (first, second):
                self.assertEqual(process.wait(fakes.PATIENCE), 0, process.output)
        runs = list(self.folder.glob("?/trials/*/seed-0"))
        self.assertLen({run.parent.name for run in runs}, 6)
        self.assertEqual({run.parts[-4] for run in runs}, {"a", "b"})
        tried = [
            json.loads((x / "run.json").read_text())["experiment"]["agent.level"]
            for x in runs
        ]
        best = f"Dial.level = {min(tried, key=lambda x: abs(x - 0.3))}\n"
        self.assertIn(
            best, "".join(x.read_text() for x in self.folder.glob("?/best.gin"))
        )

    def test_two_processes_share_a_journal_file(self):
        self.assert_shared(self.folder / "journal.log")

    @unittest.skipUnless(shutil.which("initdb"), "PostgreSQL is not on the PATH.")
    def test_two_processes_share_postgresql(self):
        with postgresql() as url:
            self.assert_shared(url)
