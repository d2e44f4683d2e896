"""Changing a task during a run, several evaluations, and warnings."""

import functools
import json
import warnings

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from tests.envs import tunable, tunable_host
from tests.training import fakes

EAGER = {"progress": False, "eager": True, "eval_every": 0}
TASKS = {
    "graph": lambda: envs.load(tunable.InGraph, 2),
    "serial": lambda: envs.load(tunable_host.make, 2),
    "subprocess": lambda: envs.load(tunable_host.make, 2, subprocess=True),
}


def at(step, change):
    def callback(line, trainer):
        if line["step"] == step:
            change(trainer.env)

    return callback


class CurriculumTest(fakes.QuickCase):
    saves_policies = False

    def lines(self, env, steps, *callbacks, **settings):
        """Each line is of 20 steps, and has whole episodes."""
        settings = {"log_every": 20, "callbacks": callbacks, "eager": True} | settings
        with env:
            fakes.trainer(fakes.Scripted, env, self.folder, **settings).run(steps)
        return training.read_metrics(self.folder)

    @parameterized.named_parameters(TASKS.items())
    def test_what_was_set_holds_in_evaluation_and_after_a_resume(self, load):
        settings = {"eval_every": 20, "eval_episodes": 2}
        changes = (
            at(20, lambda env: env.set("goal", np.float32([1, 1, 1]))),
            at(40, lambda env: env.call("raise_level", 6.0)),
        )
        # Only a task in the graph could have its values compiled in.
        eager = (env := load()).backend != "graph"
        self.lines(env, 40, *changes, eager=eager, xla=True, **settings)
        lines = self.lines(load(), 60, **settings)
        for metric in "episode_return", "eval_return":
            self.assertEqual([line[metric] for line in lines], [2, 8, 20], metric)

    def test_every_variable_of_a_task_in_the_graph_is_saved(self):
        def load():
            outside = tf.Variable(0.0)

            class Nested(tunable.InGraph):
                def transition(self, state, action, seed):
                    state, reward, ended = super().transition(state, action, seed)
                    return state, reward + outside + self.parts["a"][0], ended

            env = Nested(2)
            env.parts, env.all = {"a": [tf.Variable(0.0)]}, lambda: outside
            return env

        def change(env):
            env.level.assign([5.0, 5.0])
            env.parts["a"][0].assign(10.0)
            env.all().assign(100.0)

        self.lines(load(), 20, at(20, change), eager=False)
        self.assertEqual(self.lines(load(), 40)[-1]["episode_return"], 230)

    def test_a_classic_task_keeps_what_was_set_and_takes_what_was_not(self):
        self.lines(
            envs.load("CartPole-v1", 2), 20, at(20, lambda x: x.set("length", [1, 2]))
        )
        env = envs.load("CartPole-v1", 2)
        env.set("gravity", 3)
        self.lines(env, 40)
        self.assertAllEqual([env.get("length"), env.get("gravity")], [[1, 2], [3, 3]])

    def test_a_plain_attribute_that_the_trace_has_read_may_not_change(self):
        harmless = at(20, lambda env: setattr(env, "note", "unread"))
        frozen = at(40, lambda env: setattr(env, "plain", 1.0))
        with self.assertRaisesRegex(utils.SestetError, "plain has changed.*env.set"):
            self.lines(TASKS["graph"](), 60, harmless, frozen, eager=False)
        self.assertLen(training.read_metrics(self.folder), 2)
        lines = self.lines(TASKS["graph"](), 60, frozen)
        self.assertEqual(lines[-1]["episode_return"], 4)

    def test_a_value_that_cannot_be_saved_must_be_set_again(self):
        change = at(20, lambda env: env.set("note", object()))
        self.lines(TASKS["serial"](), 20, change)
        with self.assertRaisesRegex(utils.SestetError, "changed note.*Set it again"):
            self.lines(TASKS["serial"](), 40)
        (env := TASKS["serial"]()).set("note", object())
        self.assertLen(self.lines(env, 40), 2)

    def test_each_named_environment_is_logged(self):
        others = {"easy": TASKS["graph"](), "hard": TASKS["serial"]()}
        others["hard"].set("level", 4)
        (line,) = self.lines(TASKS["graph"](), 20, eval_env=others, eval_every=20)
        found = [line[f"eval_return{x}"] for x in ("/easy", "/hard", "")]
        self.assertEqual(found, [2, 8, 5])
        agent = fakes.Scripted(
            others["easy"].observation_spec, others["easy"].action_spec
        )
        self.assertEqual(training.evaluate(agent, others)["hard"].mean_return, 8)
        with self.assertRaisesRegex(utils.SestetError, "one or more by name"):
            fakes.trainer(fakes.Scripted, TASKS["graph"](), eval_env={})


class Counting(tunable.InGraph):
    """Pays its action, and counts its own steps."""

    def __init__(self, num_envs=1):
        super().__init__(num_envs)
        self.total, self.options = tf.Variable(0), {"not for JSON": np.ones(2)}

    def transition(self, state, action, seed):
        self.total.assign_add(1)
        return state, tf.cast(action, tf.float32), tf.zeros([self.num_envs], tf.bool)


class BestPolicyTest(fakes.QuickCase):
    saves_policies = False

    def trainer(self, env, *callbacks, **settings):
        """Its first evaluation, at step 5, scores highest."""
        make = functools.partial(fakes.Scripted, plan=(0, 1, 0))
        settings |= {"log_every": 5, "eval_every": 5, "eval_episodes": 1, "eager": True}
        return fakes.trainer(make, env, self.folder, callbacks=callbacks, **settings)

    def best_step(self):
        progress = fakes.checkpoints(self.folder)[-1] / "progress.json"
        return json.loads(progress.read_text())["best"]["step"]

    def test_a_resume_keeps_it_if_the_task_has_changed_its_own_variables(self):
        self.trainer(Counting()).run(10)
        self.trainer(Counting()).run(20)
        self.assertEqual(self.best_step(), 5)

    @parameterized.parameters(False, True)
    def test_it_stays_if_the_task_changes_what_was_set(self, has_eval_env):
        def start(*callbacks):
            env, other = (envs.load(fakes.Counter) for _ in range(2))
            env.set("total", 100)
            other.set("total", 100)
            return self.trainer(
                env, *callbacks, eval_env=other if has_eval_env else None
            )

        trainer = start(lambda line: None)
        trainer.run(10)
        trainer.run(15)
        start().run(20)
        start(lambda line, trainer: trainer.env.set("total", 100)).run(30)
        self.assertEqual(self.best_step(), 5)

    def test_a_change_before_a_resume_starts_the_choice_afresh(self):
        self.trainer(Counting(), at(10, lambda env: env.set("level", 2))).run(10)
        self.assertEqual(self.best_step(), 5)
        self.trainer(Counting()).run(15)
        self.assertEqual(self.best_step(), 15)

    def test_so_does_a_change_between_two_calls(self):
        (trainer := self.trainer(Counting())).run(5)
        trainer.env.set("level", 2)
        trainer.run(10)
        self.assertEqual(self.best_step(), 10)

    def test_a_curriculum_beside_a_fixed_evaluation_keeps_it(self):
        def harder(line, trainer):
            trainer.env.set("level", line["step"])

        for steps in 10, 20:
            self.trainer(Counting(), harder, eval_env=Counting()).run(steps)
        self.assertEqual(self.best_step(), 5)


class EpisodesTest(fakes.QuickCase):
    def test_each_episode_and_the_standard_error(self):
        lengths = iter([3, 70, 120])
        env = envs.load(lambda: fakes.Counter(next(lengths)), 3)
        agent = fakes.Scripted(env.observation_spec, env.action_spec)
        result = training.evaluate(agent, env, 6)
        self.assertEqual(result.lengths, (3, 3, 70, 120, 70, 120))
        self.assertEqual(result.returns, result.lengths)
        self.assertAllClose(
            result.standard_error, np.std(result.lengths, ddof=1) / 6**0.5
        )
        self.assertEqual(tuple(result), (386 / 6, 386 / 6, 6))
        self.assertIsNone(training.evaluate(agent, env, 1).standard_error)

    def test_the_command_gives_them(self):
        env = envs.load("CartPole-v1")
        fakes.trainer(fakes.Scripted, env, self.folder, eager=True).run(5)
        found = json.loads(
            fakes.sestet("eval", self.folder, "--json", "--episodes=4").out
        )
        self.assertLen(found["returns"], 4)
        self.assertEqual(found["returns"], found["lengths"])
        self.assertAllClose(
            found["standard_error"], np.std(found["returns"], ddof=1) / 2
        )


class WarningsTest(fakes.QuickCase):
    saves_policies = False

    def warnings_of(self, agent, env, *totals):
        trainer = training.Trainer(agent, env, log_every=4, **EAGER)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for steps in totals:
                trainer.run(steps)
        return [str(x.message) for x in caught if x.category is UserWarning]

    @parameterized.parameters(
        (0.0, [8], 1),
        (agents.LinearSchedule(1e-3, 0, 8), [8], 0),
        (agents.LinearSchedule(1e-3, 0, 8), [8, 12, 16], 1),
        (agents.LinearSchedule(0, 1e-3, 8), [8], 0),
    )
    def test_a_rate_of_zero(self, rate, totals, count):
        env = TASKS["graph"]()
        settings = {"learning_rate": rate, "hidden_sizes": (), "rollout_length": 2}
        agent = agents.A2C(env.observation_spec, env.action_spec, **settings)
        found = self.warnings_of(agent, env, *totals)
        self.assertLen(found, count)
        self.assertTrue(all("Change A2C.learning_rate" in x for x in found))

    @parameterized.parameters((1.5, 1), (30, 0))
    def test_returns_outside_the_support(self, most, count):
        env = envs.load(fakes.Counter, 2)  # It pays up to 1 in each of 5 steps.
        agent = agents.C51(
            env.observation_spec,
            env.action_spec,
            hidden_sizes=(4,),
            replay=agents.ReplaySettings(
                batch_size=64, warmup_steps=32, steps_per_update=4
            ),
            min_value=-most,
            max_value=most,
        )
        found = self.warnings_of(agent, env, 48)
        self.assertLen(found, count)
        self.assertTrue(all("C51.max_value" in x for x in found))

    def masked(self, **options):
        info = {"action_mask": np.ones(2, np.int8)}
        env = self.enterContext(envs.load(tunable_host.make, info=info, **options))
        return fakes.Scripted(env.observation_spec, env.action_spec), env

    @parameterized.parameters(False, True)
    def test_a_mask_that_nothing_reads_needs_a_choice(self, subprocess):
        agent, env = self.masked(subprocess=subprocess)
        with self.assertRaisesRegex(utils.SestetError, r'mask"\] to obey.*=\[\] to'):
            training.Trainer(agent, env, self.folder, **EAGER).run(5)
        # The folder is free for the run that follows the advice.
        agent, env = self.masked(info_keys=["action_mask"])
        training.Trainer(agent, env, self.folder, **EAGER)

    def test_a_mask_that_is_obeyed_ignored_or_taxis(self):
        for keys in (["action_mask"], []):
            self.assertEmpty(self.warnings_of(*self.masked(info_keys=keys), 5))
        env = envs.load("Taxi")
        agent = fakes.Scripted(env.observation_spec, env.action_spec)
        self.assertEmpty(self.warnings_of(agent, env, 5))

    def test_a_resumed_run_goes_on_without_its_mask(self):
        training.Trainer(*self.masked(info_keys=[]), self.folder, **EAGER).run(5)
        with self.assertWarnsRegex(UserWarning, "which nothing reads"):
            training.Trainer(*self.masked(), self.folder, **EAGER).run(10)
