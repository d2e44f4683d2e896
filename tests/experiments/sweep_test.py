import json
import signal
from unittest import mock

import gin
import tensorflow as tf

from sestet import agents, experiments, training
from sestet.experiments import recipes, sweeping
from sestet.training.compiling import compilation
from tests.experiments import toys
from tests.training import fakes

WALK = "tests.training.fakes:Walk"
SMALL = ("A2C.hidden_sizes=(4,)", "Trainer.eval_every=0")


def last_tensors(run):
    return fakes.saved_tensors(fakes.checkpoints(run)[-1])


class SharedCompilationTest(toys.TestCase):
    def test_a_member_equals_the_single_run_and_compiles_only_what_differs(self):
        self.enterContext(fakes.without_policies())
        recipe = recipes.Recipe.of("a2c", WALK, (), SMALL, {"steps": 500})
        settings = {"A2C.learning_rate": 1e-2, "A2C.entropy_cost": 0.5}
        recipes.train(recipe.varied({}, 4), self.folder / "first")
        (compiled,) = compilation._shared.present.values()
        recipes.train(recipe.varied(settings, 5), self.folder / "second")
        self.assertEqual([*compilation._shared.present.values()], [compiled])

        gin.clear_config()
        compilation.share_with_the_last_run()
        recipe.varied({"A2C.discount": 1}, 5).build(None)
        (other,) = compilation._shared.present.values()
        self.assertIsNot(other, compiled)

        compilation._shared = None
        words = "train", "a2c", WALK, "--steps=500", "--seed=5"
        bindings = fakes.params(*SMALL, *recipes.as_bindings(settings))
        fakes.sestet(*words, *bindings, "--run_dir", self.folder / "single")
        self.assertSameBits(
            last_tensors(self.folder / "single"), last_tensors(self.folder / "second")
        )


class ProcessesTest(toys.TestCase):
    def words(self, fates):
        words = "sweep", toys.AGENT, toys.ENV, "--seeds=1", "--steps=1", "--jobs=1"
        more = "--run_dir", self.folder / "runs", "--grid", f"Dial.fate={fates}"
        return *words, *more, *fakes.params(*toys.QUICK)

    def test_failures_are_reported_and_the_rest_go_on(self):
        """The first process is a fork, and the one after it a new interpreter."""
        with toys.command(*self.words(["raises", "dies", None])) as process:
            self.assertEqual(process.wait(fakes.PATIENCE), 1, process.output)
            said = process.output
        self.assertRegex(said, r"(?s)It was fated.*status 7.*2 of 3 runs failed")
        self.assertRegex(said, r"Dial +1 +-0.3")
        member = self.folder / "runs/Dial.fate=None/seed-0"
        self.assertIn("-0.3", fakes.sestet("eval", member, "--episodes=1").out)

    def test_a_killed_sweep_resumes(self):
        (gate := self.folder / "gate").touch()
        words = self.words([None, str(gate)])
        with toys.command(*words) as process:
            process.wait_until(lambda: "1/2" in process.output)
            process.send_signal(signal.SIGKILL)
        first = self.folder / "runs/Dial.fate=None/seed-0/checkpoints"
        before = fakes.contents(first)
        gate.unlink()
        self.assertEqual(fakes.sestet(*words).status, 0)
        self.assertEqual(fakes.contents(first), before)
        self.assertLen(list(self.folder.glob("runs/*/seed-0/checkpoints/*")), 2)


class SweepTest(toys.TestCase):
    def test_each_member_has_its_seed_and_its_settings(self):
        options = {"seeds": 2, "seed": 4, "steps": 1, "jobs": 1}
        options["grid"] = {"Dial.level": [1.0, 2.0]}
        with toys.rehearsing():
            members = experiments.sweep(
                toys.AGENT, toys.ENV, run_dir=self.folder, **options
            )
        self.assertEqual(
            [x[1:] for x in members],
            [(seed, {"Dial.level": x}, None) for x in (1, 2) for seed in (4, 5)],
        )
        self.assertAllClose(
            [training.read_metrics(x.run_dir)[-1]["eval_return"] for x in members],
            [-0.704, -0.705, -1.704, -1.705],
        )

    def test_a_member_stops_when_told_resumes_and_leaves_no_binding_to_the_next(self):
        def train(name, *bindings, report=None):
            params, flags = [*toys.QUICK, *bindings], {"steps": 16}
            recipe = recipes.Recipe.of(toys.AGENT, toys.ENV, (), params, flags)
            line = recipes.train(recipe, self.folder / name, report)[-1]
            return line["step"], line["eval_return"]

        self.enterContext(fakes.without_policies())
        self.assertAllClose(train("a", "Dial.level=2.0", report=bool), (8, -1.7))
        self.assertAllClose(train("a"), (16, -1.7))
        self.assertAllClose(train("b"), (16, -0.3))

    def test_members_are_the_same_in_any_order_of_the_grid(self):
        def folders(*names):
            grid = {name: [1, 2] for name in names}
            with mock.patch.object(sweeping, "train_all", lambda *x: x[2]):
                members = experiments.sweep(
                    "ppo", WALK, run_dir=self.folder, seeds=1, grid=grid
                )
            return {x.run_dir.parent.name for x in members}

        # As release 0.2.0 could name it.
        (self.folder / "PPO.n=2,PPO.epochs=1").mkdir()
        found = folders("PPO.epochs", "PPO.n")
        self.assertEqual(found, folders("PPO.n", "PPO.epochs"))
        self.assertContainsSubset(
            {"PPO.n=2,PPO.epochs=1", "PPO.epochs=1,PPO.n=1"}, found
        )

    def test_bad_grids_are_refused_at_once(self):
        for words, message in {
            ("--grid", "PPO.epochs=3"): "needs a list of values for PPO.epochs",
            ("--grid", "PPO.epochs=[3, 3]"): "twice",
            ("--grid", "PPO.epochs=[3"): "--grid",
            ("--grid", "Run.steps=[1, 2]", "--steps=3"): "since --steps sets it",
            ("--seeds=1e9",): "may have 100,000 runs",
        }.items():
            outcome = fakes.sestet(
                "sweep", "ppo", WALK, "--run_dir", self.folder, *words
            )
            self.assertRefused(outcome, message)


class PrepareTest(fakes.TestCase):
    def test_a_preset_stretches_and_leaves_gin_as_it_was(self):
        critic = tf.keras.layers.Dense(3)
        gin.bind_parameter("PPO.epochs", 2)
        gin.bind_parameter("DQN.critic", critic)
        agent, env, trainer, steps = experiments.prepare(
            "ppo",
            "CartPole-v1",
            self.folder,
            steps=900,
            gin_params=["Trainer.xla=False", "Trainer.eval_every=0"],
        )
        self.assertEqual(agent.learning_rate, agents.LinearSchedule(1e-3, 1e-4, 900))
        self.assertEqual((agent.epochs, env.num_envs, steps), (2, 8, 900))
        plain = agents.PPO(env.observation_spec, env.action_spec)
        self.assertEqual((plain.epochs, plain.learning_rate), (2, 5e-4))
        self.assertIs(gin.query_parameter("DQN.critic"), critic)
        with fakes.without_policies():
            trainer.run(steps)
        words = "train", "ppo", "CartPole-v1", "--eager", "--run_dir", self.folder
        self.assertIn("from step 1,024", fakes.sestet(*words).err)

    def test_the_list_has_agents_and_presets(self):
        self.assertRegex(
            fakes.sestet("list").out, r"(?m)^IQL +logs$(?s:.*)^PPO .*Hopper-v5"
        )


class ChangingCourseTest(fakes.TestCase):
    def train(self, steps, *words):
        flags = "--eager", f"--steps={steps}", f"--run_dir={self.folder}"
        small = fakes.params(*SMALL, "A2C.rollout_length=2")
        with fakes.without_policies():
            return fakes.sestet("train", "a2c", WALK, *flags, *small, *words)

    def test_a_change_needs_the_flag_and_is_recorded_and_kept(self):
        self.train(16)
        before, stop = last_tensors(self.folder), fakes.params("A2C.learning_rate=0.0")
        self.assertRefused(self.train(32, *stop), "give --allow_changes")
        files = fakes.contents(self.folder)
        for words, message in (
            (fakes.params("A2C.hidden_sizes=(5,)"), "has the shape"),
            (["--seed=1"], "seed is 0, not 1"),
        ):
            self.assertRefused(self.train(32, "--allow_changes", *words), message)
        self.assertEqual(fakes.contents(self.folder), files)
        self.assertEqual(self.train(32, "--allow_changes", *stop).status, 0)
        self.assertEqual(self.train(48).status, 0)
        name = "agent/heads/policy/head/linear/w"
        self.assertAllEqual(before[name], last_tensors(self.folder)[name])
        change = {
            "step": 16,
            "from": {"agent.learning_rate": 1e-3},
            "to": {"agent.learning_rate": 0},
        }
        self.assertEqual(
            json.loads((self.folder / "run.json").read_text())["changes"], [change]
        )
        self.assertRefused(
            self.train(64, *fakes.params("A2C.discount=0.5")), "discount"
        )

    def test_callbacks_reach_the_agent_and_log_their_own_numbers(self):
        def count(line, trainer):
            line.update(updates=trainer.agent.updates, note="text", step=-1)

        def released(line, lines=(seen := [])):
            lines.append((line, training.read_metrics(self.folder)[-1]["step"]))

        callbacks = [count, released]
        trainer = fakes.trainer(
            fakes.Scripted, fakes.Walk(1), self.folder, callbacks=callbacks
        )
        trainer.run(10)
        lines = training.read_metrics(self.folder)
        self.assertEqual([(x["step"], x["updates"]) for x in lines], [(5, 1), (10, 2)])
        self.assertEqual(seen, [(x, x["step"]) for x in lines])
        self.assertNotIn("note", lines[0])
