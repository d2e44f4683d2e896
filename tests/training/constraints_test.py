"""Signals and a `cost_limit` in a run: its logs, its best policy, and its reports."""

import dataclasses
import functools
import json
from unittest import mock

import gymnasium
import numpy as np
import tensorflow as tf

from sestet import agents, blocks, envs, experiments, training, utils
from sestet.experiments.tuning import search
from sestet.training.reports import plotting, summary
from sestet.training.runs import last_cost, run_directory
from sestet.utils import nests
from tests.envs import fakes as env_fakes
from tests.training import fakes


class Risky(fakes.Counter):
    """Pays its action and costs twice that, in `info`, for five steps."""

    action_space = gymnasium.spaces.Discrete(4)
    price = 2

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"cost": self.price * action}


class Limited(fakes.Scripted):
    def __init__(self, *specs, plan, cost_limit):
        super().__init__(*specs, plan)
        self.cost_limit = cost_limit
        self.constraint = blocks.CostLimit(self, cost_limit, 1)

    @property
    def data_request(self):
        return dataclasses.replace(
            super().data_request, signals=("cost",), constraint=self.constraint
        )


class RunsTest(fakes.QuickCase):
    def trainer(self, limit, **settings):
        # After each update, an episode costs 10, 20, 30 and 30.
        make = functools.partial(Limited, plan=(0, 1, 2, 3), cost_limit=limit)
        env = envs.load("tests.training.constraints_test:Risky")
        settings |= {"eval_every": 5, "eval_episodes": 1, "log_every": 5}
        settings |= {"eager": True}
        return fakes.trainer(make, env, self.folder / "run", **settings)

    def test_the_best_policy_is_the_best_within_the_limit(self):
        run, served = self.folder / "run", self.folder / "served"
        trainer = self.trainer(25, publish_to=served)
        line = trainer.run(15)
        names = "episode_cost", "eval_cost", "eval_return", "cost_limit"
        self.assertEqual([line[x] for x in names], [20, 30, 15, 25])
        found = json.loads(fakes.sestet("eval", run, "--best", "--json").out)
        self.assertEqual((found["mean_return"], found["mean_cost"]), (10, 20))
        published = tf.saved_model.load(str(served / "1"))
        self.assertAllEqual(published.act(np.zeros([1, 1], "f")), [2])

        refusal = (
            "cost 30 in its evaluation, which is over the cost_limit of 25.*--last"
        )
        out = self.folder / "last"
        self.assertRefused(fakes.sestet("export", run, out), refusal)
        for hand_out in (
            lambda: training.export(trainer.agent, out),
            lambda: training.load_policy(run),
            lambda: training.DAgger(*trainer.env.step_specs, teacher=run),
        ):
            with self.assertRaisesRegex(utils.SestetError, refusal):
                hand_out()
        self.assertFalse(out.exists())
        self.assertRefused(fakes.sestet("export", run, out, "--best", "--last"), "both")
        self.assertEqual(fakes.sestet("export", run, out, "--last").status, 0)
        for policy in training.load_policy(out), training.load_policy(run, last=True):
            self.assertAllEqual(policy.act(np.zeros([1, 1], "f")), [3])
        self.assertEqual(training.evaluate(run, trainer.env, 1).mean_cost, 30)

        # With a lower limit, that policy is no longer the best, and none is published.
        trainer = self.trainer(5, publish_to=served, allow_changes=True)
        with (
            fakes.without_policies(),
            self.assertWarnsRegex(UserWarning, "no best policy and published none"),
        ):
            trainer.run(20)
        self.assertEqual([x.name for x in served.iterdir()], ["1"])
        with self.assertRaisesRegex(utils.SestetError, "kept to its cost_limit of 5"):
            training.load_policy(run, best=True)

    def test_the_last_policy_is_handed_out_only_while_known_to_keep_to_the_limit(self):
        run = self.folder / "run"
        self.enterContext(fakes.without_policies())
        self.enterContext(mock.patch.object(run_directory, "read_policy"))
        self.trainer(25).run(10)
        training.load_policy(run)
        (again := self.trainer(25)).run(10)  # A finished script, started again.
        self.assertEqual(last_cost.of_agent(again.agent), (20, 25))
        self.trainer(15, allow_changes=True).run(10)  # This saves no new checkpoint.
        with self.assertRaisesRegex(utils.SestetError, "cost 20 .* cost_limit of 15"):
            training.load_policy(run)
        trainer = self.trainer(99, allow_changes=True)
        trainer.run(15)
        training.load_policy(run)
        progress = fakes.checkpoints(run)[-1] / "progress.json"
        progress.rename(aside := self.folder / "aside")
        with self.assertRaisesRegex(utils.SestetError, "has not been evaluated"):
            training.load_policy(run)
        aside.rename(progress)
        trainer.eval_every = 0
        trainer.run(20)
        with self.assertRaisesRegex(utils.SestetError, "has not been evaluated"):
            training.load_policy(run)

    def test_a_restored_agent_has_the_cost_of_the_run_that_it_is_from(self):
        run, other = self.folder / "run", self.folder / "other"
        with fakes.without_policies():
            self.trainer(25).run(10)
            run.rename(other)
            (trainer := self.trainer(25)).env.set("price", 4)
            trainer.run(10)
        agent = Limited(*trainer.env.step_specs, plan=(0,), cost_limit=25)
        for folder, cost in (other, 20), (run, 40):
            training.restore(agent, folder)
            self.assertEqual(last_cost.of_agent(agent), (cost, 25))

    def test_a_curriculum_leaves_no_best_policy_of_an_earlier_stage(self):
        def tighten(line, trainer):
            trainer.env.set("price", 1 if line["step"] < 10 else 3)

        with fakes.without_policies():
            self.trainer(25, callbacks=[tighten]).run(10)
            self.assertEqual(self.best()["cost"], 10)  # Until the next evaluation.
            with self.assertWarnsRegex(UserWarning, "no best policy"):
                self.trainer(25, callbacks=[tighten]).run(15)
        self.assertIsNone(self.best())

    def test_the_summary_gives_the_cost_that_the_limit_bounds(self):
        others = {"cheap": envs.load(Risky), "dear": envs.load(Risky)}
        others["dear"].set("price", 4)
        with fakes.without_policies():
            line = self.trainer(25, eval_env=others).run(10)
        self.assertEqual(line["eval_cost"], 30)
        text = summary.summarize(self.folder / "run", False)
        self.assertIn("evaluated at 10.0 with a cost of up to 40.", text)

    def best(self):
        progress = fakes.checkpoints(self.folder / "run")[-1] / "progress.json"
        return json.loads(progress.read_text())["best"]

    def test_a_limit_that_a_callback_lowers_drops_the_best_policy(self):
        def tighten(line, trainer):
            if line["step"] == 10:
                blocks.CostLimit.change(trainer.agent.constraint, 15)

        with fakes.without_policies(), self.assertWarnsRegex(UserWarning, "no best"):
            self.trainer(25, callbacks=[tighten]).run(10)

    def test_evaluating_takes_the_cost_where_there_is_one(self):
        env = envs.load(Risky)
        agent = Limited(env.observation_spec, env.action_spec, plan=[1], cost_limit=1)
        self.assertEqual(training.evaluate(agent, env, 2).signals, {"cost": (10, 10)})
        free = type("Free", (Risky,), {"step": fakes.Counter.step})
        self.assertIsNone(training.evaluate(agent, env := envs.load(free), 1).mean_cost)
        with self.assertRaisesRegex(utils.SestetError, "info of a step has no 'cost'"):
            training.Trainer(agent, env, eager=True, progress=False).run(5)

    def test_a_step_of_six_values_is_logged_with_no_option(self):
        env = envs.load(env_fakes.Costly, six=True, max_episode_steps=2)
        line = fakes.trainer(fakes.Scripted, env, eval_every=10, eager=True).run(10)
        self.assertEqual((line["episode_cost"], line["eval_cost"]), (3, 3))

    def test_relabelled_windows_keep_their_signals(self):
        env = envs.load("BitFlip-v0", bits=2)
        replay = agents.ReplaySettings(capacity=8, hindsight=agents.Hindsight())
        spec = utils.transition.transition_spec(
            env.observation_spec, env.action_spec, (), ["cost"]
        )
        replay = training.Replay(spec, 1, 1, replay, env=env)
        state, observation = env.reset(0)
        for action in (0, 1):
            state, step = env.step(state, [action], 0)
            row = step.as_transition(observation, tf.constant([action]))
            row = row._replace(signals={"cost": tf.constant([action + 5.0])})
            replay.add(nests.index(row, None))
            observation = step.observation
        batch = replay.sample(0).batch
        self.assertAllEqual(batch.signals["cost"], batch.action + 5)

    def test_logs_cannot_show_what_a_policy_would_cost(self):
        x, ends = np.zeros([4, 1], "f"), np.ones(4, bool)
        rows = utils.Transition(x, np.arange(4), x[:, 0], ends, ~ends, x)
        data = training.load_data(tf.data.Dataset.from_tensor_slices(rows))
        agent = agents.SAC(
            data.observation_spec, data.action_spec, hidden_sizes=(), cost_limit=1
        )
        with self.assertRaisesRegex(utils.SestetError, "episodes that it plays itself"):
            training.Trainer(agent, data)


class ReportsTest(fakes.QuickCase):
    def write(self, epochs, *evaluations):
        """Five runs with a limit of 10, from (return, cost) pairs."""
        for seed in range(5):
            (run := self.folder / "runs" / f"{epochs}-{seed}").mkdir(parents=True)
            experiment = {"agent": "PPO", "environment": "Walk", "seed": seed}
            record = {"experiment": experiment | {"agent.epochs": epochs}}
            (run / "run.json").write_text(json.dumps(record | {"format_version": 2}))
            lines = [
                {"step": i, "eval_return": score, "eval_cost": cost, "cost_limit": 10}
                for i, (score, cost) in enumerate(evaluations)
            ]
            text = "".join(json.dumps(line) + "\n" for line in lines)
            (run / "metrics.jsonl").write_text(text)

    def setUp(self):
        super().setUp()
        self.write(1, (90, 50), (99, 11))
        self.write(2, (3, 9), (80, 40))
        self.write(3, (1, 20), (5, 10))

    def test_compare_ranks_by_scores_within_the_limit(self):
        found = experiments.compare(self.folder / "runs")
        self.assertEqual(
            [(x.iqm, x.cost, x.over_limit) for x in found],
            [(5, 10, 0), (3, 9, 0), (99, 11, 5)],
        )
        self.assertEqual(found[1].beats[found[2].name].value, 1)
        text = fakes.sestet("compare", self.folder / "runs").out
        self.assertIn("11 (limit 10, 5 over it)", text)

    def test_tune_scores_a_run_within_the_limit_or_not_at_all(self):
        trial = search._Search(None, None, {}, range(1), "eval_return", None, None)
        self.assertEqual(trial._score(self.folder / "runs" / "2-0"), 3)
        with self.assertRaisesRegex(utils.SestetError, "never kept to its cost_limit"):
            trial._score(self.folder / "runs" / "1-0")

    def test_plot_draws_the_costs_and_the_limit(self):
        with mock.patch.object(plotting, "save") as save:
            training.plot(self.folder / "runs", "curves.png", "eval_return")
        returns, costs = save.call_args.args[0].axes
        self.assertEqual((len(returns.lines), costs.get_ylabel()), (3, "eval cost"))
        self.assertAllEqual(costs.lines[0].get_ydata(), [50, 11])
        self.assertAllEqual(costs.lines[1].get_ydata(), [10, 10])
