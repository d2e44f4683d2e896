import json
import signal
from unittest import mock

import gin
import tensorflow as tf

from sestet import agents, experiments, training
from sestet.experiments import recipes, sweeping
from sestet.training.compiling import compilation
from sestet.training.configuration import threads
from tests.experiments import toys
from tests.training import fakes

WALK = "tests.training.fakes:Walk"
SMALL = ("A2C.hidden_sizes=(4,)", "Trainer.eval_every=0")


def last_tensors(run):
    return fakes.saved_tensors(fakes.checkpoints(run)[-1])


class SweepTest(fakes.TestCase):
    def test_a_member_equals_the_single_run_bit_for_bit(self):
        members = experiments.sweep(
            "a2c",
            WALK,
            run_dir=self.folder / "sweep",
            seeds=2,
            grid={"A2C.learning_rate": [1e-2, 1e-3]},
            jobs=1,
            gin_params=SMALL,
            steps=500,
            seed=4,
        )
        last = members[-1]  # Its process has compiled for the first alone.
        self.assertEqual(last[1:], (5, {"A2C.learning_rate": 1e-3}, None))
        words = (
            "--steps=500",
            "--seed=5",
            *fakes.params(*SMALL, "A2C.learning_rate=1e-3"),
        )
        fakes.sestet("train", "a2c", WALK, "--run_dir", self.folder / "one", *words)
        self.assertSameBits(
            last_tensors(self.folder / "one"), last_tensors(last.run_dir)
        )
        weights = [
            last_tensors(x.run_dir)["agent/heads/policy/head/linear/w"] for x in members
        ]
        self.assertLen({x.tobytes() for x in weights}, 4)
        self.assertEqual(fakes.sestet("eval", last.run_dir, "--episodes=1").status, 0)

    def test_seeds_and_rates_share_a_compilation_and_other_settings_do_not(self):
        self.enterContext(mock.patch.object(compilation, "_shared", None))
        functions = []
        for seed, binding in enumerate(
            ("learning_rate=0.1", "entropy_cost=1", "discount=1")
        ):
            gin.clear_config()
            compilation.share_with_the_last_run()
            params = *SMALL, f"A2C.{binding}"
            recipes.Recipe.of("a2c", WALK, (), params, {"seed": seed}).build(None)
            functions += compilation._shared.present.values()
        self.assertIs(functions[0], functions[1])
        self.assertIsNot(functions[1], functions[2])

    def test_failures_are_reported_and_the_rest_go_on(self):
        grid = "Dial.fate=['raises', 'dies', None]"
        words = (
            toys.AGENT,
            toys.ENV,
            "--seeds=1",
            "--steps=1",
            "--grid",
            grid,
            "--jobs=1",
        )
        words += "--run_dir", self.folder, *fakes.params(*toys.QUICK)
        outcome = fakes.sestet("sweep", *words)
        self.assertEqual(outcome.status, 1)
        self.assertRegex(outcome.err, r"(?s)It was fated.*status 7.*2 of 3 runs failed")
        self.assertRegex(outcome.out, r"Dial +1 +-0.3")

    def test_a_resumed_member_leaves_no_binding_to_the_next(self):
        # Earlier tests have fixed the threads of this process.
        self.enterContext(mock.patch.object(threads, "choose", return_value=True))
        flags = {"steps": 1}
        for name, more in (("a", ["Dial.level=2.0"]), ("a", []), ("b", [])):
            recipe = recipes.Recipe.of(
                toys.AGENT, toys.ENV, (), [*toys.QUICK, *more], flags
            )
            with mock.patch.object(compilation, "_shared", None):
                lines = recipes.train(recipe, self.folder / name)
            self.assertNear(
                lines[-1]["eval_return"], {"a": -1.7, "b": -0.3}[name], 1e-6
            )

    def test_a_killed_sweep_resumes(self):
        (gate := self.folder / "gate").touch()
        words = ["sweep", toys.AGENT, toys.ENV, "--seeds=1", "--steps=1", "--jobs=1"]
        words += ["--run_dir", self.folder / "runs", *fakes.params(*toys.QUICK)]
        words += ["--grid", f"Dial.fate=[None, {str(gate)!r}]"]
        with fakes.Forked("-m", "sestet.cli", *words) as process:
            process.wait_until(lambda: "1/2" in process.output)
            process.send_signal(signal.SIGKILL)
        before = fakes.contents(
            first := self.folder / "runs/Dial.fate=None/seed-0/checkpoints"
        )
        gate.unlink()
        self.assertEqual(fakes.sestet(*words).status, 0)
        self.assertEqual(fakes.contents(first), before)
        self.assertLen(list(self.folder.glob("runs/*/seed-0/checkpoints/*")), 2)

    def test_members_are_the_same_in_any_order_of_the_grid(self):
        def folders(*names):
            grid = {name: [1, 2] for name in names}
            with mock.patch.object(sweeping, "train_all", lambda *x: x[2]):
                members = experiments.sweep(
                    "ppo", WALK, run_dir=self.folder, seeds=1, grid=grid
                )
            return {x.run_dir.parent.name for x in members}

        (
            self.folder / "PPO.n=2,PPO.epochs=1"
        ).mkdir()  # As release 0.2.0 could name it.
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
            gin_params=["Trainer.xla=False"],
        )
        self.assertEqual(agent.learning_rate, agents.LinearSchedule(1e-3, 1e-4, 900))
        self.assertEqual((agent.epochs, env.num_envs, steps), (2, 8, 900))
        plain = agents.PPO(env.observation_spec, env.action_spec)
        self.assertEqual((plain.epochs, plain.learning_rate), (2, 5e-4))
        self.assertIs(gin.query_parameter("DQN.critic"), critic)
        trainer.run(steps)
        outcome = fakes.sestet("train", "ppo", "CartPole-v1", "--run_dir", self.folder)
        self.assertIn("from step 1,024", outcome.err)

    def test_the_list_has_agents_and_presets(self):
        self.assertRegex(
            fakes.sestet("list").out, r"(?m)^IQL +logs$(?s:.*)^PPO .*Hopper-v5"
        )


class ChangingCourseTest(fakes.TestCase):
    def train(self, steps, *words):
        quick = fakes.params(*SMALL, "Trainer.xla=False")
        return fakes.sestet(
            "train",
            "a2c",
            WALK,
            "--run_dir",
            self.folder,
            f"--steps={steps}",
            *quick,
            *words,
        )

    def test_a_change_needs_the_flag_and_is_recorded_and_kept(self):
        self.train(128)
        before, stop = last_tensors(self.folder), fakes.params("A2C.learning_rate=0.0")
        self.assertRefused(self.train(256, *stop), "give --allow_changes")
        files = fakes.contents(self.folder)
        for words, message in (
            (fakes.params("A2C.hidden_sizes=(5,)"), "has the shape"),
            (["--seed=1"], "seed is 0, not 1"),
        ):
            self.assertRefused(self.train(256, "--allow_changes", *words), message)
        self.assertEqual(fakes.contents(self.folder), files)
        self.assertEqual(self.train(256, "--allow_changes", *stop).status, 0)
        self.assertEqual(self.train(384).status, 0)
        name = "agent/heads/policy/head/linear/w"
        self.assertAllEqual(before[name], last_tensors(self.folder)[name])
        change = {
            "step": 128,
            "from": {"agent.learning_rate": 1e-3},
            "to": {"agent.learning_rate": 0},
        }
        self.assertEqual(
            json.loads((self.folder / "run.json").read_text())["changes"], [change]
        )
        self.assertRefused(
            self.train(512, *fakes.params("A2C.discount=0.5")), "discount"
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
