"""A run holds to the gin bindings of the user's own code."""

import json
from unittest import mock

import gin
import tensorflow as tf

from sestet import envs, networks, training
from sestet.experiments import recipes
from sestet.training.compiling import compilation
from sestet.training.configuration import threads
from sestet.utils import SestetError
from tests.training import fakes

AGENT, PAYING = "tests.training.fakes:Scripted", "tests.cli.paying:make"


@gin.configurable
class Wage(fakes.Walk):
    """Pays `wage` in each step. A curriculum may move `level`."""

    def __init__(self, num_envs=1, wage=1.0):
        super().__init__(num_envs)
        self.pay, self.level = tf.Variable(wage), tf.Variable(0.0)

    def transition(self, state, action, seed):
        return state, tf.ones([self.num_envs]) * self.pay, state[:, 0] > -9


@gin.configurable
def episode_length(steps=5):
    return steps


@gin.configurable
def late_helper(value=0):
    return value


class Late(fakes.Counter):
    def reset(self, **options):
        self.length = episode_length()
        return super().reset(**options)


class BindingsTest(fakes.TestCase):
    def trainer(self, env, *bindings, **settings):
        gin.clear_config()
        gin.parse_config(bindings)
        env = envs.load(env)
        return fakes.trainer(fakes.Scripted, env, self.folder, eager=True, **settings)

    def test_the_command_refuses_another_binding_or_records_it(self):
        def train(*words):
            return fakes.sestet(
                "train", AGENT, PAYING, "--run_dir", self.folder, *words
            )

        quick = "--eager", "--num_envs=1", "--gin_param=Trainer.eval_every=0"
        train(*quick, "--steps=5", *fakes.params("make.pay=%PAY", "PAY=7.0"))
        other = *quick, "--steps=10", "--gin_param=PAY=2.0"
        message = "gin binding make.pay is 7.0, not 2.0.* --allow_changes"
        self.assertRefused(train(*other), message)
        self.assertRefused(train("--start_from=none"), "--start_from None, not 'none'")
        self.assertEqual(train(*other, "--allow_changes").status, 0)
        self.assertEqual(training.read_metrics(self.folder)[-1]["episode_return"], 10)
        self.assertEqual(
            json.loads((self.folder / "run.json").read_text())["changes"],
            [{"step": 5, "from": {"gin.make.pay": 7.0}, "to": {"gin.make.pay": 2.0}}],
        )
        outcome = fakes.sestet("eval", self.folder, "--json", "--episodes=1")
        self.assertEqual(json.loads(outcome.out)["mean_return"], 10)

    def test_a_sweeps_member_with_another_binding_gives_no_stale_score(self):
        # Earlier tests have fixed the threads of this process.
        self.enterContext(mock.patch.object(threads, "choose", return_value=True))

        def train(pay):
            bindings = "Trainer.eager=True", "Trainer.eval_every=0", f"make.pay={pay}"
            flags = {"steps": 5, "num_envs": 1}
            recipe = recipes.Recipe.of(AGENT, PAYING, (), bindings, flags)
            with mock.patch.object(compilation, "_shared", None):
                return recipes.train(recipe, self.folder)[-1]["episode_return"]

        self.assertEqual(train(7.0), 35)
        with self.assertRaisesRegex(SestetError, "make.pay is 7.0, not 2.0"):
            train(2.0)

    def test_a_run_takes_only_the_start_that_it_began_from(self):
        def train(name, *words):
            quick = "--eager", "--num_envs=1", "--gin_param=Trainer.eval_every=0"
            run = "--run_dir", self.folder / name
            return fakes.sestet("train", AGENT, PAYING, *run, *quick, *words)

        first = self.folder / "first"
        train("first", "--steps=5")
        train("second", "--steps=5", "--start_from", first)
        for words, message in (
            (["--start_from", self.folder / "none"], "first', not '.*none'"),
            (["--start_from", first, "--best"], "--best False, not True"),
        ):
            self.assertRefused(train("second", "--steps=10", *words), message)
        outcome = train("second", "--steps=10", "--start_from", first / "../first")
        self.assertIn("from step 5", outcome.err)

    def test_a_new_binding_wins_over_a_saved_variable_and_spares_the_others(self):
        first = self.trainer(Wage, "Wage.wage = 3.0")
        first.env.level.assign(4.0)
        first.run(5)
        with self.assertRaisesRegex(SestetError, "Wage.wage is 3.0, not 1.0"):
            self.trainer(Wage)
        # The change is recorded, but no checkpoint follows it.
        self.trainer(Wage, "Wage.wage = 2.0", allow_changes=True).run(5)
        last = self.trainer(Wage, "Wage.wage = 2.0")
        last.run(5)
        self.assertEqual((last.env.pay.numpy(), last.env.level.numpy()), (2, 4))

    def test_a_network_that_the_program_made_for_another_use_does_not_bind_it(self):
        networks.BatchRenormMLP([2])
        fakes.trainer(fakes.Scripted, envs.load(Wage), self.folder, eager=True).run(5)
        self.assertEqual(self.trainer(Wage).run(10)["step"], 10)

    def test_helpers_count_if_the_environment_calls_them_or_they_are_listed(self):
        bindings = "episode_length.steps = 3", "late_helper.value = 1"
        self.trainer(Late, *bindings, configurables=[late_helper]).run(5)
        self.trainer(Late, *bindings)
        for kept, message in zip(
            bindings, ("value is 1, not 0", "steps is 3, not 5"), strict=True
        ):
            with self.assertRaisesRegex(SestetError, message):
                self.trainer(Late, kept)
