"""A run that is stopped, in any way, goes on as if it had not been."""

import functools
import shutil
import signal

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, envs, training
from sestet.training.runs.experiment_record import describe_experiment
from sestet.utils import SestetError
from tests.training import fakes

SUMMING, WALK = "tests.training.fakes:Summing", "tests.training.fakes:Walk"

_DIES_IN_ITS_SECOND_SAVE = """
import os, signal, sys
from sestet.cli import main
from sestet.training.runs import files
from tests.training import fakes

sync = files.sync

def sync_or_die(path):
    if path.parent.name == "32.partial" and path.name.startswith("runner.data"):
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(path)

files.sync = sync_or_die
with fakes.without_policies():
    main.main(sys.argv[1:])
"""


class CommandTest(fakes.QuickCase):
    def assertSameRun(self, expected, got, best):
        last = [fakes.checkpoints(run)[-1] for run in (expected, got)]
        self.assertEqual(last[0].name, last[1].name)
        parts = "agent", "runner", best
        self.assertSameBits(*(fakes.saved_tensors(x, parts) for x in last))
        lines = [fakes.untimed(training.read_metrics(run)) for run in (expected, got)]
        self.assertEqual([x["step"] for x in lines[0]], [x["step"] for x in lines[1]])
        # The totals behind a line are added up in an order that follows the clock.
        self.assertAllClose(*lines, rtol=1e-5)
        self.assertLen((got / "metrics.jsonl").read_text().splitlines(), len(lines[0]))

    def test_a_compiled_run_after_sigkill(self):
        words = ["train", SUMMING, WALK, "--num_envs=4", "--checkpoint_every=640"]
        words += fakes.params("Trainer.log_every=100", "Trainer.eval_every=960")
        killed, whole = self.folder / "killed", self.folder / "whole"
        with fakes.Forked(
            "-m", "sestet.cli", *words, "--steps=1e9", "--run_dir", killed
        ) as process:
            process.wait_until(lambda: len(fakes.checkpoints(killed)) > 1)
            process.send_signal(signal.SIGSTOP)  # Wherever it happens to be.
            self.assertRefused(
                fakes.sestet(*words, "--run_dir", killed, "--eager"),
                "in use by another trainer",
            )
            process.kill()
            self.assertEqual(process.wait(), -signal.SIGKILL)
            # No library has written anything.
            first, *others = process.output.splitlines()
            self.assertEqual(first, f"Summing on 4 x {WALK}, graph backend, CPU:0")
            for line in others:
                self.assertRegex(line, r"^\| +\| .* steps/s, return .* left$")

        step = int(fakes.checkpoints(killed)[-1].name)
        words.append(f"--steps={step + 1000}")
        resumed = fakes.sestet(*words, "--run_dir", killed)
        self.assertIn(f"from step {step:,}", resumed.err)
        fakes.sestet(*words, "--run_dir", whole)
        self.assertSameRun(whole, killed, "best_policy/variables/variables")

    def test_a_run_with_a_replay_buffer_stopped_in_three_ways(self):
        self.enterContext(fakes.without_policies())
        settings = self.folder / "settings.gin"
        settings.write_text("""
import tests.training.stops
Summing.rollout_length = 1
Summing.replay = @ReplaySettings()
ReplaySettings.capacity = 20
ReplaySettings.batch_size = 8
ReplaySettings.warmup_steps = 4
ReplaySettings.steps_per_update = 3
ReplaySettings.priority_exponent = 0.6
Trainer.xla = False
Trainer.log_every = 10
Trainer.eval_every = 30
Trainer.eval_episodes = 2
""")
        short = ["train", SUMMING, WALK]
        words = [*short, "--steps=60", "--num_envs=2", "--checkpoint_every=16"]
        words += ["--seed=3", "--gin_file", settings]
        stopped, whole = self.folder / "stopped", self.folder / "whole"

        with fakes.Forked(
            "-c", _DIES_IN_ITS_SECOND_SAVE, *words, "--run_dir", stopped
        ) as process:
            self.assertEqual(
                process.wait(fakes.PATIENCE), -signal.SIGKILL, process.output
            )
        self.assertTrue((stopped / "checkpoints" / "32.partial").is_dir())
        self.assertEqual(training.read_metrics(stopped)[-1]["step"], 30)
        with (stopped / "metrics.jsonl").open("a") as file:
            file.write('{"step": 3')

        def stop(step, number):
            return fakes.params(
                "Trainer.callbacks=[@signal_at()]",
                f"signal_at.step={step}",
                f"signal_at.number={number:d}",
            )

        outcome = fakes.sestet(*words, "--run_dir", stopped, *stop(40, signal.SIGINT))
        self.assertEqual(outcome.status, 130)
        self.assertRegex(outcome.err, "(?s)from step 16.*The same command resumes")
        self.assertEqual(int(fakes.checkpoints(stopped)[-1].name), 40)
        with self.assertRaisesRegex(SystemExit, "143"):
            fakes.sestet(*words, "--run_dir", stopped, *stop(50, signal.SIGTERM))
        self.assertEqual(int(fakes.checkpoints(stopped)[-1].name), 50)
        # The run directory remembers the flags and the settings.
        self.assertEqual(fakes.sestet(*short, "--run_dir", stopped).status, 0)

        fakes.sestet(*words, "--run_dir", whole)
        self.assertSameRun(whole, stopped, "best_weights")
        self.assertEmpty(list(stopped.rglob("*.partial")))


class AgentsTest(fakes.QuickCase):
    """A checkpoint has all that a real agent of each family needs to go on."""

    saves_policies = False

    def assertResumes(self, agent_class, steps, eager=True, **settings):
        """A new agent repeats the second half of a run. Returns the last log entry."""
        make = functools.partial(agent_class, hidden_sizes=(4,), **settings)
        options = {"checkpoint_every": steps // 2, "log_every": steps // 2}
        options |= {"eager": eager, "xla": True}

        def run():
            env = fakes.Walk(2)
            fakes.trainer(make, env, self.folder, **options).run(steps)
            lines = fakes.untimed(training.read_metrics(self.folder))
            return fakes.saved_tensors(fakes.checkpoints(self.folder)[-1]), lines

        tensors, lines = run()
        shutil.rmtree(fakes.checkpoints(self.folder)[-1])
        again = run()
        self.assertSameBits(tensors, again[0])
        self.assertEqual(lines, again[1])
        return lines[-1]

    def test_recurrent_ppo_with_a_kl_penalty(self):
        settings = {"rollout_length": 3, "epochs": 1, "minibatch_size": 3}
        self.assertResumes(agents.PPO, 12, recurrent=True, kl_target=0.01, **settings)

    def test_compiled_prioritised_dqn_with_schedules(self):
        """The second trace must take no value from the variables as they then are."""
        replay = agents.ReplaySettings(
            capacity=12,
            batch_size=4,
            warmup_steps=6,
            steps_per_update=3,
            priority_exponent=0.6,
            importance_exponent=agents.LinearSchedule(0.4, 1.0, 40),
        )
        last = self.assertResumes(
            agents.DQN,
            20,
            eager=False,
            replay=replay,
            rollout_length=1,
            epsilon=agents.LinearSchedule(1.0, 0.0, 40),
            learning_rate=agents.LinearSchedule(0.01, 0.0, 40),
        )
        # The last three of five updates come after 6, 9 and 12 steps.
        self.assertNear(last["epsilon"], 1 - 9 / 40, 1e-5)
        self.assertNear(last["learning_rate"], 0.01 * (1 - 9 / 40), 1e-7)

    def test_on_the_host_all_but_the_episodes_in_flight_is_restored(self):
        replay = agents.ReplaySettings(capacity=64, batch_size=4, warmup_steps=4)
        agent = functools.partial(fakes.Summing, replay=replay, rollout_length=1)

        def make():
            env = envs.load(fakes.Counter)
            return fakes.trainer(agent, env, self.folder, log_every=12, eager=True)

        first, second = make(), make()
        first.run(12)
        before = fakes.saved_tensors(fakes.checkpoints(self.folder)[-1])
        self.assertEqual(second.run(12), {})
        self.assertSameBits(fakes.values(first.agent), fakes.values(second.agent))

        line = second.run(24)
        # The two steps of the episode that was cut count towards no other.
        self.assertEqual((line["episodes"], line["episode_length"]), (2, 5))
        self.assertEqual(int(second.agent.updates), 24 - 3)
        after = fakes.saved_tensors(fakes.checkpoints(self.folder)[-1])
        rows = "runner/learning/replay/rows/"
        observation = rows + "observation"
        self.assertAllEqual(after[observation][:12], before[observation][:12])
        self.assertAllEqual(np.floor(after[observation][10:15, 0]), [0, 1, 0, 1, 2])
        self.assertNotEqual(after[observation][12], after[observation][0])
        ends = [np.flatnonzero(after[rows + x]) for x in ("terminated", "truncated")]
        self.assertEqual([x.tolist() for x in ends], [[4, 9, 16, 21], [11]])

    def test_restore_gives_an_agent_the_last_weights(self):
        make = functools.partial(agents.A2C, hidden_sizes=(4,), rollout_length=2)
        trained = fakes.trainer(make, fakes.Walk(), self.folder, eager=True)
        trained.run(4)
        specs = fakes.Walk.observation_spec, fakes.Walk.action_spec
        agent = make(*specs, learning_rate=0.5, seed=1)
        self.assertEqual(training.restore(agent, self.folder), 4)
        self.assertSameBits(fakes.values(trained.agent), fakes.values(agent))
        with self.assertRaisesRegex(SestetError, r"w has the shape \[4, 1\], not \[64"):
            training.restore(agents.A2C(*specs), self.folder)

    def test_settings_count_wherever_they_are(self):
        env = fakes.Walk()
        specs = env.observation_spec, env.action_spec

        class Own(fakes.Scripted):
            def __init__(self, observation_spec, action_spec, rate=0.1):
                super().__init__(observation_spec, action_spec)
                self.rate = rate

        class Derived(agents.A2C):
            def __init__(self, *specs, bonus=0.1):
                super().__init__(*specs)
                self.bonus = bonus

        entropy = agents.EntropySettings(learning_rate=0.5)
        for agent, name in (
            (Own(*specs, rate=0.5), "rate"),
            (Derived(*specs, bonus=0.5), "bonus"),
            (
                agents.A2C(*specs, optimizer=snt.optimizers.Adam(0.5)),
                "optimizer.learning_rate",
            ),
            (
                agents.A2C(*specs, optimizer=tf.keras.optimizers.SGD(momentum=0.5)),
                "optimizer.momentum",
            ),
            (
                agents.HIDIO(*specs, worker_settings={"entropy": entropy}),
                "worker_settings.entropy.learning_rate",
            ),
        ):
            self.assertEqual(describe_experiment(agent, env, 0)[f"agent.{name}"], 0.5)
